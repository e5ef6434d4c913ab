"""The ragged move, which copies arrays of different shapes into the rows of one padded batch.

A strided read has the same extents for every array, so a ragged list would need one move for
each. A ragged move reads a `Table` instead. Each input has a *row* of extents and strides, which
generated code reads at run time beside the input's address. That code depends only on the element
size and the conversion, so new lengths need no new code.

The table is made for every call. It is therefore kept as columns, with one entry for each input,
which Python can compare and convert in bulk.
"""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, cast

from .conversion import Conversion
from .move import Loop, Move, Table
from .view import BUFFER, DType, Shape, View, members

Column = Sequence[int]


class RaggedList(NamedTuple):
    """The layouts of consecutive inputs that have one dtype and one rank."""

    shapes: Sequence[Shape]
    strides: Sequence[Shape]
    stride_bytes: int  # The unit of the strides, as some libraries count them in elements.
    dtype: DType
    first: int = 0  # The place of the first one among all the call's inputs.

    @property
    def origin(self) -> int:
        return self.first * BUFFER

    def members(self) -> list[View]:
        return [
            View(tuple(shape), tuple([step * self.stride_bytes for step in steps]), self.dtype)
            for shape, steps in zip(self.shapes, self.strides, strict=True)
        ]

    def span(self) -> tuple[int, int]:
        """Returns bounds on the `span` of every input."""
        low, high = 0, self.dtype.itemsize
        axes = zip(*self.shapes, strict=True), zip(*self.strides, strict=True)
        for extents, steps in zip(*axes, strict=True):
            travel = max(max(extents) - 1, 0) * self.stride_bytes
            low, high = low + min(0, min(steps)) * travel, high + max(0, max(steps)) * travel
        return low, high


def as_ragged(sources: Sequence[View] | Sequence[RaggedList]) -> Sequence[RaggedList]:
    """One list for each stretch of inputs that share a dtype."""
    if isinstance(sources[0], RaggedList):
        return cast("Sequence[RaggedList]", sources)
    lists, first = [], 0
    for dtype, group in groupby(members(sources), attrgetter("dtype")):
        shapes, strides, _, _ = zip(*group, strict=True)
        lists.append(RaggedList(shapes, strides, 1, dtype, first))
        first += len(shapes)
    return lists


def start_of(extent: int, length: int, halves: int) -> int:
    """Where an input begins on an axis, if this many halves of the padding lie before it."""
    return halves and (length - extent) * halves // 2


def box(start: Shape, shape: Shape) -> list[slice]:
    return [slice(at, at + extent) for at, extent in zip(start, shape, strict=True)]


def ragged_move(src: RaggedList, dst: View, fill: bytes, halves: Shape) -> Move:
    """Returns the simplest move from `src` into its part of a batch that is not empty.

    Axes are put in the destination's order, and those of extent 1 are dropped. An axis is fused
    with the next one if every input fills that one and continues across both.
    """
    shapes, strides, stride_bytes, dtype, first = src
    (_, *row), (pitch, *dst_strides), count = dst.shape, dst.strides, len(shapes)
    empties = [at for at, shape in enumerate(shapes) if 0 in shape]
    if empties:
        shapes, strides = _with_stand_ins(src, empties, tuple(row))
    zeros, columns = (0,) * count, list(zip(*shapes, strict=True))
    starts = [
        [start_of(extent, length, share) for extent in column] if share else zeros
        for column, length, share in zip(columns, row, halves, strict=True)
    ]
    every = zip(row, dst_strides, columns, zip(*strides, strict=True), starts, strict=True)
    axes = sorted([axis for axis in every if axis[0] > 1], key=lambda axis: -abs(axis[1]))
    fused: list[_Axis] = [axes.pop() if axes else (1, len(fill), (1,) * count, zeros, zeros)]
    for outer in reversed(axes):
        length, step, _, steps, _ = inner = fused[0]
        if _continues(outer, inner):
            own = [extent * length for extent in outer[2]]
            begins = zeros if outer[4] is zeros else [start * length for start in outer[4]]
            fused[0] = outer[0] * length, step, own, steps, begins
        else:
            fused.insert(0, outer)
    lengths, dst_steps, extents, src_steps, starts = map(list, zip(*fused, strict=True))
    if empties:
        extents[0] = list(extents[0])
        for at in empties:
            extents[0][at] = 0
    if stride_bytes != 1:
        src_steps = [[step * stride_bytes for step in column] for column in src_steps]
    loops = (
        Loop(count, (pitch, BUFFER)),
        *[Loop(n, (s, 0)) for n, s in zip(lengths, dst_steps, strict=True)],
    )
    conversion = None if dtype == dst.dtype else Conversion(dtype, dst.dtype)
    table = Table(extents, src_steps, starts * any(halves), fill)
    return Move(loops, (first * pitch, (1 + first) * BUFFER), len(fill), table, conversion)


# The destination's extent and stride, and the inputs' extents, strides and starts.
_Axis = tuple[int, int, Column, Column, Column]


def _continues(outer: _Axis, inner: _Axis) -> bool:
    (_, pitch, extents, pitches, _), (length, step, inner_extents, steps, _) = outer, inner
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
