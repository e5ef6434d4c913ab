"""Lays the result of a convolution's matrix product out as an image."""

from typing import Any, SupportsIndex

from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.arguments import Integers, as_integer, as_integers, require_rank
from restride._support.errors import mismatch

from .namespace import Namespace
from .operation import Call, UnaryOperation
from .transpose import MatrixTranspose, last_two_swapped


class Col2Im(UnaryOperation):
    name = "col2im"

    def __init__(self, size: Integers, groups: SupportsIndex = 1) -> None:
        self.size = as_integers(size, "size", 0)
        self.groups = as_integer(groups, "groups", 1)
        if len(self.size) != 2:
            raise mismatch("size", self.size, "(height, width)")

    def infer(self, shape: Shape) -> Shape:
        height, width = self.size
        grouped = self.groups > 1
        require_rank(shape, 2 + grouped, "x")
        *batch, pixels, channels = shape
        if pixels != height * width:
            expected = f"{height * width} on axis -2, for size {self.size}"
            raise mismatch("the shape of x", shape, expected)
        if grouped and batch.pop() != self.groups:
            raise mismatch("the shape of x", shape, f"{self.groups} on axis -3, for groups")
        return (*batch, self.groups * channels, height, width)

    def lower(self, src: View, dst: View) -> list[Move]:
        if self.groups > 1:
            dst = dst.split(-3, (self.groups, src.shape[-1]))
        return [Move.between(dst, src.move_axis(-1, -2).split(-1, self.size))]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        shape = self.infer(tuple(x.shape))
        return xp.dense(xp.permute(x, last_two_swapped(x.ndim)), None, out, shape)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return call(MatrixTranspose, (), gradient.reshape((*shape[:-2], shape[-1], shape[-2])))

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        grouped = self.groups > 1
        if axis < len(shape) - 2 - grouped:
            return axis
        if axis == len(shape) - 2 and 1 in self.size:
            return axis + 1 - grouped + (self.size[0] == 1)
        return axis - 1 if axis == len(shape) - 1 and not grouped else None
