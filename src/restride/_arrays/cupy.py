"""CuPy arrays. This module is imported only after CuPy is."""

from typing import Any

import cupy

from restride._ir.operands import Arrays, Glance, Library, glance_at, one_array
from restride._ir.view import Room, View


class _CuPy(Library):
    def describe(self, array: Any, name: str, output: bool) -> Arrays:
        memory = array.data
        device = f"cuda:{memory.device_id}"
        return one_array(array, memory.ptr, array.shape, array.strides, array.dtype, device, self)

    def glance(self, array: Any, output: bool) -> Glance | None:
        memory = array.data
        device = f"cuda:{memory.device_id}"
        layout = array.shape, array.strides, array.dtype, device
        return glance_at(array, memory.ptr, layout, device, self)

    def allocate(self, view: View, like: Arrays, room: Room | None = None) -> Arrays:
        offset, nbytes = room or view.room()
        with cupy.cuda.Device(int(like.device[5:])):
            memory = cupy.cuda.alloc(nbytes)
            array = cupy.ndarray(
                view.shape, view.dtype, memory + offset if offset else memory, view.strides
            )
        return Arrays((array,), (array.data.ptr,), (view,), like.device, self)

    def stream(self, arrays: Arrays) -> Any:
        return cupy.cuda.get_current_stream(int(arrays.device[5:])).ptr


LIBRARY = _CuPy()
