"""The sliding window that unfold, fold and im2col share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from restride._ir.arguments import MAX_BYTES, Integers, as_integers, shown
from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.errors import mismatch

Padding = Integers | Sequence[Integers]


class Slide(NamedTuple):
    """A window's way along one spatial axis of `extent` elements."""

    extent: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def positions(self) -> int:
        span = (self.kernel - 1) * self.dilation + 1
        return (self.before + self.extent + self.after - span) // self.stride + 1


class Geometry(NamedTuple):
    """Each field has one entry for each spatial axis, or one for all."""

    kernel_size: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[Shape, ...]

    @staticmethod
    def parse(
        kernel_size: Integers, stride: Integers, padding: Any, dilation: Integers
    ) -> "Geometry":
        listed = isinstance(padding, (tuple, list)) or getattr(padding, "ndim", False)
        pairs = tuple(
            as_integers(entry, "padding", 0) for entry in (padding if listed else [padding])
        )
        if any(len(pair) not in (1, 2) for pair in pairs):
            raise mismatch("padding", shown(padding), "a number or (before, after) for each axis")
        return Geometry(
            as_integers(kernel_size, "kernel_size", 1),
            as_integers(stride, "stride", 1),
            as_integers(dilation, "dilation", 1),
            pairs,
        )

    def over(self, spatial: Shape) -> list[Slide]:
        rank = len(spatial)
        for name, values in zip(self._fields, self, strict=True):
            if len(values) not in (1, rank):
                raise mismatch(name, values, f"one entry, or one for each of {rank} spatial axes")
        columns: list[Any] = [values * (rank // len(values)) for values in self]
        slides = [
            Slide(extent, kernel, stride, dilation, pair[0], pair[-1])
            for extent, kernel, stride, dilation, pair in zip(spatial, *columns, strict=True)
        ]
        padded = tuple(slide.before + slide.extent + slide.after for slide in slides)
        if max(padded) > MAX_BYTES // 4:
            raise mismatch("padding", self.padding, "a padded size that does not overflow")
        if any(slide.positions < 1 for slide in slides):
            given = f"{self.kernel_size} with dilation {self.dilation}"
            raise mismatch("kernel_size", given, f"one that fits the padded input, {padded}")
        return slides


def spatial_extents(shape: Shape, channels_last: bool = False) -> Shape:
    if not 3 <= len(shape) <= 5:
        raise mismatch(
            "the shape of x", shape, "a batch axis, a channel axis and 1 to 3 spatial axes"
        )
    return shape[1:-1] if channels_last else shape[2:]


def patch_move(dst: View, image: View, slides: Sequence[Slide], fill: bytes) -> Move:
    """Fills `dst`, which is `(N, C, *kernel, *positions)`, from an `(N, C, *spatial)` image."""
    if 0 in image.shape:
        return Move.filling(dst, fill)

    def patches(strides: Shape, origin: int) -> View:
        along = list(zip(slides, strides[2:], strict=True))
        by_kernel = [slide.dilation * stride for slide, stride in along]
        by_position = [slide.stride * stride for slide, stride in along]
        origin -= sum(slide.before * stride for slide, stride in along)
        return View(dst.shape, (*strides[:2], *by_kernel, *by_position), image.dtype, origin)

    rank = len(image.shape)
    coordinates = [patches(unit_vector(axis, rank), 0) for axis in range(2, rank)]
    move = Move.between(dst, patches(image.strides, image.origin), *coordinates)
    return move._replace(limits=image.shape[2:], fill=fill)


def unit_vector(axis: int, rank: int) -> Shape:
    return tuple(int(other == axis) for other in range(rank))
