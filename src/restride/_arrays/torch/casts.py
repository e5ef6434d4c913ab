"""PyTorch's dtypes, and which of its casts give restride's values."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from restride._ops.namespace import DeclinedError

_SHORT_INTEGERS = {torch.uint8, torch.int8, torch.int16}
INTEGERS = {*_SHORT_INTEGERS, torch.int32, torch.int64}
HALVES = {torch.float16, torch.bfloat16}
FLOATS = {*HALVES, torch.float32, torch.float64}
FLOAT8 = {torch.float8_e4m3fn, torch.float8_e5m2}
_COMPLEX = {torch.complex64, torch.complex128}
REAL = {torch.bool, *INTEGERS, *FLOATS, *FLOAT8}
WIDE_UNSIGNED = {torch.uint16, torch.uint32, torch.uint64}
MOVED_DTYPES = {*REAL, *_COMPLEX, *WIDE_UNSIGNED}
PARAMETER_DTYPES = {
    *REAL,
    torch.float8_e8m0fnu,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
}


@cache
def is_plain_cast(src: torch.dtype, dst: torch.dtype) -> bool:
    """Whether `Tensor.to` converts as restride does."""
    if src == dst or (src in _COMPLEX and dst in _COMPLEX):
        return True
    if src not in REAL or dst not in REAL or dst in FLOAT8:
        return False
    if dst in INTEGERS:
        return src in INTEGERS or src is torch.bool
    if dst is torch.bfloat16:
        return src not in (torch.float64, torch.int32, torch.int64)
    return dst is not torch.float16 or src is not torch.float64


def meets_subnormals(src: torch.dtype, dst: torch.dtype) -> bool:
    """Whether a cast's result would change if its thread flushed subnormal numbers."""
    is_float = src.is_floating_point or src.is_complex
    return is_float and src != dst and (dst is torch.bool or max(src.itemsize, dst.itemsize) > 4)


def saturated(x: Tensor, dtype: torch.dtype, apply: Any, nan_is_lowest: bool = False) -> Tensor:
    """Floats that `Tensor.to` truncates to `dtype` without wrapping. `apply` runs each step."""
    if x.dtype not in FLOATS or dtype not in INTEGERS or dtype is torch.int64:
        raise DeclinedError
    limits = torch.iinfo(dtype)
    wide = x.double() if dtype is torch.int32 else x.float() if x.dtype in HALVES else x
    numbers = apply("nan_to_num", wide.detach(), limits.min * nan_is_lowest)
    return apply("clamp", numbers, limits.min, limits.max)  # type: ignore[no-any-return]
