"""CuPy arrays. This module is imported only after CuPy is."""

from typing import Any

import cupy

from restride._ir.operands import Arrays
from restride._ir.view import Room, View
from restride._support.narrow_types import numpy_dtype

from .library import Library, Signature, one_array


class _CuPy(Library):
    """CuPy compiles its own kernels at their first use too, so its operations are never used."""

    name = "CuPy"

    def describe(self, array: Any, name: str, is_output: bool) -> Arrays:
        memory = array.data
        device = f"cuda:{memory.device_id}"
        return one_array(array, memory.ptr, array.shape, array.strides, array.dtype, device, self)

    def signature(self, array: Any, is_output: bool) -> Signature:
        memory = array.data
        return (array.shape, array.strides, array.dtype, memory.device_id), memory.ptr

    def allocate(self, view: View, like: Arrays, room: Room | None = None) -> Arrays:
        offset, nbytes = room or view.room()
        with cupy.cuda.Device(int(like.device[5:])):
            memory = cupy.cuda.alloc(nbytes)
            array = cupy.ndarray(
                view.shape,
                numpy_dtype(view.dtype),
                memory + offset if offset else memory,
                view.strides,
            )
        return Arrays((array,), (array.data.ptr,), (view,), like.device, self)

    def current_gpu(self) -> int:
        return int(cupy.cuda.runtime.getDevice())

    def to_host(self, array: Any) -> Any:
        return array.get()

    def is_capturing(self, array: Any) -> bool:
        return bool(cupy.cuda.get_current_stream().is_capturing())

    def stream(self, arrays: Arrays) -> Any:
        return cupy.cuda.get_current_stream(int(arrays.device[5:])).ptr


LIBRARY = _CuPy()
