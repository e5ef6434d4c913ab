"""Finds the adapter for an array, without importing a library that the user has not."""

from functools import lru_cache
from sys import modules
from typing import Any

from restride._support.errors import DeviceError
from restride._support.lazy_import import lazy_import
from restride._support.named_tuple import NamedTuple

from .library import Library
from .numpy.library import NUMPY


class _Known(NamedTuple):
    module: str
    array_class: str
    adapter: str


_TORCH = _Known("torch", "Tensor", "torch.library")
_CUPY = _Known("cupy", "ndarray", "cupy")
_OPENCL = _Known("pyopencl.array", "Array", "opencl")
_ALL = (
    _TORCH,
    _CUPY,
    _Known("jax", "Array", "jax.library"),
    _Known("jax.core", "Tracer", "jax.library"),
    _OPENCL,
    _Known("dask.array", "Array", "dask"),
)


def _adapter(known: _Known) -> Library:
    library: Library = lazy_import(f"{__package__}.{known.adapter}").LIBRARY
    return library


def library_of(value: Any) -> Library:
    """NumPy's adapter takes whatever no other library owns."""
    kind: Any = type(value)
    return _library_of_type(kind)


@lru_cache(maxsize=256)
def _library_of_type(kind: Any) -> Library:
    for known in _ALL:
        # A library that is absent, or still being imported, has made no array of this type.
        if issubclass(kind, getattr(modules.get(known.module), known.array_class, ())):
            return _adapter(known)
    return NUMPY


def library_for(device: str) -> Library:
    """The library that allocates on a device when there is no array to follow."""
    if device == "cpu":
        return NUMPY
    if device.startswith("opencl"):
        return _adapter(_OPENCL)
    for known in (_TORCH, _CUPY):
        if known.module in modules:
            return _adapter(known)
    raise DeviceError(f"memory on {device} comes from PyTorch or CuPy; import one of them first")


def current_gpu() -> int:
    """The device that a bare "cuda" means: PyTorch's current one, or else CuPy's."""
    for known in (_TORCH, _CUPY):
        if known.module in modules:
            return _adapter(known).current_gpu()
    return 0


def tracing_compiler() -> Any:
    """The module that takes a call while torch.compile is reading the caller's code, or None.

    The compiler runs this function symbolically, so it may use nothing but what it does here.
    """
    if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
        from .torch import compiling

        return compiling
    return None
