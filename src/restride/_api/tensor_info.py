"""The public descriptions of a tensor and of its quantization."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import isfinite, prod
from typing import Any, Self

import numpy as np

from restride._arrays.describe import describe
from restride._arrays.libraries import library_of
from restride._ir.view import DType, Shape, View, dense_strides
from restride._support.arguments import (
    MAX_BYTES,
    Integers,
    as_dtype,
    as_integer,
    as_integers,
    require_allocatable,
    resolve_axis,
    shown,
)
from restride._support.errors import Naming, mismatch
from restride._support.narrow_types import NARROW_TYPES, numpy_dtype


@dataclass(frozen=True)
class Quantization:
    """How stored integers stand for real numbers: `(stored - zero_point) * scale`.

    With `axis`, `scale` has one entry per channel, and `zero_point` has that many or is one number.

    >>> rs.Quantization([0.5, 0.25], axis=0)
    Quantization(scale=(0.5, 0.25), zero_point=(0, 0), axis=0)
    """

    scale: Any
    zero_point: Any = 0
    axis: int | None = None

    def __post_init__(self) -> None:
        with Naming("Quantization"):
            scales = _as_scales(self.scale)
            zero_points = as_integers(self.zero_point, "zero_point")
            if len(zero_points) == 1:
                zero_points *= len(scales)
            if len(zero_points) != len(scales):
                raise mismatch("the length of zero_point", len(zero_points), len(scales))
            if self.axis is not None:
                axis = as_integer(self.axis, "axis")
                vars(self).update(scale=scales, zero_point=zero_points, axis=axis)
            elif len(scales) == 1:
                vars(self).update(scale=scales[0], zero_point=zero_points[0])
            else:
                raise mismatch("scale", shown(scales), "one number, as no axis is given")


def _as_scales(value: Any) -> tuple[float, ...]:
    try:
        scales = np.asarray(value)
        numbers = tuple(map(float, np.ravel(scales.real)))
        valid = scales.ndim <= 1 and scales.dtype.kind not in "SUOc" and all(map(isfinite, numbers))
    except (TypeError, ValueError, OverflowError):
        valid = False
    if not valid:
        raise mismatch("scale", shown(value), "a finite number or a sequence of them")
    return numbers


@dataclass(frozen=True, init=False)
class TensorInfo:
    """A tensor's shape, dtype and place in memory, without the memory.

    It is dense and in C order unless `strides` (bytes) or `padding` (`(before, after)` elements
    per axis) says otherwise. `nbytes` is the size of the allocation that holds it, and `offset`
    is where its first element lies in that allocation.

    >>> info = rs.TensorInfo((2, 3), "float32", padding=[(0, 0), (1, 4)])
    >>> info.strides, info.offset, info.nbytes
    ((32, 4), 4, 64)
    """

    shape: Shape
    _dtype: DType
    strides: Shape
    padding: tuple[tuple[int, int], ...]
    quantization: Quantization | None
    offset: int
    nbytes: int

    def __init__(
        self,
        shape: Integers,
        dtype: Any,
        *,
        strides: Integers | None = None,
        padding: Iterable[Iterable[int]] | None = None,
        quantization: Quantization | None = None,
    ) -> None:
        with Naming("TensorInfo"):
            extents, element = as_integers(shape, "shape", 0), _as_element(dtype)
            margins = _as_padding(padding, len(extents))
            padded = tuple(n + sum(margin) for n, margin in zip(extents, margins, strict=True))
            require_allocatable(padded, element, "the tensor")
            if strides is None:
                steps = dense_strides(padded, element.itemsize)
                offset = sum(m[0] * step for m, step in zip(margins, steps, strict=True))
                nbytes = prod(padded) * element.itemsize
                offset = min(offset, nbytes)  # An empty tensor has no first element.
            elif padding is None:
                steps = _as_strides(strides, extents, element)
                offset, nbytes = View(extents, steps, element).room()
            else:
                raise mismatch("padding", shown(padding), "None, as strides are given")
            vars(self).update(
                shape=extents,
                _dtype=element,
                strides=steps,
                padding=margins,
                quantization=_checked_quantization(quantization, extents),
                offset=offset,
                nbytes=nbytes,
            )

    @property
    def dtype(self) -> DType:
        """The NumPy dtype. For bfloat16, a float8 or a smaller type, this imports ml_dtypes."""
        return numpy_dtype(self._dtype)

    def __repr__(self) -> str:
        items = [f"{name.lstrip('_')}={value!r}" for name, value in vars(self).items()]
        return f"{type(self).__name__}({', '.join(items)})"

    @classmethod
    def of(cls, array: Any, *, quantization: Quantization | None = None) -> Self:
        """Describes an array of any supported library."""
        with Naming("TensorInfo.of"):
            plain = library_of(array).detached(array)
            shape, strides, dtype, _ = describe(plain, "array").views[0]
        if View(shape, strides, dtype).has_strides(dense_strides(shape, dtype.itemsize)):
            return cls(shape, dtype, quantization=quantization)
        return cls(shape, dtype, strides=strides, quantization=quantization)


def view_of(info: TensorInfo) -> View:
    return View(info.shape, info.strides, info._dtype)


def _as_element(dtype: Any) -> DType:
    """A narrow type has one form here, so that equal infos have equal hashes."""
    element = as_dtype(dtype)
    is_narrow = element.type.__name__ in NARROW_TYPES and element.isnative
    return as_dtype(element.name) if is_narrow else element


def _as_padding(padding: Any, rank: int) -> tuple[tuple[int, int], ...]:
    if padding is None:
        return ((0, 0),) * rank
    listed = isinstance(padding, Iterable)
    pairs = [as_integers(pair, "padding", 0) for pair in padding] if listed else None
    if pairs is None or len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise mismatch("padding", shown(padding), f"{rank} pairs (before, after)")
    return tuple((before, after) for before, after in pairs)


def _as_strides(strides: Integers, shape: Shape, dtype: DType) -> Shape:
    steps = as_integers(strides, "strides")
    if len(steps) != len(shape):
        raise mismatch("strides", steps, f"one for each axis of {shape}")
    if max([View(shape, steps, dtype).room()[1], *map(abs, steps)]) > MAX_BYTES:
        raise mismatch("strides", steps, "ones whose span in bytes does not overflow")
    return steps


def _checked_quantization(quantization: object, shape: Shape) -> Quantization | None:
    if quantization is None:
        return None
    if not isinstance(quantization, Quantization):
        raise mismatch("quantization", shown(quantization), "a Quantization or None")
    if quantization.axis is None:
        return quantization
    axis = resolve_axis(quantization.axis, len(shape), "quantization")
    if len(quantization.scale) != shape[axis]:
        expected = f"{shape[axis]}, the extent of axis {axis}"
        raise mismatch("the length of the quantization's scale", len(quantization.scale), expected)
    return replace(quantization, axis=axis)
