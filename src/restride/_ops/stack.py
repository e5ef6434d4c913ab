"""Joins arrays of one shape along a new axis."""

from collections.abc import Sequence
from typing import SupportsIndex

from restride._ir.arguments import as_integer, resolve_axis
from restride._ir.move import Move
from restride._ir.view import Shape, View

from .operation import Operation, stacked_shape


class Stack(Operation):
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

    def follow_axis(self, axis: int, shape: Shape) -> int:
        return axis + (axis >= self.axis % (len(shape) + 1))
