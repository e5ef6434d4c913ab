"""What planning a new layout of a known class adds to a call, on one thread."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

import restride as rs

from .programs import MEAN, RNG, STD, cut_from_pool, photos

_LAYOUTS = 1000


def _letterbox(x: np.ndarray) -> np.ndarray:
    widths = [((256 - n) // 2, (257 - n) // 2) for n in x.shape[:2]]
    return rs.pad(x, [*widths, (0, 0)], constant_values=114)


def _added(line: Callable[[Any], Any], inputs: list[np.ndarray]) -> list[float]:
    """For each layout, its first call's time less its second's. Both find the data in the cache."""
    added = []
    for x in inputs:
        x.max()
        times = []
        for _ in range(2):
            start = time.perf_counter()
            line(x)
            times.append(time.perf_counter() - start)
        added.append(times[0] - times[1])
    return added


def table() -> Table:
    rs.set_jit("always")
    rs.set_num_threads(1)
    lengths = (50 + RNG.permutation(2 * _LAYOUTS)).tolist()
    lines = {
        "HWC to CHW": (lambda x: rs.transpose(x, (2, 0, 1)), photos(2 * _LAYOUTS, 100, 256)),
        "a matrix": (rs.transpose, [x.reshape(len(x), -1) for x in photos(2 * _LAYOUTS, 100, 256)]),
        "sequences": (
            lambda x: rs.transpose(x, (1, 2, 0)),
            cut_from_pool([(length, 4, 16) for length in lengths], "f4"),
        ),
        "normalize": (
            lambda x: rs.normalize(x, axes=(2, 0, 1), divisor=255, mean=MEAN, std=STD, axis=0),
            photos(2 * _LAYOUTS, 100, 256),
        ),
        "letterbox": (_letterbox, photos(2 * _LAYOUTS, 100, 256)),
    }
    shown = Table("new layout", "median us", "90th percentile us", box=box.MARKDOWN)
    for name, (line, inputs) in lines.items():
        added = _added(line, inputs)[_LAYOUTS:]  # The first half makes the class known.
        shown.add_row(name, *(f"{t * 1e6:.0f}" for t in (median(added), np.percentile(added, 90))))
    return shown
