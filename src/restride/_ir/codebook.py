"""Finding the nearest value of a codebook, by comparing with the borders between its values."""

from functools import lru_cache
from itertools import pairwise
from math import fsum
from typing import NamedTuple

import numpy as np

from restride._support.quiet import quietly

from .codes import Code


class Ranges(NamedTuple):
    """A float32 that is greater than exactly `n` borders gets `codes[n]`. NaN gets the first."""

    borders: tuple[float, ...]
    codes: tuple[int, ...]


@lru_cache(maxsize=64)
def nearest_ranges(code: Code) -> Ranges:
    ranges: Ranges = quietly(_nearest_ranges, code)
    return ranges


def _nearest_ranges(code: Code) -> Ranges:
    lowest_codes: dict[float, int] = {}
    for at, value in enumerate(code.values):
        lowest_codes.setdefault(value, at)
    rising = sorted(lowest_codes.items())
    borders = [
        _border(low, high, low_code < high_code)
        for (low, low_code), (high, high_code) in pairwise(rising)
    ]
    return Ranges(tuple(borders), tuple([at for _, at in rising]))


def _border(low: float, high: float, low_wins_tie: bool) -> float:
    """The greatest float32 that goes to `low`."""
    middle = np.float32((low + high) / 2)
    excess = fsum([2 * float(middle), -low, -high])  # Its sign is exact, unlike a plain sum's.
    goes_low = excess < 0 or (excess == 0 and low_wins_tie)
    return float(middle if goes_low else np.nextafter(middle, np.float32(-np.inf)))
