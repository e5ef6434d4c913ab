"""Lets a small tensor on the CPU take the shortcut that a small NumPy array takes."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from restride._dispatch import recipe
from restride._ir.view import NDArray

# `Tensor.numpy` would serve, but leaves the caller's tensor unable to resize.
_Memory: Any = ctypes.c_char * (1 << 40)
_OWN_DTYPES = ("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_DTYPES = {getattr(torch, name): np.dtype(name) for name in _OWN_DTYPES}
# NumPy lacks bfloat16, and PyTorch would make every true byte a 1.
_DTYPES |= {torch.bfloat16: np.dtype("int16"), torch.bool: np.dtype("uint8")}


def call_on_tensor(
    function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    x = arguments[0]
    array = _as_small_array(x)
    if array is None or "dtype" in options or torch.autograd.forward_ad._current_level >= 0:
        return function(*arguments, **options)
    # A tensor over NumPy's memory could not be resized, hence the clone.
    result = torch.from_numpy(function(array, *arguments[1:], **options)).clone()
    return result if result.dtype is x.dtype else result.view(x.dtype)


def _as_small_array(x: torch.Tensor) -> NDArray | None:
    try:
        if not (0 < x.nbytes < recipe.SMALL_BYTES and x.is_cpu and x.is_contiguous()) or x.is_neg():
            return None
        dtype, shape, address = _DTYPES.get(x.dtype), x.shape, x.data_ptr()
    except RuntimeError:  # It is not a plain strided tensor, which the usual way will say.
        return None
    if dtype is None or not address:
        return None
    return np.ndarray(shape, dtype, _Memory.from_address(address))
