"""The places that blocks are read from and written to. All index the array by the result's axes."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from restride._dispatch.policy import get_jit
from restride._dispatch.run import run_now
from restride._ir.view import DType, NDArray, Shape, dense_strides
from restride._ops.transpose import Copy
from restride._support.errors import ValidationError
from restride._support.integers import ceil_div

from .boxes import Box, run_length


class Piece(NamedTuple):
    """Values for the part `region` of a block. They may have an axis of it split in two."""

    values: NDArray
    region: tuple[Any, ...] = (...,)


def put(values: NDArray, place: NDArray) -> None:
    """Copies and converts. Records go as plain bytes: we may write the gaps in our buffer."""
    if values.dtype == place.dtype:
        values, place = (array.view(f"V{array.itemsize}") for array in (values, place))
    run_now(Copy(), values, place, place.dtype, jit=get_jit() != "never")


def laid_out(buffer: NDArray, shape: Sequence[int], dtype: DType, order: Sequence[int]) -> NDArray:
    """A dense array at the start of a buffer, with its axes in some order."""
    return np.ndarray(shape, dtype, buffer, 0, _strides(shape, dtype, order))


def _strides(shape: Sequence[int], dtype: DType, order: Sequence[int]) -> list[int]:
    in_memory = dense_strides(tuple(shape[axis] for axis in reversed(order)), dtype.itemsize)
    return [stride for _, stride in sorted(zip(reversed(order), in_memory, strict=True))]


class DenseFile:
    """An array in a file, which one thread at a time reads or writes a run at a time."""

    def __init__(
        self, file: BinaryIO, offset: int, shape: Shape, dtype: DType, order: Sequence[int]
    ) -> None:
        self.shape, self.dtype, self.order = shape, dtype, order
        self._file: Any = file
        self._offset, self._strides = offset, _strides(shape, dtype, order)

    def _runs(self, box: Box, buffer: NDArray) -> Iterator[memoryview]:
        """Seeks to each run of a box, and gives its part of the buffer."""
        extents = [len(side) for side in box]
        length = run_length(self.shape, extents, self.order) * self.dtype.itemsize
        corner = self._offset + sum(s.start * n for s, n in zip(box, self._strides, strict=True))
        inside = _strides(extents, self.dtype, self.order)
        steps = [
            range(0, extents[axis] * self._strides[axis], self._strides[axis])
            for axis in reversed(self.order)
            if inside[axis] >= length
        ]
        memory = buffer.data
        for number, offsets in enumerate(product(*steps)):
            self._file.seek(corner + sum(offsets))
            yield memory[number * length : (number + 1) * length]

    def read(self, box: Box, buffer: NDArray) -> list[Piece]:
        for rest in self._runs(box, buffer):
            while rest:
                count = self._file.readinto(rest)
                if not count:
                    raise ValidationError(f"{self._file.name!r} was truncated while it was read")
                rest = rest[count:]
        return [Piece(laid_out(buffer, [len(side) for side in box], self.dtype, self.order))]

    def arrange(self, box: Box, buffer: NDArray) -> NDArray:
        """Where a block's values must be put for `write`."""
        return laid_out(buffer, [len(side) for side in box], self.dtype, self.order)

    def write(self, box: Box, buffer: NDArray) -> None:
        for rest in self._runs(box, buffer):
            while rest:
                rest = rest[self._file.write(rest) :]


class ResultFile(DenseFile):
    def write(self, box: Box, buffer: NDArray) -> None:
        super().write(box, buffer)
        extents = [len(side) for side in box]
        if hasattr(os, "posix_fadvise") and run_length(self.shape, extents, self.order) == prod(
            extents
        ):
            # This starts the disk on the block now, and not at the final sync.
            length = prod(extents) * self.dtype.itemsize
            with suppress(OSError):
                start = self._file.tell() - length
                os.posix_fadvise(self._file.fileno(), start, length, os.POSIX_FADV_DONTNEED)


class ScratchFile:
    """The first pass's blocks, one after the other, each in the result's order.

    It is a dense array with one more axis: the axis that those blocks cut is split into the block
    and the place in it, and the last block is padded.
    """

    def __init__(
        self, file: BinaryIO, shape: Shape, dtype: DType, block: Shape, source_order: Sequence[int]
    ) -> None:
        self.dtype, self.order = dtype, list(reversed(range(len(shape))))
        outer = [axis for axis in source_order if block[axis] < shape[axis]]
        self._block, self._axis = block, outer[0]
        cut, step = self._axis, block[self._axis]
        split = (*shape[:cut], ceil_div(shape[cut], step), step, *shape[cut + 1 :])
        inside = [axis + (axis >= cut) for axis in self.order if axis not in outer[1:]]
        self._dense = DenseFile(file, 0, split, dtype, inside + [a + (a > cut) for a in outer])
        self.nbytes = prod(split) * dtype.itemsize

    def _split(self, box: Box, blocks: range, places: range) -> Box:
        return (*box[: self._axis], blocks, places, *box[self._axis + 1 :])

    def arrange(self, box: Box, buffer: NDArray) -> NDArray:
        whole = laid_out(buffer, self._block, self.dtype, self.order)
        return whole[tuple(slice(len(side)) for side in box)]

    def write(self, box: Box, buffer: NDArray) -> None:
        step = self._block[self._axis]
        number = box[self._axis].start // step
        self._dense.write(self._split(box, range(number, number + 1), range(step)), buffer)

    def read(self, box: Box, buffer: NDArray) -> list[Piece]:
        """At most three pieces: the end of one block, whole blocks, and the start of another."""
        step, wanted, pieces = self._block[self._axis], box[self._axis], []
        start = wanted.start
        while start < wanted.stop:
            number, place = divmod(start, step)
            length = min(step - place, wanted.stop - start)
            count = (wanted.stop - start) // step if length == step else 1
            part = self._split(box, range(number, number + count), range(place, place + length))
            ((values, _),) = self._dense.read(part, buffer)
            first, start = start - wanted.start, start + count * length
            pieces.append(
                Piece(values, (*[slice(None)] * self._axis, slice(first, start - wanted.start)))
            )
            buffer = buffer[values.nbytes :]
        return pieces


class HostArray:
    def __init__(self, array: NDArray, mapping: mmap.mmap | None) -> None:
        """`mapping` is the shared memory map behind the array, if any."""
        self._array, self.dtype, self.is_mapped = array, array.dtype, mapping is not None
        self._mapping = mapping
        self.order = sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis]))

    def read(self, box: Box, buffer: NDArray) -> list[Piece]:
        part = self._array[tuple(slice(side.start, side.stop) for side in box)]
        if self._mapping is None:
            return [Piece(part)]
        values = laid_out(buffer, part.shape, self.dtype, self.order)
        put(part, values)
        if hasattr(mmap, "MADV_DONTNEED"):  # The pages stay in the file, but not in this process.
            self._mapping.madvise(mmap.MADV_DONTNEED)
        return [Piece(values)]
