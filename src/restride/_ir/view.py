"""Strided views that own no memory, and the methods that operations use to rearrange them.

All arrays of a call share one imaginary address space. Each has a *buffer* number, and the first
element of buffer `i` is at address `i * BUFFER`. A list of arrays with the same layout is thus a
single view whose leading stride is `BUFFER`, and later code needs no special case for lists.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from restride._support.arguments import DType as DType
from restride._support.arguments import Shape as Shape

NDArray = np.ndarray[Any, Any]

Room = tuple[int, int]  # The first element's offset in an allocation, and the allocation's size.

BUFFER = 1 << 80


def split_address(address: int) -> tuple[int, int]:
    """Splits an address or a stride into a buffer number and a signed byte offset."""
    buffer = (address + BUFFER // 2) // BUFFER
    return buffer, address - buffer * BUFFER


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= extent or 1
    return tuple(reversed(strides))


class View(NamedTuple):
    """The layout of an array. Strides are in bytes, and `origin` is the address at index zero."""

    shape: Shape
    strides: Shape
    dtype: DType
    origin: int = 0

    @staticmethod
    def dense(shape: Shape, dtype: DType) -> "View":
        return View(shape, dense_strides(shape, dtype.itemsize), dtype)

    @property
    def nbytes(self) -> int:
        """The total size of the elements, not counting gaps between them."""
        return prod(self.shape) * self.dtype.itemsize

    def span(self) -> tuple[int, int]:
        """Returns the offsets from the origin of the first byte and of the byte after the last."""
        if 0 in self.shape:
            return 0, 0
        low, high = 0, self.dtype.itemsize
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return low, high

    def room(self) -> Room:
        """Returns the smallest allocation that holds this view."""
        low, high = self.span()
        return -low, high - low

    def has_strides(self, strides: Shape) -> bool:
        """Whether `strides` give the same layout, ignoring axes of extent 1 and empty views."""
        return 0 in self.shape or all(
            extent == 1 or own == other
            for extent, own, other in zip(self.shape, self.strides, strides, strict=True)
        )

    def in_buffer(self, buffer: int) -> "View":
        return View(self.shape, self.strides, self.dtype, self.origin + buffer * BUFFER)

    def listed(self, count: int) -> "View":
        """Returns a view of `count` such arrays in consecutive buffers, on a new leading axis."""
        return View((count, *self.shape), (BUFFER, *self.strides), self.dtype, self.origin)

    @property
    def is_list(self) -> bool:
        return self.strides[:1] == (BUFFER,)

    @property
    def array_count(self) -> int:
        return self.shape[0] if self.is_list else 1

    def members(self) -> list["View"]:
        return [self.member()] * self.array_count

    def member(self) -> "View":
        """Returns the layout of each array in a list, or the view itself if it is not a list."""
        return View(self.shape[1:], self.strides[1:], self.dtype) if self.is_list else self

    def permute(self, axes: Sequence[int]) -> "View":
        shape, strides = self.shape, self.strides
        return View(
            tuple([shape[axis] for axis in axes]),
            tuple([strides[axis] for axis in axes]),
            self.dtype,
            self.origin,
        )

    def move_axis(self, source: int, destination: int) -> "View":
        axes = list(range(len(self.shape)))
        moved = axes.pop(source)
        axes.insert(destination % len(self.shape), moved)
        return self.permute(axes)

    def replace_axis(self, axis: int, extents: Shape, strides: Shape, shift: int = 0) -> "View":
        """Replaces one axis with any number of axes, and moves the origin by `shift` bytes."""
        axis %= len(self.shape)
        return View(
            self.shape[:axis] + extents + self.shape[axis + 1 :],
            self.strides[:axis] + strides + self.strides[axis + 1 :],
            self.dtype,
            self.origin + shift,
        )

    def narrow(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        stride = self.strides[axis]
        return self.replace_axis(axis, (count,), (stride * step,), start * stride)

    def select(self, axis: int, position: int) -> "View":
        return self.replace_axis(axis, (), (), position * self.strides[axis])

    def split(self, axis: int, extents: Shape) -> "View":
        """Divides an axis into several, outermost first."""
        return self.replace_axis(axis, extents, dense_strides(extents, self.strides[axis]))

    def refine(self, shape: Shape) -> "View":
        """Reshapes a non-empty view, only by splitting axes and adding or dropping unit axes."""
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]
        strides, left, stride = [], 1, 0
        for extent in shape:
            if left == 1 and extent > 1:
                left, stride = axes.pop(0)
            left //= extent
            strides.append(left * stride if extent > 1 else 0)
        return View(shape, tuple(strides), self.dtype, self.origin)

    def flip(self, axes: Sequence[int]) -> "View":
        view = self
        for axis in axes:
            view = view.narrow(axis, self.shape[axis] - 1, self.shape[axis], -1)
        return view


def array_count(sources: Sequence[View]) -> int:
    """Returns the number of buffers up to and including those of the last source."""
    return split_address(sources[-1].origin)[0] + sources[-1].array_count


def members(runs: Sequence[Any]) -> list[View]:
    """The layout of each array of a list, given as views or as ragged lists."""
    return [member for run in runs for member in run.members()]
