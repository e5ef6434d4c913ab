"""What planning a new layout of a known class adds to a call, on one thread."""

import time
from collections.abc import Callable
from math import inf
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
from rich import box
from rich.table import Table

import restride as rs
from restride._dispatch.classes import LayoutClass

from .programs import MEAN, RNG, STD, cut_from_pool, photos

_LAYOUTS = 3000


def _letterbox(x: np.ndarray) -> np.ndarray:
    widths = [((256 - n) // 2, (257 - n) // 2) for n in x.shape[:2]]
    return rs.pad(x, [*widths, (0, 0)], constant_values=114)


def _added(line: Callable[[Any], Any], inputs: list[np.ndarray]) -> list[float]:
    """For each layout, its first call's time less its fastest repeat's, all on cached data."""
    added = []
    for x in inputs:
        x.max()
        times = []
        for _ in range(4):
            start = time.perf_counter()
            line(x)
            times.append(time.perf_counter() - start)
        added.append(times[0] - min(times[1:]))
    return added


def _planning(line: Callable[[Any], Any], inputs: list[np.ndarray]) -> list[float]:
    """The time from each call's layouts to its plan, where that is replayed."""
    times, plan = [], LayoutClass.plan

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        found = plan(*arguments)
        if not arguments[-1]:  # Otherwise the planner itself runs.
            times.append(time.perf_counter() - start if found else inf)
        return found

    with mock.patch.object(LayoutClass, "plan", timed):
        for x in inputs:
            line(x)
    return times + [inf] * (len(inputs) - len(times))


def table() -> Table:
    rs.set_jit("always")  # These layouts are small, so that the planning shows.
    rs.set_num_threads(1)
    lengths = (50 + RNG.permutation(_LAYOUTS)).tolist()
    lines = {
        "HWC to CHW": (lambda x: rs.transpose(x, (2, 0, 1)), photos(_LAYOUTS, 100, 256)),
        "a matrix": (rs.transpose, [x.reshape(len(x), -1) for x in photos(_LAYOUTS, 100, 256)]),
        "sequences": (
            lambda x: rs.transpose(x, (1, 2, 0)),
            cut_from_pool([(length, 4, 16) for length in lengths], "f4"),
        ),
        "normalize": (
            lambda x: rs.normalize(x, axes=(2, 0, 1), divisor=255, mean=MEAN, std=STD, axis=0),
            photos(_LAYOUTS, 100, 256),
        ),
        "letterbox": (_letterbox, photos(_LAYOUTS, 100, 256)),
    }
    headings = "planning us", "replayed", "first call's extra us"
    shown = Table("new layout", *headings, box=box.MARKDOWN, caption="Times are medians.")
    for name, (line, inputs) in lines.items():
        _planning(line, inputs[::3])  # These make the class known.
        planning, added = _planning(line, inputs[1::3]), _added(line, inputs[2::3])
        share = f"{np.isfinite(planning).mean():.0%}"
        shown.add_row(name, f"{median(planning) * 1e6:.0f}", share, f"{median(added) * 1e6:.0f}")
    return shown
