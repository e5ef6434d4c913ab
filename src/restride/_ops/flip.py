"""Reverses axes."""

from restride._ir.arguments import Integers, as_integers, resolve_axes
from restride._ir.move import Move
from restride._ir.view import Shape, View

from .operation import UnaryOperation


class Flip(UnaryOperation):
    def __init__(self, axis: Integers | None = None) -> None:
        self.axes = None if axis is None else as_integers(axis, "axis")

    def _axes(self, rank: int) -> Shape:
        return tuple(range(rank)) if self.axes is None else resolve_axes(self.axes, rank, "axis")

    def infer(self, shape: Shape) -> Shape:
        self._axes(len(shape))
        return shape

    def lower(self, src: View, dst: View) -> list[Move]:
        return [Move.between(dst, src.flip(self._axes(len(src.shape))))]

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return None if axis in self._axes(len(shape)) and shape[axis] > 1 else axis
