"""Finds the adapter for an array, without importing a library that the user has not."""

import sys
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from restride._ir.operands import Library
from restride._support.errors import DeviceError
from restride._support.lock import BUILD_LOCK

from .numpy import NUMPY


class _Entry(NamedTuple):
    module: str
    array_class: str
    adapter: str


_TORCH = _Entry("torch", "Tensor", "torch.tensors")
_CUPY = _Entry("cupy", "ndarray", "cupy")
_JAX = _Entry("jax", "Array", "jax")
_JAX_TRACER = _Entry("jax.core", "Tracer", "jax")
_OPENCL = _Entry("pyopencl.array", "Array", "opencl")


def _adapter(entry: _Entry) -> Library:
    with BUILD_LOCK:
        library: Library = import_module(f"{__package__}.{entry.adapter}").LIBRARY
    return library


@lru_cache(maxsize=256)
def library_of(kind: Any) -> Library:
    for entry in (_TORCH, _CUPY, _JAX, _JAX_TRACER, _OPENCL):
        if issubclass(kind, getattr(sys.modules.get(entry.module), entry.array_class, ())):
            return _adapter(entry)
    return NUMPY


def library_for(device: str) -> Library:
    """The library that allocates on a device when there is no array to follow."""
    if device == "cpu":
        return NUMPY
    if device.startswith("opencl"):
        return _adapter(_OPENCL)
    for entry in (_TORCH, _CUPY):
        if entry.module in sys.modules:
            return _adapter(entry)
    raise DeviceError(f"memory on {device} comes from PyTorch or CuPy; import one of them first")
