"""Conversions in NumPy's own operations, with the results that generated code gives.

Callers run these `quietly`, as overflow and NaN are ordinary here.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from restride._support.narrow_types import RAW_TYPES, raw_dtype

from .conversion import FLOAT32, FLOAT_FORMATS, POWER_OF_TWO, Arithmetic, Cast
from .rounding import narrowed, rounded_to_odd, widened
from .view import DType, NDArray

_CHUNK_ELEMENTS = 1 << 15  # The temporaries of rounding this many stay in the cache.
# Adding this to a float32's size and truncating rounds ties up. A half would round this one up too.
UNDER_HALF = 0.5 - 2.0**-25

_SWAPPED = {"subtract from": "subtract", "divide into": "divide"}


def calculate_into(
    out: NDArray, values: NDArray, steps: Sequence[Arithmetic | Cast], parameters: Sequence[NDArray]
) -> None:
    """Takes values through the steps, and casts them to `out`. The parameters broadcast to it."""
    work, remaining = values, iter(parameters)
    for step in steps:
        dtype = raw_dtype(step.dtype)
        if type(step) is Cast and not step.saturates and work.dtype == dtype:
            continue
        is_reusable = work is not values and work.dtype == dtype
        result = work if is_reusable else out if out.dtype == dtype else np.empty(out.shape, dtype)
        if isinstance(step, Arithmetic):
            if work.dtype != dtype or (work is values and not work.flags.c_contiguous):
                convert_into(result, work)
                work = result
            _apply(step, result, work, None if step.parameter is None else next(remaining))
        elif not step.saturates:
            convert_into(result, work)
        elif dtype.kind in "iu":
            _saturate_into(result, work.copy() if work is values else work, nan_is_lowest=True)
        else:
            largest = FLOAT_FORMATS[_narrow_float(dtype)].largest
            convert_into(result, work.clip(-largest, largest))
        work = result
    if work is not out:
        convert_into(out, work)


def _apply(step: Arithmetic, out: NDArray, values: NDArray, parameter: NDArray | None) -> None:
    """`out` and `values` have the step's dtype."""
    operation = step.operation
    if parameter is not None and parameter.dtype != out.dtype:
        parameter = converted(parameter, step.dtype)
    if out.dtype in RAW_TYPES or _narrow_float(out.dtype):
        wide = converted(values, FLOAT32)
        _apply(step._replace(dtype=FLOAT32), wide, wide, parameter)
        convert_into(out, wide)
    elif operation == "negative" and not out.flags.c_contiguous:
        out[...] = -values.copy()  # NumPy 2.4 misreads some strides when both arrays have gaps.
    elif operation == "round_away":
        np.trunc(values + np.copysign(FLOAT32.type(UNDER_HALF), values), out)
    elif parameter is None:
        getattr(np, operation)(values, out)
    elif operation in _SWAPPED:
        getattr(np, _SWAPPED[operation])(parameter, values, out)
    elif operation[:3] not in ("min", "max") or out.dtype.kind != "f" or parameter.all():
        getattr(np, operation)(values, parameter, out=out)
    else:
        _apply_extreme(step, out, values, parameter)


def _apply_extreme(step: Arithmetic, out: NDArray, values: NDArray, parameter: NDArray) -> None:
    function = getattr(np, step.operation)
    if step.tie == (tie := _tie_of_ufunc(function, out.dtype)):
        function(values, parameter, out=out)
    elif "sign" not in (step.tie, tie):
        function(parameter, values, out=out)
    else:
        takes = step.tie == "parameter"
        if step.tie == "sign":
            takes = np.signbit(parameter) == (step.operation == "minimum")
        is_tie, zeros = values == parameter, np.where(takes, parameter, values)
        np.copyto(function(values, parameter, out=out), zeros, where=is_tie)


def tie_of(function: Callable[[Any, Any], Any], dtype: DType) -> str:
    """The `Arithmetic.tie` of a function of a value and a parameter. NumPy's vary by processor."""
    signs = [np.signbit(function(np.full(2, zero, dtype), -zero))[0] for zero in (0.0, -0.0)]
    return "sign" if signs[0] == signs[1] else "parameter" if signs[0] else "value"


