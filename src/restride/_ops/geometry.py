"""The geometry of the sliding patch that unfold, fold and im2col share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from restride._ir.move import Bounded, Move
from restride._ir.view import Shape, View
from restride._support.arguments import MAX_BYTES, Integers, as_integers, shown
from restride._support.errors import mismatch

from .borders import padded
from .fill_value import FillValue
from .namespace import DeclinedError, Namespace, Widths

Padding = Integers | Sequence[Integers]
_FAIR_PADDING = 128


class Slide(NamedTuple):
    """A patch's way along one spatial axis of `extent` elements."""

    extent: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def positions(self) -> int:
        return (self.before + self.extent + self.after - self.span) // self.stride + 1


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

    def arguments(self) -> tuple[Any, ...]:
        """As `parse` takes them."""
        return self.kernel_size, self.stride, self.padding, self.dilation

    def over(self, spatial: Shape) -> list[Slide]:
        rank = len(spatial)
        for name, values in zip(self._fields, self, strict=True):
            if len(values) not in (1, rank):
                raise mismatch(name, values, f"one entry, or one for each of {rank} spatial axes")
        fields: list[Any] = [values * (rank // len(values)) for values in self]
        slides = [
            Slide(extent, kernel, stride, dilation, pair[0], pair[-1])
            for extent, kernel, stride, dilation, pair in zip(spatial, *fields, strict=True)
        ]
        extents = tuple(slide.before + slide.extent + slide.after for slide in slides)
        if max(slide.before + slide.after for slide in slides) > MAX_BYTES // 4:
            raise mismatch("padding", self.padding, "a padded size that does not overflow")
        if any(slide.positions < 1 for slide in slides):
            given = f"{self.kernel_size} with dilation {self.dilation}"
            raise mismatch("kernel_size", given, f"one that fits the padded input, {extents}")
        return slides


def fixed_rank(*arguments: Any) -> int | None:
    """The number of spatial axes, if one of a call's arguments is a sequence and so says it."""
    lengths = [
        len(a) for a in arguments if isinstance(a, (tuple, list)) or getattr(a, "ndim", False)
    ]
    return max(lengths, default=None)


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

    def along_patches(strides: Shape, origin: int) -> View:
        along = list(zip(slides, strides[2:], strict=True))
        by_kernel = [slide.dilation * stride for slide, stride in along]
        by_position = [slide.stride * stride for slide, stride in along]
        origin -= sum(slide.before * stride for slide, stride in along)
        return View(dst.shape, (*strides[:2], *by_kernel, *by_position), image.dtype, origin)

    rank = len(image.shape)
    coordinates = [along_patches(unit_vector(axis, rank), 0) for axis in range(2, rank)]
    move = Move.between(dst, along_patches(image.strides, image.origin), *coordinates)
    return move._replace(read=Bounded(image.shape[2:], fill))


def padding_of(slides: Sequence[Slide]) -> Widths:
    """The widths for an `(N, C, *spatial)` image that a library pads in memory."""
    # With long strides, a padded image could be far larger than the input and the result.
    if any(s.before + s.after > 2 * s.kernel + _FAIR_PADDING for s in slides):
        raise DeclinedError
    return [(0, 0), (0, 0), *[(slide.before, slide.after) for slide in slides]]


def patches(xp: Namespace, image: Any, slides: Sequence[Slide], fill: FillValue) -> Any:
    """An `(N, C, *spatial)` image as `(N, C, *positions, *kernel)`, in a library's operations."""
    xp.constant(fill, image)  # A fill that does not fit is an error even where nothing is padded.
    if any(slide.before or slide.after for slide in slides):
        image = padded(xp, image, padding_of(slides), fill)
    for axis, slide in enumerate(slides, 2):
        image = xp.slide(image, axis, slide.span, slide.stride)
        if slide.dilation > 1:
            image = image[..., :: slide.dilation]
    return image


def unit_vector(axis: int, rank: int) -> Shape:
    return tuple(int(other == axis) for other in range(rank))
