"""Repeats an array along each axis."""

from restride._ir.arguments import Integers, as_integers
from restride._ir.move import Move
from restride._ir.view import Shape, View

from .operation import UnaryOperation


class Tile(UnaryOperation):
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

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        place = axis + max(len(self.reps) - len(shape), 0)
        return place if self._pairs(shape)[place][0] == 1 else None
