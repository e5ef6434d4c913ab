"""Anything with a shape and slicing: an HDF5 dataset, a Zarr array, a TIFF's pages.

A library makes its own copies of what it is asked for. So a block is passed in small *portions* of
whole chunks, which bounds those copies and lets several threads decode or encode at once.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from restride._ir.view import DType, NDArray, Shape
from restride._support.errors import mismatch

from ..boxes import Box, Order, block_for, c_order, cut, extents_of, slices_of, within
from ..factors import Factors
from .base import Access, Allowance, Piece, Store, StoredArray, Threading, laid_out, view_of

Guard = Callable[[], AbstractContextManager[object]]
# A library spends kilobytes on its record of each chunk in a call, however small the chunk is.
MAX_CHUNKS_IN_PORTION = 256


def require_shape(values: NDArray, place: NDArray) -> None:
    if values.shape != place.shape:
        raise mismatch("the shape of a slice of src", values.shape, place.shape)


@dataclass
class SlicedArray(StoredArray):
    """`guard` surrounds each call of the library, and may turn its errors into ours."""

    array: Any
    shape: Shape
    dtype: DType
    chunks: Shape | None
    max_threads: int = 1
    guard: Guard = nullcontext
    is_fortran: bool = False
    threading: Threading = Threading.FREE

    def __post_init__(self) -> None:
        self.order = range(len(self.shape)) if self.is_fortran else c_order(len(self.shape))
        self.access = Access.RUNS if self.chunks is None else Access.ANY

    def by_factors(self, factors: Factors, allowance: Allowance) -> Store:
        return _SlicedStore(self, factors, allowance)

    def read(self, box: Box, place: NDArray) -> None:
        with self.guard():
            values = np.asarray(self.array[slices_of(box)])
        require_shape(values, place)
        place[...] = values

    def write(self, box: Box, values: NDArray) -> None:
        with self.guard():
            self.array[slices_of(box)] = values


class _SlicedStore(Store):
    def __init__(self, array: SlicedArray, factors: Factors, allowance: Allowance) -> None:
        self._array, self._factors, self._allowance = array, factors, allowance
        self.shape, self.dtype, self.access = factors.shape, array.dtype, array.access
        self.order: Order = factors.order(array.order)
        self.threading = array.threading

    def read(self, box: Box, buffer: NDArray) -> list[Piece]:
        self._for_each_portion(self._array.read, box, buffer)
        return self.arrange(box, buffer)

    def write(self, box: Box, buffer: NDArray) -> None:
        self._for_each_portion(self._array.write, box, buffer)

    def _for_each_portion(
        self, move: Callable[[Box, NDArray], None], box: Box, buffer: NDArray
    ) -> None:
        merged = self._factors.merged(extents_of(box))
        block = laid_out(buffer, merged, self.dtype, self._array.order)
        with ThreadPoolExecutor(self._allowance.threads, "restride") as threads:
            each: Any = threads.map if self._allowance.threads > 1 else map
            # Two parts may share a chunk, so one ends before the next begins.
            for part, place in self._factors.parts(box):
                values, portions = view_of(block, place), list(self._portions(part))
                list(each(move, portions, (view_of(values, within(p, part)) for p in portions)))

    def _portions(self, box: Box) -> Iterator[Box]:
        chunks, most = self._array.chunks, self._allowance.portion_bytes // self.dtype.itemsize
        if chunks is None:
            chunks = (1,) * len(box)
        else:
            most = min(most, MAX_CHUNKS_IN_PORTION * prod(chunks))
        origins = [side.start - side.start % n for side, n in zip(box, chunks, strict=True)]
        span = tuple(side.stop - origin for side, origin in zip(box, origins, strict=True))
        sides = list(map(cut, box, block_for(span, chunks, most, self._array.order), origins))
        # In the array's own order, so that a stream beneath it is read forwards.
        outermost_first = list(reversed(self._array.order))
        for corner in product(*(sides[axis] for axis in outermost_first)):
            yield tuple(corner[outermost_first.index(axis)] for axis in range(len(box)))
