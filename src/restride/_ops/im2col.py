"""Copies each position of a sliding patch to a row, for a convolution's product."""

from collections.abc import Callable
from copy import copy
from math import prod
from typing import Any

from restride._ir.move import Move
from restride._ir.view import DType, Shape, View
from restride._support.arguments import Integers, shown
from restride._support.errors import mismatch

from .fill_value import FillValue
from .fold import Fold
from .geometry import Geometry, Padding, patch_move, patches, spatial_extents
from .namespace import Namespace
from .operation import Call, Operation, UnaryOperation


def is_channels_last(layout: object) -> bool:
    if not isinstance(layout, str) or layout not in ("NCHW", "NHWC"):
        raise mismatch("layout", shown(layout), "'NCHW' or 'NHWC'")
    return layout == "NHWC"


class Im2Col(UnaryOperation):
    name = "im2col"

    def __init__(
        self,
        kernel_size: Integers,
        stride: Integers,
        padding: Padding,
        dilation: Integers,
        layout: str,
        fill: Any,
    ) -> None:
        self.geometry = Geometry.parse(kernel_size, stride, padding, dilation)
        self.channels_last = is_channels_last(layout)
        self.fill = FillValue(fill, "fill")

    def check_dtypes(self, src: DType, dst: DType) -> None:
        if not dst.hasobject:
            self.fill.as_bytes(dst)

    def on_positions(self, itemsize: int, position_of: Callable[[Any], int]) -> Operation:
        twin = copy(self)
        twin.fill = FillValue(position_of(self.fill.value), "fill")
        return twin

    def infer(self, shape: Shape) -> Shape:
        slides = self.geometry.over(spatial_extents(shape, self.channels_last))
        channels = shape[-1 if self.channels_last else 1]
        return (
            shape[0],
            prod(s.positions for s in slides),
            channels * prod(s.kernel for s in slides),
        )

    def lower(self, src: View, dst: View) -> list[Move]:
        image = src.move_axis(-1, 1) if self.channels_last else src
        slides = self.geometry.over(image.shape[2:])
        kernel, channels = tuple(slide.kernel for slide in slides), image.shape[1]
        dst = dst.move_axis(2, 1).split(2, tuple(slide.positions for slide in slides))
        if self.channels_last:
            dst = dst.split(1, (*kernel, channels)).move_axis(1 + len(kernel), 1)
        else:
            dst = dst.split(1, (channels, *kernel))
        return [patch_move(dst, image, slides, self.fill.as_bytes(dst.dtype))]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        shape, rank = self.infer(tuple(x.shape)), x.ndim
        image = xp.permute(x, (0, rank - 1, *range(1, rank - 1))) if self.channels_last else x
        slides = self.geometry.over(tuple(image.shape[2:]))
        positions, kernel = range(2, rank), range(rank, 2 * rank - 2)
        axes = (0, *positions, *kernel, 1) if self.channels_last else (0, *positions, 1, *kernel)
        return xp.dense(xp.permute(patches(xp, image, slides, self.fill), axes), None, out, shape)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        batch, positions, depth = gradient.shape
        spatial = spatial_extents(shape, self.channels_last)
        arguments = (spatial, *self.geometry.arguments())
        if not self.channels_last:
            return call(Fold, arguments, xp.permute(gradient, (0, 2, 1)))
        offsets = prod(slide.kernel for slide in self.geometry.over(spatial))
        columns = xp.permute(gradient.reshape((batch, positions, offsets, shape[-1])), (0, 3, 2, 1))
        image = call(Fold, arguments, columns.reshape((batch, depth, positions)))
        return xp.permute(image, (0, *range(2, len(shape)), 1))

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return 0 if axis == 0 else None
