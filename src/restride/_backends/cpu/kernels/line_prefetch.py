"""The orders in which the line microkernel prefetches its source.

A tile reads a part of one line from each of its source rows. So over a few turns, it must ask for
one new line of every row.
"""

from collections.abc import Callable

from restride._backends.cpu.llvm.builder import Value, ValueLike
from restride._backends.cpu.sizes import LINE
from restride._backends.cpu.specs.copying import LinePrefetch, Tile
from restride._ir.move import SRC

from .frame import LoopFrame

# Memory serves this many sequential streams faster than one, and no slower than many. It divides
# the lines and the rows of every tile of whole lines.
_PREFETCH_STREAMS = 4
# From the address of a tile's first source row and a row's number, that row's real address.
RowAddress = Callable[[Value, ValueLike], Value]


class LinePrefetcher:
    """Is made at the start of each row of the frame, and emits the prefetches of its turns."""

    def __init__(self, frame: LoopFrame, tile: Tile, order: LinePrefetch, row: RowAddress) -> None:
        self._frame, self._b, self._order, self._row = frame, frame.b, order, row
        self._lines, self._rows = (axis.extent for axis in tile.axes)
        self._direction = 1 if (tile.axes[0].strides[SRC] or 0) > 0 else -1
        self._itemsize = tile.itemsize
        if order is LinePrefetch.ROW_BY_ROW:
            self._rows_done, self._bytes_done = self._b.variable(0), self._b.variable(0)

    def emit_turn(self, src: Value) -> None:
        if self._order is LinePrefetch.AT_ONCE:
            self._at_once(src)
        elif self._order is LinePrefetch.IN_TURN:
            self._in_turn(src)
        else:
            self._row_by_row()

    def _at_once(self, src: Value) -> None:
        with self._b.when(self._frame.enters_line()):
            coming = src + self._frame.prefetch_distance(SRC)
            for row in range(self._rows):
                self._b.prefetch(self._row(coming, row), level=2)

    def _in_turn(self, src: Value) -> None:
        coming = src + self._frame.prefetch_distance(SRC)
        first = self._frame.turn * self._lines & self._rows - 1
        for row in range(self._lines):
            self._b.prefetch(self._row(coming, first + row))

    def _row_by_row(self) -> None:
        b, frame, streams = self._b, self._frame, _PREFETCH_STREAMS
        lines, rows = self._lines // streams, self._rows // streams  # Of each stream.
        row, done = self._rows_done.get(), self._bytes_done.get()
        coming = frame.starts[SRC] + frame.ahead[SRC] + done * self._direction
        for stream in range(streams):
            address = self._row(coming, row + stream * rows)
            for line in range(lines):
                b.prefetch(address + line * LINE * self._direction)
        done, length = done + lines * LINE, frame.extent() * self._itemsize
        ends_row = done >= length
        self._bytes_done.set(b.select(ends_row, done - length, done))
        self._rows_done.set(b.minimum(b.select(ends_row, row + 1, row), rows - 1))
