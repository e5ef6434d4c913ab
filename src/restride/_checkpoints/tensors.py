"""Tensors that are read from a file, and those that rearrange or cast another."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from restride._files.boxes import Box, Order, c_order, extents_of, within
from restride._files.stores.dense import DenseFile
from restride._ir.view import DType, NDArray, Shape
from restride._support.errors import ValidationError
from restride._support.narrow_types import raw_dtype

from .floats import BadValuesError, is_finite, require_no_overflow
from .workspace import Workspace, copy

# Reading through a gap of this many bytes takes as long as a new request to the system.
_CHEAP_GAP = 32 << 10


class Tensor(ABC):
    shape: Shape
    dtype: DType
    # The bytes of working memory that reading takes for each element.
    cost: float
    # The axes as they lie in the file, from the innermost out.
    order: Order
    # A box that is not made of whole grains is computed with the rest of them.
    grain: Shape

    def _like(self, other: "Tensor") -> None:
        self.shape, self.dtype, self.cost = other.shape, other.dtype, other.cost
        self.order, self.grain = other.order, other.grain

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def read(self, box: Box, space: Workspace) -> NDArray:
        """The values of a box that is not empty, with any strides."""

    def whole(self) -> NDArray:
        """For a small tensor, such as one that holds a shape."""
        if not self.nbytes:
            return np.empty(self.shape, raw_dtype(self.dtype))
        return self.read(tuple(map(range, self.shape)), Workspace(0))


def replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


class File:
    """A source's file. It is opened for each block, as a checkpoint may have hundreds."""

    def __init__(self, path: str) -> None:
        self.path, self._version = path, self._version_of(os.stat(path))

    @staticmethod
    def _version_of(status: os.stat_result) -> tuple[int, ...]:
        return status.st_ino, status.st_size, status.st_mtime_ns

    def read(self, offset: int, shape: Shape, dtype: DType, box: Box, buffer: NDArray) -> NDArray:
        with open(self.path, "rb", buffering=0) as file:
            (piece,) = DenseFile(file, offset, shape, dtype).read(box, buffer)
            if self._version_of(os.fstat(file.fileno())) != self._version:
                raise ValidationError(f"{self.path!r} was changed while it was read; try again")
        return piece.values


class Stored(Tensor):
    def __init__(self, file: File, offset: int, shape: Shape, dtype: DType) -> None:
        self.file, self.offset, self.shape, self.dtype = file, offset, shape, dtype
        self.cost, self.order, self.grain = dtype.itemsize, c_order(len(shape)), (1,) * len(shape)

    def viewed(self, shape: Shape, dtype: DType) -> "Stored":
        return Stored(self.file, self.offset, shape, dtype)

    def read(self, box: Box, space: Workspace) -> NDArray:
        buffer = space.bytes(prod(extents_of(box)) * self.dtype.itemsize)
        return self.file.read(self.offset, self.shape, raw_dtype(self.dtype), box, buffer)


class Swapped(Tensor):
    """The last two axes change places. The values move only when they are cast or written."""

    def __init__(self, inner: Tensor) -> None:
        self._like(inner)
        self._inner, axes = inner, _swapped(range(len(inner.shape)))
        self.shape, self.grain = _swapped(inner.shape), _swapped(inner.grain)
        self.order = [axes[axis] for axis in inner.order]

    def read(self, box: Box, space: Workspace) -> NDArray:
        return self._inner.read(_swapped(box), space).swapaxes(-1, -2)


def _swapped(items: Sequence[Any]) -> tuple[Any, ...]:
    return (*items[:-2], items[-1], items[-2])


class Cast(Tensor):
    def __init__(self, inner: Tensor, dtype: DType) -> None:
        self._like(inner)
        self._inner, self.dtype, self.cost = inner, dtype, inner.cost + dtype.itemsize

    def read(self, box: Box, space: Workspace) -> NDArray:
        values = self._inner.read(box, space)
        cast = space.dense(values, self.dtype)
        if cast.itemsize <= values.itemsize and not is_finite(cast):
            require_no_overflow(values, cast)
        return cast


