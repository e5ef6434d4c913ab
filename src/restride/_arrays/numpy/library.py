"""Describes and allocates NumPy arrays."""

from functools import lru_cache
from typing import Any

import numpy as np

from restride._arrays.library import Eager, Library, Signature, one_array
from restride._ir.operands import Arrays
from restride._ir.view import Room, View, dense_strides
from restride._ops.namespace import DeclinedError
from restride._ops.operation import Operation
from restride._support.errors import mismatch
from restride._support.narrow_types import numpy_dtype

from .coercion import as_plain_array
from .memory import ALIGNED_OUTPUT, address_of, aligned_memory
from .namespace import NumPyNamespace
from .records import eager_on_records


def _eager(op: Operation, xp: Any, x: Any, dtype: Any, out: Any) -> Any:
    if x.dtype.names is None:
        return op.eager(xp, x, dtype, out)
    return eager_on_records(op, x, dtype, out)


def _eager_on_list(op: Operation, xp: Any, x: Any, dtype: Any, out: Any) -> Any:
    if x[0].dtype.names is not None:
        return eager_on_records(op, x, dtype, out)
    try:
        return op.eager(xp, x, dtype, out)
    except (AttributeError, TypeError):  # Asking for each type first would slow every list.
        if all(type(item) is np.ndarray for item in x):
            raise
        raise DeclinedError from None


class _NumPy(Library):
    name = "NumPy"
    namespace = NumPyNamespace()

    def plain(self, value: Any, name: str, is_output: bool = False) -> Any:
        if type(value) is np.ndarray:
            return value
        return as_plain_array(value, name, must_share=is_output)

    def describe(self, array: Any, name: str, is_output: bool) -> Arrays:
        if is_output and not array.flags.writeable:
            raise mismatch(name, "read-only", "a writable array")
        address = address_of(array)
        return one_array(array, address, array.shape, array.strides, array.dtype, "cpu", self)

    def signature(self, array: Any, is_output: bool) -> Signature | None:
        if type(array) is not np.ndarray or (is_output and not array.flags.writeable):
            return None
        dtype = array.dtype  # Equal ones may differ in their metadata, or as long and long long.
        variant = id(dtype) if dtype.metadata or dtype.names else dtype.char
        return (array.shape, array.strides, dtype, variant), address_of(array)

    def eager_for(self, op: Operation, dtype: Any, is_list: bool) -> Eager:
        return _eager_on_list if is_list else _eager

    def device_of(self, x: Any) -> str:
        return "cpu"

    def allocate(self, view: View, like: Arrays, room: Room | None = None) -> Arrays:
        shape, strides, dtype = view.shape, view.strides, numpy_dtype(view.dtype)
        if room := _aligned_room(view, room):
            memory, start = aligned_memory(room[1])
            array = np.ndarray(shape, dtype, memory, start + room[0], strides)
        else:
            array = np.empty(shape, dtype)
        return Arrays((array,), (address_of(array),), (view,), "cpu", self)


@lru_cache(maxsize=256)
def _aligned_room(view: View, room: Room | None) -> Room | None:
    """None if a plain new array will do."""
    offset, nbytes = room or view.room()
    if nbytes >= ALIGNED_OUTPUT or nbytes != view.nbytes:
        return offset, nbytes
    is_dense = not nbytes or view.strides == dense_strides(view.shape, view.dtype.itemsize)
    return None if is_dense else (offset, nbytes)


NUMPY = _NumPy()
