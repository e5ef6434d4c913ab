"""Permutes axes. A plain copy is the identity permutation."""

from restride._ir.arguments import Integers, as_integers, require_rank, resolve_axes
from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.errors import BadAxisError

from .operation import UnaryOperation


class Transpose(UnaryOperation):
    def __init__(self, axes: Integers | None = None) -> None:
        self.axes = None if axes is None else as_integers(axes, "axes")

    def permutation(self, shape: Shape) -> Shape:
        rank = len(shape)
        if self.axes is None:
            return tuple(reversed(range(rank)))
        if len(self.axes) != rank:
            raise BadAxisError(f"axes is {self.axes}, expected one for each axis of {shape}")
        return resolve_axes(self.axes, rank)

    def infer(self, shape: Shape) -> Shape:
        return tuple([shape[axis] for axis in self.permutation(shape)])

    def lower(self, src: View, dst: View) -> list[Move]:
        return [Move.between(dst, src.permute(self.permutation(src.shape)))]

    def follow_axis(self, axis: int, shape: Shape) -> int:
        return self.permutation(shape).index(axis)


class MatrixTranspose(Transpose):
    def permutation(self, shape: Shape) -> Shape:
        require_rank(shape, 2, "x")
        rank = len(shape)
        return (*range(rank - 2), rank - 1, rank - 2)


class Copy(Transpose):
    def permutation(self, shape: Shape) -> Shape:
        return tuple(range(len(shape)))


class FortranCopy(Copy):
    in_fortran_order = True
