"""Resizes images of any sizes, places each on one row of a batch, and normalizes that."""

from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from restride._ir.conversion import Conversion, require_real
from restride._ir.evaluate import converted
from restride._ir.move import Move
from restride._ir.ragged import RaggedList, as_ragged
from restride._ir.resample import Axis, Resample, stored
from restride._ir.view import BUFFER, DType, Shape, View
from restride._support.arguments import as_dtype
from restride._support.errors import ValidationError, mismatch
from restride._support.narrow_types import raw_dtype

from .fill_value import FillValue
from .namespace import DeclinedError, Namespace
from .operation import Call, Takes
from .resize import as_filter, coordinate, read_as, require_summable, resized
from .scaling import Normalize


class Place(NamedTuple):
    """A resized image's size, and where it lies on the output before that is mirrored."""

    height: int
    width: int
    top: int
    left: int
    is_mirrored: int


class Prepare(Normalize):
    """Its inputs have three axes. `places` has the fields of each one's `Place`, end to end."""

    name = "prepare"
    input_name = "images"
    takes = Takes.LIST
    is_ragged = True
    line_rate = 6

    def __init__(
        self,
        size: Shape,
        method: str,
        antialias: bool,
        fill: Sequence[Any],
        bgr: bool,
        channels_first: bool,
        places: Shape,
    ) -> None:
        super().__init__(None, (0, 3, 1, 2) if channels_first else None, 1 if channels_first else 3)
        self.size, self.filter, self.bgr = tuple(size), as_filter(method, antialias), bgr
        self.fill, self.places = tuple([FillValue(value, "fill") for value in fill]), tuple(places)

    def bind(self, values: Sequence[Any]) -> Self:
        """Without values, there is no arithmetic."""
        return super().bind(values) if values else self

    def numbers(self) -> Shape:
        return self.places

    def with_numbers(self, numbers: Shape) -> Self:
        twin = copy(self)
        twin.places = numbers
        return twin

    def without_numbers(self) -> Hashable:
        return Prepare, self.size, self.filter, self.bgr, self.fill, self.axis

    def weigh(self, nbytes: int, x: Any, parameters: Sequence[Any]) -> int:
        """Small images may well be enlarged."""
        return nbytes + len(x) * self.size[0] * self.size[1] * int(x[0].shape[2])

    def _axis_advice(self, length: int, result: Shape) -> str:
        return ""  # `prepare` has no `axis`.

    def _each_place(self) -> Iterator[tuple[int, ...]]:
        return zip(*[iter(self.places)] * len(Place._fields), strict=True)

    def check_dtypes(self, src: DType, dst: DType) -> None:
        require_real(src, "the dtype of images")
        require_summable(src, self.filter, "images")
        super().check_dtypes(src, dst)
        for value in self.fill:
            value.as_bytes(src)

    def result_shape(self, sources: Sequence[View]) -> Shape:
        first, *others = as_ragged(sources)
        if others:
            name = f"the dtype of image {others[0].first}"
            raise mismatch(name, others[0].dtype, f"{first.dtype}, as image 0")
        return self.infer((len(first.shapes), *self.size, first.shapes[0][2]))

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        return self.ragged_moves(as_ragged(sources), dst)

    def ragged_moves(self, sources: Sequence[RaggedList], dst: View) -> list[Move]:
        ((shapes, strides, unit, element, _),) = sources
        dtype, conversion = read_as(element, self.filter)
        last, channels, images = self.size[1] - 1, shapes[0][2], []
        order = (channels - 1, -1) if self.bgr else (0, 1)
        for (rows, columns, _), steps, place in zip(
            shapes, strides, self._each_place(), strict=True
        ):
            height, width, top, left, is_mirrored = place
            way = (last - left, -1) if is_mirrored else (-left, 1)
            images.append(
                (
                    Axis(rows, steps[0] * unit, height, -top),
                    Axis(columns, steps[1] * unit, width, *way),
                    Axis(channels, steps[2] * unit, channels, *order),
                )
            )
        values = [value.as_bytes(element) for value in self.fill] * (channels // len(self.fill))
        fill = np.frombuffer(b"".join(values[:: order[1]]), raw_dtype(element))
        fill = fill if conversion is None else converted(fill, stored(dtype, self.filter))
        arithmetic, parameters, _ = self._lowered(dst.dtype, dst.shape)
        later = Conversion(element, dst.dtype, tuple(arithmetic))
        if later.steps or element != dst.dtype:
            conversion = conversion.then(later) if conversion else later
        axes = self.permutation(dst.shape)
        places = [coordinate(dst.shape, axes.index(axis)) for axis in range(4)]
        source = View(dst.shape, (BUFFER, 0, 0, 0), dst.dtype, BUFFER)
        move = Move.between(
            dst, source, *[p._replace(shape=dst.shape) for p in parameters], *places
        )
        read = Resample(self.filter, dtype, images, fill.tobytes())
        return [move._replace(read=read, conversion=conversion)]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if any(own.dtype != x[0].dtype or getattr(own, "requires_grad", False) for own in x):
            raise DeclinedError
        for value in self.fill:
            value.as_bytes(as_dtype(x[0].dtype))
        places = map(Place._make, self._each_place())
        rows = [self._placed(xp, *pair) for pair in zip(x, places, strict=True)]
        batch = xp.stack(rows, 0, None, None)
        batch = self._rearranged_array(xp, xp.reverse(batch, (3,)) if self.bgr else batch)
        return self._calculate(xp, batch, dtype, out) if self.steps else xp.dense(batch, dtype, out)

    def _placed(self, xp: Namespace, image: Any, place: Place) -> Any:
        height, width, top, left, is_mirrored = place
        inside, kept = [], []
        for start, extent, whole in zip((top, left), (height, width), self.size, strict=True):
            low, high = min(max(start, 0), whole), min(max(start + extent, 0), whole)
            inside.append(slice(low, high))
            kept.append(range(low - start, high - start))
        shape = height, width, image.shape[2]
        y = part = resized(xp, image, shape, self.filter, kept) if all(kept) else None
        if tuple(map(len, kept)) != self.size:
            y = xp.empty(image, (*self.size, image.shape[2]), None)
            for at, value in enumerate(self.fill):
                channels = at if len(self.fill) > 1 else slice(None)
                y = xp.assign(y, (..., channels), xp.constant(value, image))
            y = y if part is None else xp.assign(y, tuple(inside), part)
        return xp.reverse(y, (1,)) if is_mirrored else y

    def check_gradient(self) -> None:
        raise ValidationError("images need a gradient, which only `resize` and `normalize` have")

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return self.check_gradient()
