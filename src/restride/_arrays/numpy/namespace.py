"""NumPy's own operations, held to restride's rules.

Left alone, NumPy keeps Fortran order when it joins, promotes mixed dtypes, drops a foreign byte
order, and wraps where restride saturates. Records arrive as raw bytes, from `records.py`. Small
calls come here, so each function spends as little as it can before NumPy's own call.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from restride._ir.calibration import calibrated, extremes
from restride._ir.conversion import (
    FLOAT32,
    Calibration,
    Cast,
    is_complex,
    is_number,
    require_castable,
)
from restride._ir.evaluate import calculate_into, convert_into, is_plain_cast
from restride._ir.view import DType, NDArray, Shape
from restride._ops.fill_value import FillValue
from restride._ops.namespace import DeclinedError, Index, Steps
from restride._support.arguments import as_numpy_dtype
from restride._support.narrow_types import numpy_dtype
from restride._support.quiet import quietly

from . import ragged
from .chunks import chunks
from .indexing import IndexingNamespace
from .memory import ALIGNED_OUTPUT, new_array

_CHUNK = 1 << 17  # Elements that a conversion takes through its temporaries at a time.
# From this size, the arrays of a list are calculated one by one, in the cache and with no stack.
_MIN_ELEMENTS_APART = 1 << 16
_FORWARD, _BACKWARD = slice(None), slice(None, None, -1)


class NumPyNamespace(IndexingNamespace):
    pad_stack = ragged.pad_stack

    def accept_out(self, out: Any, x: Any) -> None:
        if type(out) is not ndarray or not (out.flags.c_contiguous and out.flags.writeable):
            raise DeclinedError
        is_owner = out.flags.owndata  # Two owners cannot overlap, which is quicker to ask.
        for item in x if type(x) in (list, tuple) else (x,):
            if type(item) is not ndarray:
                raise DeclinedError
            is_apart = is_owner and item.flags.owndata and item is not out
            if not is_apart and np.may_share_memory(item, out):
                raise DeclinedError

    def permute(self, x: NDArray, axes: Shape) -> NDArray:
        return x.transpose(axes)

    def reverse(self, x: NDArray, axes: Shape) -> Any:
        return x[_reversing(axes)]

    def broadcast(self, x: NDArray, shape: Shape) -> NDArray:
        if not x.flags.c_contiguous or x.dtype.hasobject or not x.size:
            return np.broadcast_to(x, shape)
        # The same view, four times sooner.
        strides = [0 if n == 1 else step for n, step in zip(x.shape, x.strides, strict=True)]
        return ndarray(shape, x.dtype, x, 0, strides)

    def slide(self, x: NDArray, axis: int, size: int, step: int) -> Any:
        # The view below would not keep every dtype. float8_e5m2 has the kind of NumPy's own floats.
        if not issubclass(x.dtype.type, (np.number, np.bool_, np.void)) or x.dtype.kind == "m":
            raise DeclinedError
        view = np.lib.stride_tricks.sliding_window_view(x, size, axis)
        return view[(_FORWARD,) * axis + (slice(None, None, step),)]

    def dense(self, x: NDArray, dtype: Any, out: Any, shape: Shape | None = None) -> NDArray:
        if dtype is None:
            if out is None and shape is None and x.nbytes < ALIGNED_OUTPUT:
                return x.copy()
            y = _result(x.shape if shape is None else shape, x.dtype, out)
            (y if shape is None else y.reshape(x.shape))[...] = x
            return y
        is_plain = _check_cast(x.dtype, dtype)
        if is_plain and out is None and shape is None and x.size * dtype.itemsize < ALIGNED_OUTPUT:
            return quietly(x.astype, dtype, "C")
        y = _result(x.shape if shape is None else shape, dtype, out)
        into = y.reshape(x.shape)
        for chunk in [...] if is_plain or x.size <= _CHUNK else chunks(x.shape, _CHUNK):
            quietly(convert_into, into[chunk], x[chunk])
        return y

    def dense_parts(
        self, x: NDArray, axis: int, starts: Sequence[int], sizes: Sequence[int], dtype: Any
    ) -> Any:
        if dtype is not None or x.nbytes * max(sizes) >= ALIGNED_OUTPUT * x.shape[axis]:
            return super().dense_parts(x, axis, starts, sizes, dtype)
        before = (_FORWARD,) * axis
        bounds = zip(starts, sizes, strict=True)
        return tuple([x[(*before, slice(at, at + n))].copy() for at, n in bounds])

    def dense_layers(self, x: NDArray, dtype: Any) -> Any:
        if dtype is not None or x.ndim < 2 or x.nbytes >= ALIGNED_OUTPUT * len(x):
            return super().dense_layers(x, dtype)
        return tuple(map(ndarray.copy, x))

    def transposed(self, x: NDArray, axes: Shape, dtype: Any, out: Any) -> NDArray:
        if dtype is None and out is None and x.nbytes < ALIGNED_OUTPUT:
            return x.transpose(axes).copy()
        return self.dense(x.transpose(axes), dtype, out)

    def flipped(self, x: NDArray, axes: Shape, out: Any) -> NDArray:
        return self.dense(x[_reversing(axes)], None, out)

    def reshaped(self, x: NDArray, shape: Shape, dtype: Any, out: Any) -> NDArray:
        if x.flags.c_contiguous:
            return self.dense(x.reshape(shape), dtype, out)
        if -1 in shape:
            shape = tuple([x.size // -prod(shape) if n == -1 else n for n in shape])
        return self.dense(x, dtype, out, shape)

    def concat(self, arrays: Sequence[Any], axis: int | None, dtype: Any, out: Any) -> NDArray:
        first, count = arrays[0], 0
        for item in arrays:
            if type(item) is not ndarray:
                raise DeclinedError
            count += item.size
        own = first.dtype
        if dtype is None and out is None and count * own.itemsize < ALIGNED_OUTPUT:
            y: NDArray = np.concatenate(arrays, axis, dtype=own, casting="no")
            return y if y.flags.c_contiguous else y.copy()
        shape = [count] if axis is None else list(first.shape)
        if axis is not None:
            shape[axis] = 1
            rest = prod(shape)
            shape[axis] = count // rest if rest else sum([item.shape[axis] for item in arrays])
        _check_list(arrays, dtype, is_needed=out is not None)
        y = _result(tuple(shape), own if dtype is None else dtype, out)
        quietly(_concatenate_into, y, arrays, axis, dtype)
        return y

    def stack(self, arrays: Sequence[Any], axis: int, dtype: Any, out: Any) -> NDArray:
        first = arrays[0]
        shape = first.shape
        for item in arrays:
            if type(item) is not ndarray or item.shape != shape:
                raise DeclinedError
        rank = len(shape)
        if not -rank - 1 <= axis <= rank:
            raise DeclinedError
        axis %= rank + 1
        _check_list(arrays, dtype, is_needed=out is not None)
        stacked = (*shape[:axis], len(arrays), *shape[axis:])
        y = _result(stacked, first.dtype if dtype is None else dtype, out)
        if axis == rank:
            arrays, joined = [item[..., None] for item in arrays], y
        else:  # Joining along the next axis puts the bytes in the same order, and needs no views.
            joined = y.reshape((*shape[:axis], len(arrays) * shape[axis], *shape[axis + 1 :]))
        quietly(_concatenate_into, joined, arrays, axis, dtype)
        return y

    def calculate(
        self, x: NDArray, steps: Steps, values: Sequence[Any], dtype: Any, out: Any
    ) -> NDArray:
        _check_arithmetic(x.dtype, dtype, type(steps[-1]) is Cast and steps[-1].saturates)
        y = _result(x.shape, dtype, out)
        quietly(_calculate_in_chunks, y, x, steps, values)
        return y

    def prefers_apart(self, arrays: Sequence[Any]) -> bool:
        first = arrays[0]
        if type(first) is not ndarray or first.size < _MIN_ELEMENTS_APART:
            return False
        layout = first.shape, first.dtype
        return all(type(item) is ndarray and (item.shape, item.dtype) == layout for item in arrays)

    def calculate_apart(
        self, parts: Sequence[NDArray], steps: Steps, values: Sequence[Any], dtype: Any, out: Any
    ) -> NDArray:
        _check_arithmetic(parts[0].dtype, dtype, False)
        y = _result((len(parts), *parts[0].shape[1:]), dtype, out)
        for at, part in enumerate(parts):
            own = [value[at] if value.ndim and len(value) > 1 else value for value in values]
            quietly(_calculate_in_chunks, y[at : at + 1], part, steps, own)
        return y

    def finished(self, y: NDArray, out: Any) -> NDArray:
        return y if out is None and y.flags.c_contiguous else self.dense(y, None, out)

    def full(self, like: NDArray, shape: Shape, value: int, dtype: Any) -> NDArray:
        return np.full(shape, value, dtype)

    def extremes(self, x: NDArray, axes: Shape, keeps_nan: bool) -> tuple[NDArray, NDArray]:
        if not _is_real(x.dtype):
            raise DeclinedError
        return extremes(x, axes, keeps_nan)

    def calibrated(self, calibration: Calibration, low: Any, high: Any, dtype: Any) -> NDArray:
        return calibrated(calibration, low, high, dtype)

    def codes_as(self, codes: NDArray, dtype: Any) -> NDArray:
        viewed: NDArray = codes.view(dtype)
        return viewed

    def packed_flags(self, x: NDArray, axis: int, bit_order: Any) -> NDArray:
        return np.packbits(x, axis, bit_order)

    def unpacked_flags(self, x: NDArray, axis: int, bit_order: Any) -> NDArray:
        return np.unpackbits(x, axis, bitorder=bit_order)

    def empty(self, like: NDArray, shape: Shape, out: Any) -> NDArray:
        return _result(shape, like.dtype, out)

    def add(self, y: NDArray, index: Index, values: NDArray) -> NDArray:
        if not is_number(y.dtype):
            raise DeclinedError
        part = y[index]
        quietly(np.add, part, values, part)
        return y

    def dtype(self, given: Any) -> DType:
        return as_numpy_dtype(given)

    def constant(self, fill: FillValue, like: NDArray) -> NDArray:
        dtype = like.dtype
        if dtype.hasobject:
            raise DeclinedError
        return ndarray((), dtype, fill.as_bytes(dtype))

    def parameter(self, value: Any, like: NDArray, dtype: DType = FLOAT32) -> NDArray:
        """Always a copy, as `out` may overlap the caller's."""
        if type(value) is not ndarray:
            is_flat = type(value) in (list, tuple) and {float, int}.issuperset(map(type, value))
            if not is_flat and not isinstance(value, (float, int, np.number)):
                raise DeclinedError
            value = np.array(value)
        if not _is_real(value.dtype) or not is_plain_cast(value.dtype, dtype := numpy_dtype(dtype)):
            raise DeclinedError
        return quietly(value.astype, dtype)  # type: ignore[no-any-return]


