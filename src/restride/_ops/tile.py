"""Repeats an array along each axis."""

from typing import Any

from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.arguments import Integers, as_integers

from .namespace import Namespace
from .operation import Call, UnaryOperation


class Tile(UnaryOperation):
    name = "tile"

    def __init__(self, reps: Integers) -> None:
        self.reps = as_integers(reps, "reps", 0)

    def _pairs(self, shape: Shape) -> list[tuple[int, int]]:
        """The repeats and the extent of each axis of the result."""
        missing = len(self.reps) - len(shape)
        return list(zip((1,) * -missing + self.reps, (1,) * missing + shape, strict=True))

    def infer(self, shape: Shape) -> Shape:
        return tuple(repeats * extent for repeats, extent in self._pairs(shape))

    def lower(self, src: View, dst: View) -> list[Move]:
        dst = dst.refine(tuple(n for pair in self._pairs(src.shape) for n in pair))
        own = (0,) * (len(self.reps) - len(src.shape)) + src.strides
        strides = tuple(n for stride in own for n in (0, stride))
        return [Move.between(dst, View(dst.shape, strides, src.dtype, src.origin))]

    def _shapes(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        """The input with a unit axis for each repeat, the same when repeated, and the result."""
        single: list[int] = []
        repeated: list[int] = []
        result = []
        for repeats, extent in self._pairs(shape):
            single += (extent,) if repeats == 1 else (1, extent)
            repeated += (extent,) if repeats == 1 else (repeats, extent)
            result.append(repeats * extent)
        return tuple(single), tuple(repeated), tuple(result)

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        single, repeated, result = self._shapes(tuple(x.shape))
        return xp.dense(xp.broadcast(x.reshape(single), repeated), None, out, result)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        single, repeated, _ = self._shapes(shape)
        axes = tuple(axis for axis, extent in enumerate(single) if extent != repeated[axis])
        return (gradient.reshape(repeated).sum(axes) if axes else gradient).reshape(shape)

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        place = axis + max(len(self.reps) - len(shape), 0)
        return place if self._pairs(shape)[place][0] == 1 else None
