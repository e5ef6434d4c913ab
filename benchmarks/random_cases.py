"""Seeded random permutations: any rank, element, extents, views and alignment."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

_DTYPES = ["u1", "i2", "i4", "i8", "c16"]


class RandomCase(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: tuple[int, ...]
    steps: tuple[int, ...]  # The view of a larger array that is permuted.
    out_offset: int  # In elements, from an aligned address.

    @property
    def name(self) -> str:
        pairs = zip(self.shape, self.steps, strict=True)
        sides = "x".join(f"{n}" + f":{step}" * (step != 1) for n, step in pairs)
        return f"{sides} {self.dtype.str[1:]} by {','.join(map(str, self.axes))} +{self.out_offset}"

    @property
    def whole_shape(self) -> tuple[int, ...]:
        return tuple(n * abs(step) for n, step in zip(self.shape, self.steps, strict=True))

    def view(self, whole: Any) -> Any:
        return whole[tuple(slice(None, None, step) for step in self.steps)]


def _shape(rng: np.random.Generator, elements: float) -> list[int]:
    rank = int(rng.integers(2, 13))
    channels = [int(rng.integers(2, 9))] * (rng.random() < 0.4)
    shares = rng.dirichlet(np.full(rank - len(channels), 2.0))
    spare = np.log2(elements / prod(channels)) - len(shares)
    shape = []
    for bits in 1 + spare * shares:
        shape.append(2 ** round(bits) if rng.random() < 0.4 else max(round(2**bits), 2))
    return [*channels, *shape] if rng.random() < 0.5 else [*shape, *channels]


def draw(seed: int, count: int, least: int, most: int) -> Iterator[RandomCase]:
    """Sizes in bytes are spread evenly over the powers of two from `least` to `most`."""
    rng = np.random.default_rng(seed)
    while count:
        dtype = np.dtype(rng.choice(_DTYPES))
        shape = _shape(rng, least * (most / least) ** rng.random() / dtype.itemsize)
        axes, steps = rng.permutation(len(shape)).tolist(), [1] * len(shape)
        if rng.random() < 0.35:
            steps[rng.integers(len(shape))] = int(rng.choice([-1, 2]))
        offset = int(rng.choice([0, 0, 1, 3]))
        if least <= prod(shape) * dtype.itemsize <= most and axes != sorted(axes):
            count -= 1
            yield RandomCase(tuple(shape), dtype, tuple(axes), tuple(steps), offset)
