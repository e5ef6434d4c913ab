"""An array as `rs.resize` would make it of a whole stored array, read a box at a time.

A box is cut into *windows*. For each, the part of the stored array that its weights reach is read,
and the weights are those of the whole axes, so the bits do not depend on the windows.
"""

from math import ceil, prod

from restride._arrays.numpy.memory import aligned_bytes
from restride._dispatch.mode import get_jit
from restride._dispatch.run import run_window_now
from restride._ir.filters import taps_of
from restride._ir.view import NDArray, Shape
from restride._ops.resize import Resize
from restride._support.integers import ceil_div

from ..boxes import Box, block_for, boxes, c_order, extents_of, slices_of
from ..factors import whole_axes
from .base import Access, Allowance, Piece, Store, StoredArray


class Coarser(Store):
    """`part_bytes` is the room for the part of `finer` that one window reads."""

    access = Access.ANY

    def __init__(
        self, finer: StoredArray, op: Resize, allowance: Allowance, part_bytes: int
    ) -> None:
        self._op, self._finer = op, finer.by_factors(whole_axes(finer.shape), allowance)
        self.shape, self.dtype = op.infer(finer.shape), finer.dtype
        self.order, self._most = c_order(len(self.shape)), part_bytes // self.dtype.itemsize
        self._resized = [at for at, n in enumerate(self.shape) if n != finer.shape[at]]
        single = (1,) * len(self.shape)
        chunks = enumerate(finer.chunks or single)
        grain = tuple(ceil_div(n, 2) if at in self._resized else n for at, n in chunks)
        self._grain = grain if self._most_read(grain) <= self._most else single
        # The margins of a wide filter alone may be more than the least of budgets.
        self._most = max(self._most, self._most_read(single))
        self._part = aligned_bytes(min(self._most, prod(finer.shape)) * self.dtype.itemsize)

    def read(self, box: Box, buffer: NDArray) -> list[Piece]:
        (piece,), extents = self.arrange(box, buffer), extents_of(box)
        for place in boxes(extents, self._window_within(extents), self.order):
            window = tuple(side[at] for side, at in zip(box, slices_of(place), strict=True))
            reached = tuple(map(self._reached, range(len(window)), window))
            (part,) = self._finer.read(reached, self._part)
            out, jit = piece.values[slices_of(place)], get_jit() != "never"
            run_window_now(self._op, self._finer.shape, part.values, reached, out, window, jit=jit)
        return [piece]

    def _window_within(self, extents: Shape) -> Shape:
        """It is near a cube, since the chunks at its borders may be read for its neighbours too."""
        most, evenly = self._most, [(axis,) for axis in self._resized]
        while True:
            cube = block_for(extents, self._grain, most, *evenly)
            window = block_for(extents, cube, most, self.order)
            if self._most_read(window) <= self._most:
                return window
            most = most * 3 // 4

    def _most_read(self, window: Shape) -> int:
        """The most elements that a window of these extents reaches, wherever it lies."""
        sides = list(window)
        for axis in self._resized:
            size, span = self._finer.shape[axis], window[axis] - 1 + 2 * self._op.filter.support
            sides[axis] = min(size, ceil(span * size / self.shape[axis]) + 2)
        return prod(sides)

    def _reached(self, axis: int, side: range) -> range:
        if axis not in self._resized:
            return side
        size = self._finer.shape[axis]
        first, last = (
            taps_of(size, self.shape[axis], self._op.filter, "int32", end).places
            for end in (side[:1], side[-1:])
        )
        return range(int(first.min()), int(last.max()) + 1)
