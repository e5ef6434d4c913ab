"""The Mid sizes suite: permutations of 0.3 to 12 MiB on one thread, as in a loader's worker."""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from .contests import permutation
from .harness import Case

_LEAST, _MOST = 300 << 10, 12 << 20
_DTYPES = ["u1", "u2", "f4", "f8", "c16"]
_RANDOM_CASES = 36
_EVERYDAY = [
    ((1500, 2100), "u2", (1, 0)),
    ((1500, 12, 64), "f4", (1, 2, 0)),
    ((100, 110, 120), "f4", (2, 1, 0)),
    ((1024, 1024), "f4", (1, 0)),
]

Permutation = tuple[tuple[int, ...], str, tuple[int, ...]]


def permutations(seed: int) -> Iterator[Permutation]:
    """The random ones have ranks 2 to 4. A third of their extents are powers of two."""
    yield from _EVERYDAY
    rng, count = np.random.default_rng(seed), 0
    while count < _RANDOM_CASES:
        dtype, rank = _DTYPES[count % len(_DTYPES)], int(rng.integers(2, 5))
        size = np.dtype(dtype).itemsize
        bits = np.log2(_LEAST * (_MOST / _LEAST) ** rng.random() / size)
        shape = tuple(
            2 ** round(share) if rng.random() < 1 / 3 else round(2**share) | 1
            for share in bits * rng.dirichlet(np.full(rank, 6.0))
        )
        axes = tuple(rng.permutation(rank).tolist())
        if _LEAST <= prod(shape) * size <= _MOST and min(shape) > 1 and list(axes) != sorted(axes):
            count += 1
            yield shape, dtype, axes


def cases(seed: int) -> list[Case]:
    return [
        Case(
            f"{'x'.join(map(str, shape))} {dtype} by {','.join(map(str, axes))}",
            partial(permutation, shape, dtype, axes),
            threads=1,
        )
        for shape, dtype, axes in permutations(seed)
    ]
