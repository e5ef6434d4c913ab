"""Reverses axes."""

from functools import lru_cache
from typing import Any

from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.arguments import Integers, as_axes, resolve_axes

from .namespace import Namespace
from .operation import Call, UnaryOperation


@lru_cache(maxsize=256)
def _resolved(axes: Shape | None, rank: int) -> Shape:
    return tuple(range(rank)) if axes is None else resolve_axes(axes, rank, "axis")


class Flip(UnaryOperation):
    name = "flip"

    def __init__(self, axis: Integers | None = None) -> None:
        self.axes = None if axis is None else as_axes(axis, "axis")

    def infer(self, shape: Shape) -> Shape:
        _resolved(self.axes, len(shape))
        return shape

    def lower(self, src: View, dst: View) -> list[Move]:
        return [Move.between(dst, src.flip(_resolved(self.axes, len(src.shape))))]

    def viewed(self, xp: Namespace, x: Any) -> Any:
        return xp.reverse(x, _resolved(self.axes, x.ndim))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        return xp.flipped(x, _resolved(self.axes, x.ndim), out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return call(Flip, (self.axes,), gradient)

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return None if axis in _resolved(self.axes, len(shape)) and shape[axis] > 1 else axis
