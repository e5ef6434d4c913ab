"""Stacks arrays of different shapes, and pads each to one row of the batch."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from restride._ir.move import Move
from restride._ir.ragged import RaggedList, RaggedMove, ragged_move
from restride._ir.view import DType, Shape, View
from restride._support.arguments import Integers, as_integers
from restride._support.errors import mismatch

from .borders import padded
from .fill_value import FillValue
from .namespace import DeclinedError, Namespace
from .operation import Call, Operation, Outline, Takes


class PadStack(Operation):
    name = "pad_stack"
    input_name = "arrays"
    takes = Takes.LIST
    is_ragged = True

    def __init__(self, shape: Integers | None = None, fill: Any = 0) -> None:
        self.shape = None if shape is None else as_integers(shape, "shape", 0)
        self.fill = FillValue(fill, "fill")

    def row_shape(self, shapes: Sequence[Shape], largest: Callable[..., int] = max) -> Shape:
        """Checks the inputs' shapes, and gives that of one row of the batch."""
        try:
            needed = tuple(map(largest, zip(*shapes, strict=True)))
        except ValueError:
            rank = len(shapes[0])
            at = next(at for at, shape in enumerate(shapes) if len(shape) != rank)
            raise mismatch(
                f"the rank of input {at}", len(shapes[at]), f"{rank}, as input 0"
            ) from None
        if self.shape is None:
            return needed
        if len(self.shape) != len(needed):
            raise mismatch("shape", self.shape, f"one of rank {len(needed)}, as the inputs have")
        for axis, extent in enumerate(self.shape):
            if needed[axis] > extent:
                at = next(at for at, shape in enumerate(shapes) if shape[axis] > extent)
                expected = f"one that fits in shape {self.shape}"
                raise mismatch(f"the shape of input {at}", tuple(shapes[at]), expected)
        return self.shape

    def result_shape(self, sources: Sequence[View]) -> Shape:
        shapes = [shape for run in sources for shape in [run.shape[1:]] * run.shape[0]]
        return (len(shapes), *self.row_shape(shapes))

    def check_dtypes(self, src: DType, dst: DType) -> None:
        super().check_dtypes(src, dst)
        if not dst.hasobject:
            self.fill.as_bytes(dst)

    def on_positions(self, itemsize: int, position_of: Callable[[Any], int]) -> Operation:
        twin = copy(self)
        twin.fill = FillValue(position_of(self.fill.value), "")
        return twin

    def ragged_moves(self, sources: Sequence[RaggedList], dst: View) -> list[RaggedMove]:
        """What generated code runs for a `dst` that is not empty."""
        fill = self.fill.as_bytes(dst.dtype)
        return [ragged_move(src, dst, fill) for src in sources]

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        """The same work as boxes, which NumPy can run where `eager` declines."""
        fill, start, moves = self.fill.as_bytes(dst.dtype), 0, []
        for run in sources:
            part = dst.narrow(0, start, run.shape[0])
            for axis, extent in enumerate(run.shape[1:], 1):
                border = part.narrow(axis, extent, part.shape[axis] - extent)
                moves.append(Move.filling(border, fill))
                part = part.narrow(axis, 0, extent)
            moves.append(Move.between(part, run))
            start += run.shape[0]
        return moves

    def outline(self, sources: Sequence[View], dst: View) -> Outline:
        largest = max(sources, key=lambda run: run.member().nbytes)
        return Outline(self.moves([largest], dst)[-1], len(sources))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        shapes = [item.shape for item in x]
        row = self.row_shape(shapes, xp.largest)
        if (y := xp.pad_stack(x, shapes, row, self.fill, dtype, out)) is not None:
            return y
        if dtype is not None:  # The fill is a value of the result's dtype.
            x = [item if item.dtype == dtype else xp.dense(item, dtype, None) for item in x]
        elif any(item.dtype != x[0].dtype for item in x):
            raise DeclinedError
        rows = [
            padded(xp, item, [(0, n - own) for n, own in zip(row, shape, strict=True)], self.fill)
            for item, shape in zip(x, shapes, strict=True)
        ]
        return xp.stack(rows, 0, None, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: list[Shape]) -> Any:
        rows = xp.unbind(gradient)
        return [row[(*map(slice, own), ...)] for row, own in zip(rows, shape, strict=True)]
