"""Holds an array between two passes.

The grids of the two passes together cut the array into *cells*. The file holds the second pass's
blocks one after the other, each as a row-major list of its cells, each of those in C order. So the
first pass writes a run for each cell, and the second reads one for each block.
"""

from collections.abc import Iterator
from itertools import groupby, product
from math import prod
from typing import Any

import numpy as np

from restride._ir.view import DType, NDArray, Shape, dense_strides

from ..boxes import Box, c_order, cut, extents_of, within
from ..disk import write_all
from .base import Access, Piece, Store
from .dense import fill_from


def _elements_before(tile: Box, whole: Box) -> int:
    """Where a tile starts if the whole is stored as a row-major list of dense tiles."""
    count, outer = 0, 1
    for side, span in zip(tile, whole, strict=True):
        count = count * len(span) + (side.start - span.start) * outer
        outer *= len(side)
    return count


class Scratch(Store):
    """It lies where a result in C order will: each block is read, and then written over."""

    access = Access.ANY

    def __init__(
        self, file: Any, offset: int, shape: Shape, dtype: DType, first: Shape, second: Shape
    ) -> None:
        self.shape, self.dtype, self.order = shape, dtype, c_order(len(shape))
        self._file, self._offset, self._first, self._second = file, offset, first, second
        self._whole = tuple(map(range, shape))

    def _start_of(self, block: Box) -> int:
        return self._offset + _elements_before(block, self._whole) * self.dtype.itemsize

    def _sides_of_cells(self, box: Box) -> Iterator[list[range]]:
        for side, first, second in zip(box, self._first, self._second, strict=True):
            yield [cell for part in cut(side, first) for cell in cut(part, second)]

    def arrange(self, box: Box, buffer: NDArray) -> list[Piece]:
        """Neighbouring cells of one shape make one piece, so there are at most three an axis."""
        alike = [
            [list(sides) for _, sides in groupby(axis, len)] for axis in self._sides_of_cells(box)
        ]
        return [self._piece(rows, box, buffer) for rows in product(*alike)]

    def _piece(self, rows: tuple[list[range], ...], box: Box, buffer: NDArray) -> Piece:
        corner, itemsize = tuple(row[0] for row in rows), self.dtype.itemsize
        cell, shape, strides = extents_of(corner), [], []
        for axis, (row, stride) in enumerate(zip(rows, dense_strides(cell, itemsize), strict=True)):
            if len(row) > 1:
                shape.append(len(row))
                strides.append(prod(cell[: axis + 1] + extents_of(box[axis + 1 :])) * itemsize)
            shape.append(cell[axis])
            strides.append(stride)
        start = _elements_before(corner, box) * itemsize
        region = tuple(range(row[0].start, row[-1].stop) for row in rows)
        return Piece(np.ndarray(shape, self.dtype, buffer, start, strides), within(region, box))

    def write(self, box: Box, buffer: NDArray) -> None:
        memory, itemsize = buffer.data, self.dtype.itemsize
        cells = list(self._sides_of_cells(box))
        blocks = [
            [range(n * (side.start // n), min(n * (side.start // n + 1), extent)) for side in row]
            for row, n, extent in zip(cells, self._second, self.shape, strict=True)
        ]
        for cell, block in zip(product(*cells), product(*blocks), strict=True):
            length = prod(map(len, cell)) * itemsize
            self._file.seek(self._start_of(block) + _elements_before(cell, block) * itemsize)
            write_all(self._file, memory[:length])
            memory = memory[length:]

    def read(self, box: Box, buffer: NDArray) -> list[Piece]:
        self._file.seek(self._start_of(box))
        fill_from(self._file, buffer.data[: prod(map(len, box)) * self.dtype.itemsize])
        return self.arrange(box, buffer)


class ShrinkingScratch(Scratch):
    """It has a file of its own, with the blocks in reverse so that each is cut off once it is read.

    That frees the disk for the result, and spares it the pages that it had yet to write.
    """

    def _start_of(self, block: Box) -> int:
        after = prod(self.shape) - _elements_before(block, self._whole) - prod(map(len, block))
        return after * self.dtype.itemsize

    def read(self, box: Box, buffer: NDArray) -> list[Piece]:
        pieces = super().read(box, buffer)
        self._file.truncate(self._start_of(box))
        return pieces
