"""Where the taps of a move lie in the scratch buffer.

Each image has an *entry* for every value that the move gives to each of its coordinates. The buffer
starts with one row of 64-bit words for each field of `Entry`, and the weights follow. The places of
the entries depend only on the output, so images of any size share the launch that reads them.
"""

from itertools import accumulate
from typing import Any, NamedTuple

from restride._ir.move import Move

WORD = 8


class Entry(NamedTuple):
    """The terms of one sum along one axis. Fields are C expressions, and distances are bytes."""

    offset: Any  # Of the first term, from the image's first element.
    terms: Any  # It is 0 outside the resized image.
    stride: Any
    weights: Any  # The first weight's place in the scratch buffer.
    pitch: Any  # From one weight to the next. Neighbouring entries have neighbouring weights.
    is_forward: Any  # Whether the image's first axis is resized before its second.


class Layout(NamedTuple):
    images: range
    coordinates: tuple[range, ...]
    starts: tuple[int, ...]  # The number of each axis's first entry, and last the count of all.

    @staticmethod
    def of(move: Move, operands: int) -> "Layout":
        """An axis's entries are image after image."""
        reaches = map(move.reach, range(-operands, 0))
        images, *coordinates = [range(low, high + 1) for low, high in reaches]
        counts = [len(images) * len(values) for values in coordinates]
        return Layout(images, tuple(coordinates), (0, *accumulate(counts)))

    @property
    def row_bytes(self) -> int:
        return WORD * self.starts[-1]
