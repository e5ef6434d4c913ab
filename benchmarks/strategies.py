"""What each of the CPU's strategies earns, on the kinds of move that are slowest beside a copy.

The first column has the first choice alone, and the second has default settings, with trials. The
others force one strategy. It reaches into the library, as no user can choose a strategy.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import geometric_mean
from typing import Any
from unittest.mock import patch

import numpy as np
from rich import box
from rich.table import Table

import restride as rs
from restride._backends.cpu import tuning
from restride._backends.cpu.runtime import executable
from restride._backends.cpu.schedule import strategy
from restride._dispatch.state import STATE

from .harness import best_times, copies, random_array, warm_up

_FORCED = "SOURCE_ORDER", "OUTPUT_ORDER", "CLAIMED", "FETCHED", "STAGED", "STREAMED", "STEADY"
_PERMUTED: list[tuple[str, tuple[int, ...], str, tuple[int, ...]]] = [
    ("bytes, 8192 a row", (8192, 8192), "u1", (1, 0)),
    ("halves, 4096 a row", (8192, 4096), "u2", (1, 0)),
    ("volume", (512, 512, 256), "i2", (2, 1, 0)),
    ("floats", (4000, 4100), "f4", (1, 0)),
    ("cached floats", (1000, 1100), "f4", (1, 0)),
    ("NCHW to NHWC", (64, 64, 56, 56), "f4", (0, 2, 3, 1)),
    ("patches", (96, 3, 14, 16, 14, 16), "f4", (0, 2, 4, 1, 3, 5)),
    ("heads", (16, 1024, 16, 64), "f4", (0, 2, 1, 3)),
    ("cached heads", (2, 512, 12, 64), "f4", (0, 2, 1, 3)),
    ("HWC to CHW", (1080, 1920, 3), "u1", (2, 0, 1)),
]


def _cases() -> Iterator[tuple[str, Any]]:
    for name, shape, dtype, axes in _PERMUTED:
        yield name, partial(rs.transpose, random_array(shape, dtype), axes)
    yield "BGR to RGB", partial(rs.flip, random_array((2160, 3840, 3), "u1"), 2)
    rows = np.random.default_rng(0).permutation(1_000_000)
    for length in (12, 32):
        yield (
            f"rows of {length} bytes",
            partial(rs.take, random_array((len(rows), length), "u1"), rows, 0),
        )
    yield (
        "4 of 11 channels",
        partial(rs.take, random_array((2_000_000, 11), "u2"), np.array([7, 0, 3, 9]), 1),
    )


def _time(call: Any, rounds: int, seconds: float) -> float:
    STATE.forget()
    warm_up(call, seconds)
    return best_times({0: call}, rounds)[0]


def table(rounds: int) -> Table:
    names = "first choice", "with trials", *[name.lower().replace("_", " ") for name in _FORCED]
    shown, rows = Table("share of a copy", *names, box=box.MARKDOWN), []
    for name, function in _cases():
        call = partial(function, out=(out := function()))
        times = [_time(call, rounds, 1.5)]
        with patch.object(tuning, "MAX_RIVALS", 0):
            times.insert(0, _time(call, rounds, 0.2))
            rs.set_jit("always")
            for own in (getattr(strategy, f"_{forced}") for forced in _FORCED):
                with patch.object(executable, "first_strategy", lambda *_, own=own: own):
                    times.append(_time(call, rounds, 0.05))
            rs.set_jit("auto")
        with ThreadPoolExecutor(1) as helper:
            copy = min(best_times(copies(out.nbytes, helper), rounds).values())
        rows.append([copy / time for time in times])
        shown.add_row(name, *[f"{share:.2f}" for share in rows[-1]])
    shown.add_row("mean", *[f"{geometric_mean(column):.2f}" for column in zip(*rows, strict=True)])
    return shown
