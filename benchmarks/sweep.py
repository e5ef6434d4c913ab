"""The sweep on the CPU: 200 random cases of 64 KiB to 256 MiB, beside NumPy and PyTorch."""

from functools import cache, partial
from math import prod

import numpy as np
import torch

import restride as rs

from .harness import OURS, Case, Contest, route_of
from .random_cases import RandomCase, draw

_MOST = 256 << 20


@cache
def _memory() -> tuple[np.ndarray, np.ndarray]:
    """Shared by all cases. No byte is so large that a float made of them could be NaN."""
    source = np.random.default_rng(0).integers(0, 127, 2 * _MOST, np.uint8)
    return source, rs.copy(source[: _MOST + 64])


def _prepare(case: RandomCase) -> Contest:
    source, target = (memory.view(case.dtype) for memory in _memory())
    x = case.view(source[: prod(case.whole_shape)].reshape(case.whole_shape))
    view = x.transpose(case.axes)
    out = target[case.out_offset :][: x.size].reshape(view.shape)
    reused = {
        OURS: partial(rs.transpose, x, case.axes, out=out),
        "NumPy": lambda: np.copyto(out, view) or out,
    }
    if min(case.steps) > 0:  # PyTorch has no reversed views.
        reused["PyTorch"] = partial(torch.from_numpy(out).copy_, torch.from_numpy(view))
    fresh, route = (
        partial(rs.transpose, x, case.axes),
        partial(route_of, rs.transpose, x, case.axes),
    )
    return Contest(view.copy(), reused, {OURS: fresh}, shared_out=out, route=route)


def cases(seed: int) -> list[Case]:
    return [Case(case.name, partial(_prepare, case)) for case in draw(seed, 200, 64 << 10, _MOST)]