_tie_of_ufunc = lru_cache(maxsize=16)(tie_of)


def convert_into(out: NDArray, values: NDArray) -> None:
    """Either array may have a narrow float's `raw_dtype`."""
    src, dst = values.dtype, out.dtype
    if is_plain_cast(src, dst):
        out[...] = values
    elif (numbers := as_numbers(values)) is not values:
        convert_into(out, numbers)
    elif src.kind == "b":  # ml_dtypes would take a true byte of 5 for the number 5.
        convert_into(out, np.asarray(values.view(np.uint8) != 0).view(np.uint8))
    elif dst.kind in "iu":
        _saturate_into(
            out, values.astype(np.result_type(FLOAT32, src) if src.num < 24 else FLOAT32)
        )
    elif name := _narrow_float(dst):
        _round_into(out, values, name)
    else:  # ml_dtypes lacks some pairs of its own types.
        out[...] = values.astype(FLOAT32)


def converted(values: NDArray, dtype: DType) -> NDArray:
    """A new array of `raw_dtype(dtype)`."""
    result = np.empty(values.shape, raw_dtype(dtype))
    convert_into(result, values)
    return result


def as_numbers(values: NDArray) -> NDArray:
    """The array itself, or float32 if it holds the raw bits of a narrow float."""
    if values.dtype not in RAW_TYPES or not (name := _narrow_float(values.dtype)):
        return values
    bits = values.view(f"u{values.itemsize}").ravel()
    return widened(bits, name).reshape(values.shape)


@lru_cache(maxsize=256)
def _narrow_float(dtype: DType) -> str:
    """The name of bfloat16 or a float8, raw or not. It is empty for any other dtype."""
    name = RAW_TYPES.get(dtype, dtype).name
    return name if name in FLOAT_FORMATS and name != "float16" else ""


def _round_into(out: NDArray, values: NDArray, name: str) -> None:
    """Rounds each value once. ml_dtypes does the last step if `out` has one of its dtypes."""
    is_plain = is_plain_cast(FLOAT32, out.dtype)
    with np.nditer(
        [out if is_plain else out.view(f"u{out.itemsize}"), values],
        ["external_loop", "buffered", "zerosize_ok", "refs_ok"],
        [["writeonly"], ["readonly"]],
        buffersize=_CHUNK_ELEMENTS,
    ) as chunks:
        for into, part in chunks:
            odd = rounded_to_odd(part)
            into[...] = odd if is_plain else narrowed(odd, name)


@lru_cache(maxsize=1024)
def is_plain_cast(src: DType, dst: DType) -> bool:
    """Whether assigning one array to the other converts as restride does."""
    if src in RAW_TYPES or dst in RAW_TYPES:
        return src == dst
    if src.kind == "b":
        return dst.type.__module__ == "numpy"
    name = "" if src == dst else _narrow_float(dst)
    if name and (name == POWER_OF_TWO or not np.can_cast(src, FLOAT32)):
        # Before 0.7, ml_dtypes rounds wide numbers twice, and powers of two otherwise.
        return False
    return (dst.kind not in "iu" or src.kind in "iu") and np.can_cast(src, dst, "unsafe")


@lru_cache(maxsize=64)
def _limits(src: DType, dst: DType) -> tuple[Any, Any, int]:
    """The lowest integer and the highest that `src` holds, both as `src`, and the true highest."""
    limits = np.iinfo(dst)
    spare = max(limits.max.bit_length() - np.finfo(src).nmant - 1, 0)
    return np.array(limits.min, src), np.array(limits.max >> spare << spare, src), limits.max


def _saturate_into(out: NDArray, work: NDArray, nan_is_lowest: bool = False) -> None:
    """Truncates floats, which it may overwrite, to the range of `out`. NaN gives 0 by default."""
    lowest, highest, true_highest = _limits(work.dtype, out.dtype)
    too_high = work > highest if int(highest) < true_highest else None
    np.copyto(work, lowest if nan_is_lowest else 0, where=np.isnan(work))
    out[...] = work.clip(lowest, highest, work)  # `fmax` with one number is six times slower.
    if too_high is not None:
        np.copyto(out, out.dtype.type(true_highest), where=too_high)
