"""oneDNN's reorder, through its C library. PyTorch's `to_mkldnn` takes no permutation."""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

_TYPES = {1: 6, 2: 2, 4: 3}  # For each element size, the code of u8, bf16 or f32.
_MAX_RANK, _CPU, _IN_ORDER, _FROM, _TO = 12, 1, 1, 1, 17


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


@cache
def _library() -> ctypes.CDLL | None:
    try:
        files = metadata.files("onednn-cpu-gomp") or []
    except metadata.PackageNotFoundError:  # It is built only for Linux on x86.
        return None
    return ctypes.CDLL(str(next(file.locate() for file in files if file.name == "libdnnl.so")))


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"dnnl_{name}")(*arguments):
        raise RuntimeError(f"oneDNN's {name} gave status {status}")


def _made(name: str, *arguments: Any) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _call(name, ctypes.byref(handle), *arguments)
    return handle


def _described(x: np.ndarray) -> ctypes.c_void_p:
    numbers = ctypes.c_int64 * _MAX_RANK
    shape, strides = numbers(*x.shape), numbers(*[stride // x.itemsize for stride in x.strides])
    return _made("memory_desc_create_with_strides", x.ndim, shape, _TYPES[x.itemsize], strides)


def make_movable(x: np.ndarray) -> np.ndarray:
    """Changes 2-byte elements to normal bfloat16s. On AVX2, a reorder alters some other values."""
    if x.itemsize == 2:
        bits = x.view(np.uint16)
        bits[...] = bits & 0xBFFF | 0x0080
    return x


def reorder(view: np.ndarray) -> dict[str, Callable[[np.ndarray], None]]:
    """A peer that copies a view to a dense array, if oneDNN can. Its planning is not timed."""
    if not _library() or view.itemsize not in _TYPES or view.ndim > _MAX_RANK:
        return {}
    engine = _made("engine_create", _CPU, ctypes.c_size_t(0))
    stream = _made("stream_create", engine, _IN_ORDER)
    src, dst = _described(view), _described(np.empty(view.shape, view.dtype))
    plan = _made("reorder_primitive_desc_create", src, engine, dst, engine, None)
    primitive = _made("primitive_create", plan)
    source = _made("memory_create", src, engine, ctypes.c_void_p(view.ctypes.data))
    target = _made("memory_create", dst, engine, None)
    arguments = (_Argument * 2)((_FROM, source), (_TO, target))

    def write(out: np.ndarray, kept_alive: np.ndarray = view) -> None:
        _call("memory_set_data_handle", target, ctypes.c_void_p(out.ctypes.data))
        _call("primitive_execute", primitive, stream, len(arguments), arguments)
        _call("stream_wait", stream)

    return {"oneDNN": write}
