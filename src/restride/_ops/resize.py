"""Resizes any axes, with the weights and the order of Pillow."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from restride._ir.conversion import Arithmetic, Conversion, is_complex, is_number
from restride._ir.filters import FILTERS, FRACTION_BITS, NEAREST, Filter, taps_of
from restride._ir.move import Move
from restride._ir.resample import (
    MAX_AXES,
    UINT8,
    Axis,
    Resample,
    resizing_order,
    stored,
    weight_name,
)
from restride._ir.view import DType, Shape, View
from restride._support.arguments import as_dtype, as_integer, resolve_axes, shown
from restride._support.errors import ValidationError, mismatch

from .namespace import DeclinedError, Namespace
from .operation import Call, UnaryOperation

_OTHER_NAMES = {"linear": "bilinear", "trilinear": "bilinear", "cubic": "bicubic"}
_FILTERS = {(own.name, own.widens): own for own in FILTERS}
_FILTERS |= {("nearest", True): NEAREST, ("nearest", False): NEAREST}
# An axis that keeps its size is the channels if it lies inside the others and is about this short.
_MAX_CHANNELS, _MAX_CHANNELS_OF_ONE_AXIS = 1024, 16


def as_filter(method: Any, antialias: Any) -> Filter:
    name = _OTHER_NAMES.get(method, method) if isinstance(method, str) else None
    if (name, True) not in _FILTERS:
        expected = "'nearest', 'box', 'bilinear', 'hamming', 'bicubic' or 'lanczos'"
        raise mismatch("method", shown(method), expected)
    if not isinstance(antialias, (bool, np.bool_)):
        raise mismatch("antialias", shown(antialias), "True or False")
    if (found := _FILTERS.get((str(name), bool(antialias)))) is None:
        raise mismatch(
            "antialias", False, f"True, as only bilinear and bicubic do without, not {name}"
        )
    return found


def require_summable(dtype: DType, filter_: Filter, name: str) -> None:
    if filter_ != NEAREST and (dtype.kind == "b" or not is_number(dtype)):
        raise mismatch(f"the dtype of {name}", dtype, "numbers, or method='nearest'")


def read_as(dtype: DType, filter_: Filter) -> tuple[DType, Conversion | None]:
    """The numbers that an element is made of, and the steps from their sums to an element."""
    if filter_ == NEAREST:
        size = dtype.itemsize
        return np.dtype(f"u{min(size & -size, 8)}"), None
    if is_complex(dtype):
        part = np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}")
        sums = np.dtype(f"c{2 * stored(part, filter_).itemsize}")
        return part, None if sums == dtype else Conversion(sums, dtype)
    sums = stored(dtype, filter_)
    steps = (Arithmetic("rint", sums),) * (dtype.kind in "iu")
    return dtype, None if sums == dtype else Conversion(sums, dtype, steps)


def coordinate(shape: Shape, axis: int | None) -> View:
    """An operand that is the index along one axis, or else 0."""
    return View(shape, tuple([int(at == axis) for at in range(len(shape))]), UINT8)


class Resize(UnaryOperation):
    name = "resize"
    line_rate = 6

    def __init__(self, shape: Any, method: str = "bilinear", antialias: bool = True) -> None:
        self.filter = as_filter(method, antialias)
        if hasattr(shape, "tolist") and getattr(shape, "ndim", 0) == 1:
            shape = shape.tolist()
        if isinstance(shape, Mapping):
            entries = [(as_integer(axis, "an axis of shape"), n) for axis, n in shape.items()]
        elif isinstance(shape, Sequence) and not isinstance(shape, (str, bytes)):
            entries = list(enumerate(shape))
        else:
            raise mismatch("shape", shown(shape), "an entry for each axis, or a dict from axes")
        self.rank = None if isinstance(shape, Mapping) else len(entries)
        self.axes = tuple([axis for axis, extent in entries if extent is not None])
        self.extents = tuple([as_integer(n, "shape", 0) for _, n in entries if n is not None])

    def numbers(self) -> Shape:
        return self.extents

    def with_numbers(self, numbers: Shape) -> "Resize":
        twin = copy(self)
        twin.extents = numbers
        return twin

    def without_numbers(self) -> Hashable:
        return Resize, self.filter, self.rank, self.axes

    def check_dtypes(self, src: DType, dst: DType) -> None:
        require_summable(src, self.filter, "x")

    def infer(self, shape: Shape) -> Shape:
        if self.rank not in (None, len(shape)):
            expected = f"{len(shape)}, one for each axis of {tuple(shape)}; None keeps an axis"
            raise mismatch("the length of shape", self.rank, expected)
        result = list(shape)
        axes = resolve_axes(self.axes, len(shape), "shape")
        for axis, extent in zip(axes, self.extents, strict=True):
            if extent != shape[axis] and not (extent and shape[axis]):
                raise ValidationError(
                    f"axis {axis} would go from {shape[axis]} to {extent} entries, "
                    "expected at least one on both sides"
                )
            result[axis] = extent
        if (count := len(resizing_order(shape, result))) > MAX_AXES:
            raise mismatch("the number of resized axes", count, f"at most {MAX_AXES}")
        return tuple(result)

    def lower(self, src: View, dst: View) -> list[Move]:
        changed = sorted(resizing_order(src.shape, dst.shape))
        if not changed:
            return [Move.between(dst, src)]
        dtype, conversion = read_as(src.dtype, self.filter)
        axes = _axes_of(src, changed, dtype.itemsize)
        image = [
            Axis(1, 0, 1) if at is None else Axis(src.shape[at], src.strides[at], dst.shape[at])
            for at in axes
        ]
        outer = tuple([0 if at in axes else stride for at, stride in enumerate(src.strides)])
        coordinates = [coordinate(dst.shape, axis) for axis in (None, *axes)]
        move = Move.between(dst, View(dst.shape, outer, src.dtype, src.origin), *coordinates)
        return [
            move._replace(read=Resample(self.filter, dtype, (tuple(image),)), conversion=conversion)
        ]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        shape = self.infer(tuple(x.shape))
        extents = {axis: shape[axis] for axis in resizing_order(x.shape, shape)}
        if (y := xp.resized(x, extents, self.filter.name, self.filter.widens)) is not None:
            return y
        y = resized(xp, x, shape, self.filter)
        return xp.dense(y, None, out) if y is x else xp.finished(y, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        own, described = gradient.dtype, as_dtype(gradient.dtype)
        sums = stored(
            np.dtype(f"f{described.itemsize // 2}") if is_complex(described) else described,
            FILTERS[0],
        )
        if not is_complex(described):
            gradient = xp.dense(gradient, xp.dtype(sums), None)
        for axis in resizing_order(shape, gradient.shape)[::-1]:
            now, size = tuple(gradient.shape), shape[axis]
            places, weights = taps_of(size, now[axis], self.filter, sums.name, range(now[axis]))
            before, after = now[:axis], now[axis + 1 :]
            spread = xp.parameter(
                weights.reshape(*weights.shape, *[1] * len(after)), gradient, sums
            )
            terms = gradient.reshape((*before, 1, now[axis], *after)) * spread
            total = xp.add_at((*before, size + 1, *after), places, axis, "clip", terms)
            gradient = total[(slice(None),) * axis + (slice(size),)]
        return gradient if gradient.dtype == own else xp.dense(gradient, own, None)

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return axis if self.infer(shape)[axis] == shape[axis] else None


def _axes_of(src: View, changed: list[int], number_size: int) -> list[int | None]:
    """The axes of a `Resample`: at least two, and then the channels. None has one entry."""
    others = [at for at, n in enumerate(src.shape) if at not in changed and n > 1]
    others.sort(key=lambda at: abs(src.strides[at]))
    channel = None
    if others and abs(src.strides[others[0]]) < abs(src.strides[changed[-1]]):
        most = _MAX_CHANNELS if len(changed) > 1 else _MAX_CHANNELS_OF_ONE_AXIS
        is_one_number = number_size == src.dtype.itemsize
        is_dense = src.strides[others[0]] == src.dtype.itemsize
        if src.shape[others[0]] * src.dtype.itemsize <= 4 * most and (is_one_number or is_dense):
            channel = others.pop(0)
    if len(changed) > 1:
        return [*changed, channel]
    if others and abs(src.strides[others[0]]) < abs(src.strides[changed[0]]):
        return [changed[0], others[0], channel]
    return [others[0] if others else None, changed[0], channel]


def resized(
    xp: Namespace, x: Any, shape: Shape, filter_: Filter, kept: Sequence[range] = ()
) -> Any:
    """In a library's own operations. It gives `x` itself if no axis changes or is cut.

    Only the indices in `kept`, which has a range for each of the first axes, are computed.
    """
    dtype, order = as_dtype(x.dtype), resizing_order(x.shape, shape)
    require_summable(dtype, filter_, "x")
    for axis, own in enumerate(kept):
        if axis not in order:
            x = x[(slice(None),) * axis + (slice(own.start, own.stop),)]
    if not order:
        return x
    if 0 in shape or (filter_ != NEAREST and is_complex(dtype)):
        raise DeclinedError
    sums = stored(dtype, filter_)
    y = x if sums == dtype else xp.dense(x, xp.dtype(sums), None)
    for axis in order:
        indices = kept[axis] if axis < len(kept) else range(shape[axis])
        y = _along(xp, y, axis, shape[axis], indices, filter_, sums)
    if sums == dtype:
        return y
    if dtype.kind in "iu":
        return xp.calculate(y, [Arithmetic("rint", sums)], [], x.dtype, None)
    return xp.dense(y, x.dtype, None)


def _along(
    xp: Namespace, x: Any, axis: int, extent: int, indices: range, filter_: Filter, sums: DType
) -> Any:
    size = int(x.shape[axis])
    if filter_ == NEAREST:
        places = taps_of(size, extent, filter_, "int32", indices).places[0]
        return xp.take(x, places, axis, "clip", None, None)
    places, weights = taps_of(size, extent, filter_, weight_name(sums), indices)
    work, total = weights.dtype, None
    if sums != UINT8:  # An unused term must add nothing, even beside an infinity.
        zeros = xp.full(x, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), 0, x.dtype)
        x = xp.concat([x, zeros], axis, None, None)
    spread = xp.parameter(weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1)), x, work)
    steps = [Arithmetic(operation, work, work) for operation in ("multiply", "add")]
    for at, own in enumerate(places):
        values = [spread[at]] if total is None else [spread[at], total]
        picked = xp.take(x, own, axis, "clip", None, None)
        total = xp.calculate(picked, steps[: len(values)], values, xp.dtype(work), None)
    assert total is not None
    if sums != UINT8:
        return total
    levels = (total + (1 << FRACTION_BITS - 1) >> FRACTION_BITS).clip(0, 255)
    return xp.dense(levels, x.dtype, None)