class Mapped(Tensor):
    """A function of each element, in NumPy. It is for parameters, which are few."""

    def __init__(self, inner: Tensor, function: Callable[[NDArray], NDArray]) -> None:
        self._like(inner)
        self._inner, self._function = inner, function
        self.dtype = function(np.zeros(0, raw_dtype(inner.dtype))).dtype
        self.cost += 3 * self.dtype.itemsize

    def read(self, box: Box, space: Workspace) -> NDArray:
        return self._function(self._inner.read(box, space))


class Taken(Tensor):
    """Entries of a short axis, by their indices."""

    def __init__(self, inner: Tensor, indices: NDArray, axis: int) -> None:
        self._like(inner)
        self._inner, self._indices, self._axis = inner, indices, axis
        self.shape = replaced(inner.shape, axis, len(indices))
        self.grain = replaced(inner.grain, axis, inner.shape[axis])
        self.cost += inner.dtype.itemsize

    def read(self, box: Box, space: Workspace) -> NDArray:
        axis, side = self._axis, box[self._axis]
        values = self._inner.read(replaced(box, axis, range(self._inner.shape[axis])), space)
        out, bits = space.empty(extents_of(box), self.dtype), f"u{self.dtype.itemsize}"
        values.view(bits).take(self._indices[side.start : side.stop], axis, out.view(bits), "clip")
        return out


class Part(Tensor):
    """One of `count` even parts along an axis."""

    def __init__(self, inner: Tensor, axis: int, number: int, count: int) -> None:
        self._like(inner)
        extent = inner.shape[axis] // count
        self._inner, self._axis, self._start = inner, axis, number * extent
        self.shape = replaced(inner.shape, axis, extent)
        gap = (count - 1) * prod(self.shape[axis:]) * self.dtype.itemsize
        self._reads_gaps = type(inner) is Stored and axis > 0 and gap <= _CHEAP_GAP
        self.cost *= count if self._reads_gaps else 1

    def read(self, box: Box, space: Workspace) -> NDArray:
        axis, side = self._axis, box[self._axis]
        box = replaced(box, axis, range(self._start + side.start, self._start + side.stop))
        if not self._reads_gaps or len(side) < self.shape[axis]:
            return self._inner.read(box, space)
        outer = replaced(box, axis, range(self._inner.shape[axis]))
        return self._inner.read(outer, space)[within(box, outer)]


class Joined(Tensor):
    def __init__(self, parts: Sequence[Tensor], axis: int) -> None:
        self._like(parts[0])
        self._parts, self._axis = parts, axis
        self.shape = replaced(self.shape, axis, sum(part.shape[axis] for part in parts))
        self.cost = max(part.cost for part in parts) + self.dtype.itemsize

    def read(self, box: Box, space: Workspace) -> NDArray:
        axis, start, out = self._axis, 0, space.empty(extents_of(box), self.dtype)
        for part in self._parts:
            stop = start + part.shape[axis]
            if shared := range(max(start, box[axis].start), min(stop, box[axis].stop)):
                own = replaced(box, axis, range(shared.start - start, shared.stop - start))
                copy(part.read(own, space), out[within(replaced(box, axis, shared), box)])
            start = stop
        return out


class Repeated(Tensor):
    """One that each of several sources holds, with the same bytes."""

    def __init__(self, copies: Sequence[Tensor]) -> None:
        self._like(copies[0])
        self._copies, self.cost = copies, sum(own.cost for own in copies) + 1

    def read(self, box: Box, space: Workspace) -> NDArray:
        first, *others = (own.read(box, space) for own in self._copies)
        bits = f"u{first.itemsize}"
        if not all(np.array_equal(first.view(bits), other.view(bits)) for other in others):
            raise BadValuesError("differs between the sources; name it in axes to join it")
        return first
