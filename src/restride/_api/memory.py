"""Allocation by description, and giving memory back."""

from typing import Any

import numpy as np

from restride._arrays.libraries import library_for
from restride._arrays.numpy.memory import empty_pool
from restride._dispatch.devices import resolve_device
from restride._ir.operands import Arrays
from restride._support.errors import Naming, mismatch

from .tensor_info import TensorInfo, view_of


def empty(info: TensorInfo, device: str = "cpu") -> Any:
    """Allocates a tensor with its padding, and gives the view of the valid region, unwritten.

    It is a NumPy array on the CPU and a PyOpenCL array on OpenCL. On CUDA it is a PyTorch tensor
    if PyTorch is loaded, and otherwise a CuPy array.

    >>> rs.empty(rs.TensorInfo((2, 3), "float32", padding=[(0, 0), (1, 4)])).strides
    (32, 4)
    """
    with Naming("empty"):
        if not isinstance(info, TensorInfo):
            raise mismatch("info", f"of type {type(info).__name__}", "a TensorInfo")
        device = resolve_device(device)
        if not view_of(info).dtype.hasobject:
            like = Arrays((), (), (), device, library_for(device))
            return like.library.allocate(view_of(info), like, (info.offset, info.nbytes)).items[0]
        if device != "cpu" or info != TensorInfo(
            info.shape, info.dtype, quantization=info.quantization
        ):
            raise mismatch("info", "a tensor of references", "it to be dense and on the CPU")
        return np.empty(info.shape, info.dtype)


def release_memory() -> None:
    """Frees the memory that is kept for reuse by large NumPy results.

    Results that still live are not affected. `RESTRIDE_POOL_BYTES` bounds how much is kept.

    >>> rs.transpose(np.zeros((2048, 2048), "float32")).shape
    (2048, 2048)
    >>> rs.release_memory()
    """
    empty_pool()
