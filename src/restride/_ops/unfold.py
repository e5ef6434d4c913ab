"""Copies each position of a sliding window to a column."""

from math import prod

from restride._ir.arguments import Integers
from restride._ir.move import Move
from restride._ir.view import Shape, View

from .geometry import Geometry, Padding, patch_move, spatial_extents
from .operation import UnaryOperation


class Unfold(UnaryOperation):
    def __init__(
        self, kernel_size: Integers, stride: Integers, padding: Padding, dilation: Integers
    ) -> None:
        self.geometry = Geometry.parse(kernel_size, stride, padding, dilation)

    def infer(self, shape: Shape) -> Shape:
        slides = self.geometry.over(spatial_extents(shape))
        return (
            shape[0],
            shape[1] * prod(s.kernel for s in slides),
            prod(s.positions for s in slides),
        )

    def lower(self, src: View, dst: View) -> list[Move]:
        slides = self.geometry.over(src.shape[2:])
        dst = dst.split(2, tuple(slide.positions for slide in slides))
        dst = dst.split(1, (src.shape[1], *(slide.kernel for slide in slides)))
        return [patch_move(dst, src, slides, bytes(dst.dtype.itemsize))]

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return 0 if axis == 0 else None
