"""Arrays whose elements follow each other in a file or a decoded stream."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from copy import copy
from itertools import product
from math import prod
from typing import Any, Self

from restride._ir.view import DType, NDArray, Shape
from restride._support.errors import ValidationError

from .. import tuning
from ..boxes import Box, Order, c_order, extents_of, run_length
from ..disk import release_pages, write_all
from ..factors import Factors
from .base import Access, Allowance, Piece, Store, StoredArray, strides_in


def fill_from(file: Any, memory: memoryview) -> None:
    while memory:
        count = file.readinto(memory)
        if not count:
            raise ValidationError(f"{file.name!r} was truncated while it was read; copy it again")
        memory = memory[count:]


class DenseFile(StoredArray, Store):
    """One thread at a time reads or writes it, a run at a time."""

    access = Access.RUNS

    def __init__(
        self, file: Any, offset: int, shape: Shape, dtype: DType, order: Order | None = None
    ) -> None:
        self.file, self.offset, self.shape, self.dtype = file, offset, shape, dtype
        self.order = c_order(len(shape)) if order is None else order

    def by_factors(self, factors: Factors, allowance: Allowance) -> Self:
        factored = copy(self)
        factored.shape, factored.order = factors.shape, factors.order(self.order)
        return factored

    def _runs(self, box: Box, buffer: NDArray) -> Iterator[memoryview]:
        """Seeks to each run of a box, and gives its part of the buffer."""
        extents, strides = extents_of(box), strides_in(self.order, self.shape, self.dtype)
        length = run_length(self.shape, extents, self.order) * self.dtype.itemsize
        corner = self.offset + sum(s.start * n for s, n in zip(box, strides, strict=True))
        inside = strides_in(self.order, extents, self.dtype)
        steps = [
            range(0, extents[axis] * strides[axis], strides[axis])
            for axis in reversed(self.order)
            if inside[axis] >= length
        ]
        memory = buffer.data
        for number, offsets in enumerate(product(*steps)):
            self.file.seek(corner + sum(offsets))
            yield memory[number * length : (number + 1) * length]

    def read(self, box: Box, buffer: NDArray) -> list[Piece]:
        is_large = prod(self.shape) * self.dtype.itemsize >= tuning.UNCACHED_SOURCE_BYTES
        for run in self._runs(box, buffer):
            fill_from(self.file, run)
            if is_large and self.access is Access.RUNS and len(run) >= tuning.LONG_RUN_BYTES:
                release_pages(self.file, self.file.tell() - len(run), len(run))
        return self.arrange(box, buffer)

    def write(self, box: Box, buffer: NDArray) -> None:
        for run in self._runs(box, buffer):
            write_all(self.file, run)


class ResultFile(DenseFile):
    """A dense result in C order. `reopen` gives a handle on it that has a position of its own.

    Only one that `is_final` is hurried to the disk.
    """

    def __init__(
        self,
        file: Any,
        offset: int,
        shape: Shape,
        dtype: DType,
        reopen: Callable[[], AbstractContextManager[Any]],
        is_final: bool,
    ) -> None:
        super().__init__(file, offset, shape, dtype)
        self.reopen, self._is_final = reopen, is_final

    def write(self, box: Box, buffer: NDArray) -> None:
        super().write(box, buffer)
        extents = extents_of(box)
        if self._is_final and run_length(self.shape, extents, self.order) == prod(extents):
            length = prod(extents) * self.dtype.itemsize
            release_pages(self.file, self.file.tell() - length, length)


def require_size(file: Any, offset: int, shape: Shape, dtype: DType, exact: bool = False) -> None:
    size, needed = os.fstat(file.fileno()).st_size, offset + prod(shape) * dtype.itemsize
    if size < needed or (exact and size > needed):
        cause = (
            "the shape or dtype is wrong"
            if size > needed
            else "it is truncated, or the shape is wrong"
        )
        raise ValidationError(
            f"{file.name!r} has {size:,} bytes, expected {needed:,} for {shape} {dtype}: {cause}"
        )
