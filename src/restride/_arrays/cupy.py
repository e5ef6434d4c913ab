"""CuPy arrays. This module is imported only after CuPy is."""

from collections.abc import Sequence
from typing import Any

import cupy

from restride._ir.operands import Arrays
from restride._ir.ragged import RaggedList
from restride._ir.view import Room, View
from restride._support.narrow_types import numpy_dtype

from .library import Library, Signature, one_array
from .ragged import RaggedInputs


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

    def describe_ragged(self, items: Sequence[Any]) -> RaggedInputs | None:
        if set(map(type, items)) != {cupy.ndarray}:
            return None
        kinds = [(x.dtype, x.data.device_id) for x in items]
        if kinds.count(kinds[0]) != len(items):
            return None
        arrays = Arrays(items, [x.data.ptr for x in items], (), f"cuda:{kinds[0][1]}", self)
        src = RaggedList([x.shape for x in items], [x.strides for x in items], 1, kinds[0][0])
        return RaggedInputs(arrays, [src])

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
