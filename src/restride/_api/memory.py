"""Allocation by description."""

from typing import Any

import numpy as np

from restride._arrays.numpy_arrays import NUMPY
from restride._core.errors import Naming, mismatch
from restride._core.tensor_info import TensorInfo, view_of
from restride._runtime.devices import resolve_device


def empty(info: TensorInfo, device: str = "cpu") -> Any:
    """Allocates a tensor with its padding, and gives the view of the valid region, unwritten.

    >>> rs.empty(rs.TensorInfo((2, 3), "float32", padding=[(0, 0), (1, 4)])).strides
    (32, 4)
    """
    with Naming("empty"):
        if not isinstance(info, TensorInfo):
            raise mismatch("info", f"of type {type(info).__name__}", "a TensorInfo")
        resolve_device(device)
        if not info.dtype.hasobject:
            return NUMPY.allocate_padded(view_of(info), info.offset, info.nbytes).items[0]
        if info != TensorInfo(info.shape, info.dtype, quantization=info.quantization):
            raise mismatch("info", "a padded or strided tensor of references", "a dense one")
        return np.empty(info.shape, info.dtype)