def _result(shape: Shape, dtype: DType, out: Any) -> NDArray:
    if dtype.names:
        raise DeclinedError
    if out is None:
        return new_array(shape, dtype)
    if out.shape != shape or out.dtype != dtype:
        raise DeclinedError
    return out  # type: ignore[no-any-return]


def _calculate_in_chunks(y: NDArray, x: NDArray, steps: Steps, values: Sequence[NDArray]) -> None:
    if x.size <= _CHUNK:
        calculate_into(y, x, steps, values)
        return
    spread = [np.broadcast_to(value, x.shape) if value.ndim else value for value in values]
    for chunk in chunks(x.shape, _CHUNK):
        calculate_into(
            y[chunk], x[chunk], steps, [own[chunk] if own.ndim else own for own in spread]
        )


@lru_cache(maxsize=256)
def _reversing(axes: Shape) -> Index:
    count = max(axes, default=-1) + 1
    return (*[_BACKWARD if at in axes else _FORWARD for at in range(count)], ...)


@lru_cache(maxsize=1024)
def _check_cast(src: DType, dst: DType) -> bool:
    """Raises for a conversion that is refused, and says whether `astype` alone does it."""
    require_castable(src, dst)
    if src.names:
        raise DeclinedError
    return is_plain_cast(src, dst)


def _check_list(arrays: Sequence[Any], dtype: Any, is_needed: bool) -> None:
    """NumPy finds a wrong dtype by itself, but only after it has written the earlier arrays."""
    if dtype is not None:
        if not all(_check_cast(own, dtype) for own in {item.dtype for item in arrays}):
            raise DeclinedError
    elif is_needed and len({item.dtype for item in arrays}) > 1:
        raise DeclinedError


def _concatenate_into(y: NDArray, arrays: Sequence[Any], axis: int | None, dtype: Any) -> None:
    np.concatenate(arrays, axis, y, casting="no" if dtype is None else "unsafe")


@lru_cache(maxsize=256)
def _is_real(dtype: DType) -> bool:
    return is_number(dtype) and not is_complex(dtype)


@lru_cache(maxsize=1024)
def _check_arithmetic(src: DType, dst: DType, quantizes: bool) -> None:
    is_quantized = dst.kind in "iu" or dst.name.startswith("float8")
    if not (_is_real(src) and _is_real(dst) and (is_quantized or not quantizes)):
        raise DeclinedError
