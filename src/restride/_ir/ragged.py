"""The ragged move, which copies arrays of different shapes into the rows of one padded batch.

A `Move` has the same extents for every array that it reads, so a ragged list would need one for
each. A ragged move is a table instead. Each input has a *row* of extents and strides, which
generated code reads at run time beside the input's address. That code depends only on the element
size and the conversion, so new lengths need no new code.

The table is made for every call. It is therefore kept as columns, with one entry for each input,
which Python can compare and convert in bulk.
"""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from .conversion import Conversion
from .view import DType, Shape, View

Column = Sequence[int]


class RaggedList(NamedTuple):
    """The layouts of consecutive inputs that have one dtype and one rank."""

    shapes: Sequence[Shape]
    strides: Sequence[Shape]
    stride_bytes: int  # The unit of the strides, as some libraries count them in elements.
    dtype: DType
    first: int = 0  # The place of the first one among all the call's inputs.

    def member(self, at: int) -> View:
        strides = tuple([stride * self.stride_bytes for stride in self.strides[at]])
        return View(tuple(self.shapes[at]), strides, self.dtype)


class RaggedMove(NamedTuple):
    """Writes all of `dst`: each input at the origin of one index of axis 0, and `fill` elsewhere.

    `extents` and `strides` have a column for each further axis of `dst`, and there is at least one.
    A *run* is the elements along the last axis. Strides and both origins are in bytes.
    """

    inputs: range
    dst: View
    extents: Sequence[Column]
    strides: Sequence[Column]
    fill: bytes
    conversion: Conversion | None
    src_origin: int = 0

    @property
    def src_itemsize(self) -> int:
        return self.conversion.src.itemsize if self.conversion else len(self.fill)

    @property
    def has_contiguous_runs(self) -> bool:
        """Whether the runs of the destination and of every input are contiguous."""
        is_packed = self.dst.strides[-1] == len(self.fill)
        return is_packed and self.strides[-1].count(self.src_itemsize) == len(self.inputs)

    def rows(self) -> "array[int]":
        """Returns each input's extents and then its strides, as 64-bit words."""
        return array("q", [*chain.from_iterable(zip(*self.extents, *self.strides, strict=True))])

    def describe(self) -> str:
        loops = " x ".join(
            f"{extent}({stride})"
            for extent, stride in zip(self.dst.shape[1:], self.dst.strides[1:], strict=True)
        )
        what = f"pad {len(self.inputs)} arrays of {len(self.fill)}-byte elements to loops {loops}"
        return f"{what}, converting {self.conversion.describe()}" if self.conversion else what


def ragged_move(src: RaggedList, dst: View, fill: bytes) -> RaggedMove:
    """Returns the simplest move from `src` into its part of a batch that is not empty.

    Axes are put in the destination's order, and those of extent 1 are dropped. An axis is fused
    with the next one if every input fills that one and continues across both.
    """
    shapes, strides, stride_bytes, dtype, first = src
    (_, *row), (pitch, *dst_strides), count = dst.shape, dst.strides, len(shapes)
    empties = [at for at, shape in enumerate(shapes) if 0 in shape]
    if empties:
        shapes, strides = _with_stand_ins(src, empties, tuple(row))
    axes = [
        axis
        for axis in zip(
            row, dst_strides, zip(*shapes, strict=True), zip(*strides, strict=True), strict=True
        )
        if axis[0] > 1
    ]
    axes.sort(key=lambda axis: -abs(axis[1]))
    fused: list[_Axis] = [axes.pop() if axes else (1, len(fill), (1,) * count, (0,) * count)]
    for outer in reversed(axes):
        length, step, _, steps = inner = fused[0]
        if _continues(outer, inner):
            fused[0] = outer[0] * length, step, [extent * length for extent in outer[2]], steps
        else:
            fused.insert(0, outer)
    lengths, dst_steps, extents, src_steps = map(list, zip(*fused, strict=True))
    if empties:
        extents[0] = list(extents[0])
        for at in empties:
            extents[0][at] = 0
    if stride_bytes != 1:
        src_steps = [[step * stride_bytes for step in column] for column in src_steps]
    part = View((count, *lengths), (pitch, *dst_steps), dst.dtype, first * pitch)
    conversion = None if dtype == dst.dtype else Conversion(dtype, dst.dtype)
    return RaggedMove(range(first, first + count), part, extents, src_steps, fill, conversion)


_Axis = tuple[int, int, Column, Column]  # The destination's extent and stride, and the inputs'.


def _continues(outer: _Axis, inner: _Axis) -> bool:
    (_, pitch, extents, pitches), (length, step, inner_extents, steps) = outer, inner
    count = len(extents)
    if pitch != length * step or inner_extents.count(length) != count:
        return False
    if steps.count(steps[0]) == pitches.count(length * steps[0]) == count:
        return True
    inputs = zip(extents, pitches, steps, strict=True)
    return all(extent == 1 or pitch == length * step for extent, pitch, step in inputs)


def _with_stand_ins(
    src: RaggedList, empties: Sequence[int], row: Shape
) -> tuple[Sequence[Shape], Sequence[Shape]]:
    """Gives each empty input another's layout, so that its own cannot keep axes from fusing."""
    shapes, strides = list(src.shapes), list(src.strides)
    layouts = (layout for layout in zip(shapes, strides, strict=True) if 0 not in layout[0])
    stand_in = next(layouts, (row, (0,) * len(row)))
    for at in empties:
        shapes[at], strides[at] = stand_in
    return shapes, strides
