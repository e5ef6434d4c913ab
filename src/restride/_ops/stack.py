"""Joins arrays of one shape along a new axis."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.arguments import as_integer, resolve_axis

from .namespace import Namespace
from .operation import Call, Operation, Takes, stacked_shape


class Stack(Operation):
    name = "stack"
    input_name = "arrays"
    takes = Takes.LIST

    def __init__(self, axis: SupportsIndex = 0) -> None:
        self.axis = as_integer(axis, "axis")

    def result_shape(self, sources: Sequence[View]) -> Shape:
        count, *shape = stacked_shape(sources)
        shape.insert(resolve_axis(self.axis, len(shape) + 1), count)
        return tuple(shape)

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        layers, start, moves = dst.move_axis(self.axis, 0), 0, []
        for run in sources:
            moves.append(Move.between(layers.narrow(0, start, run.shape[0]), run))
            start += run.shape[0]
        return moves

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        return xp.stack(x, self.axis, dtype, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: list[Shape]) -> Any:
        axis, rank = self.axis % gradient.ndim, gradient.ndim
        return xp.unbind(xp.permute(gradient, (axis, *range(axis), *range(axis + 1, rank))))

    def follow_axis(self, axis: int, shape: Shape) -> int:
        return axis + (axis >= self.axis % (len(shape) + 1))
