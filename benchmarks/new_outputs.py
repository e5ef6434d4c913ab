"""The New outputs suite: `y = rs.transpose(x)` in a loop, beside the same calls with `out=`."""

import os
import time
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import Any
from unittest import mock

import numpy as np
from rich import box
from rich.table import Table

import restride as rs

from .harness import random_array, route_of

_CASES = [
    ((3500, 3600), "f4", (1, 0)),
    ((4096, 11008), "f2", (1, 0)),
    ((8, 2048, 32, 64), "f2", (0, 2, 1, 3)),
    ((61, 59, 63, 57), "f8", (3, 2, 1, 0)),
    ((6, 2160, 3840, 3), "u1", (0, 3, 1, 2)),
    ((96, 75, 96, 75), "f4", (2, 0, 3, 1)),
    ((384, 384, 390), "f4", (1, 2, 0)),
]
_CALLS = 8


def _loop(line: Callable[[], Any]) -> float:
    """The mean time of a call, with that of dropping the result before it."""
    y = line()
    start = time.perf_counter()
    for _ in range(_CALLS):
        y = line()  # noqa: F841
    return (time.perf_counter() - start) / _CALLS


def _without_the_pool(line: Callable[[], Any]) -> float:
    with mock.patch.dict(os.environ, RESTRIDE_POOL_BYTES="0"):
        rs.release_memory()
        seconds = _loop(line)
    rs.release_memory()
    return seconds


def _times(x: np.ndarray, axes: tuple[int, ...], rounds: int) -> list[float]:
    out = x.transpose(axes).copy()

    def new() -> np.ndarray:
        return rs.transpose(x, axes)

    unpooled = median(_without_the_pool(new) for _ in range(rounds))
    if not np.array_equal(new(), out):
        raise SystemExit("restride gave a wrong result")
    turns = [(_loop(lambda: rs.transpose(x, axes, out=out)), _loop(new)) for _ in range(rounds)]
    return [*map(median, zip(*turns, strict=True)), unpooled]


def report(rounds: int) -> tuple[Table, str]:
    headings = "MiB", "out= ms", "new ms", "share", "share without the pool", "route"
    table, shares = Table("case", *headings, box=box.MARKDOWN), []
    for shape, dtype, axes in _CASES:
        x = random_array(shape, dtype)
        reused, new, unpooled = _times(x, axes, rounds)
        shares.append((reused / new, reused / unpooled))
        name = f"{'x'.join(map(str, shape))} {dtype} by {','.join(map(str, axes))}"
        times = [f"{seconds * 1e3:.1f}" for seconds in (reused, new)]
        figures = [f"{share:.2f}" for share in shares[-1]]
        table.add_row(name, str(x.nbytes >> 20), *times, *figures, route_of(rs.transpose, x, axes))
    pooled, plain = zip(*shares, strict=True)
    return table, (
        f"New outputs have {geometric_mean(pooled):.2f} of the speed with out=, at worst "
        f"{min(pooled):.2f}; without the pool, {geometric_mean(plain):.2f}. Times are medians."
    )
