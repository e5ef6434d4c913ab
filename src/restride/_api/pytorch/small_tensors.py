"""Lets a small tensor on the CPU take the shortcut that a small NumPy array takes."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from restride._runtime import recipe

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
    address = _address_if_small(x)
    dtype = _DTYPES.get(x.dtype) if address else None
    if dtype is None or "dtype" in options or torch.autograd.forward_ad._current_level >= 0:
        return function(*arguments, **options)
    array = np.ndarray(x.shape, dtype, _Memory.from_address(address))
    # A tensor over NumPy's memory could not be resized, hence the clone.
    result = torch.from_numpy(function(array, *arguments[1:], **options)).clone()
    return result if result.dtype is x.dtype else result.view(x.dtype)


def _address_if_small(x: torch.Tensor) -> int:
    try:
        is_small = 0 < x.nbytes < recipe.SMALL_BYTES and x.is_cpu
        return x.data_ptr() if is_small and x.is_contiguous() and not x.is_neg() else 0
    except RuntimeError:  # It is not a plain strided tensor, which the usual way will say.
        return 0
