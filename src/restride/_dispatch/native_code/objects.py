"""Where the native entry finds the fields of CPython's and NumPy's objects, and a probe of that.

Neither project promises these places for later releases. So the entry is used only after the probe
has read known objects at the same places, and has found what Python says they hold.
"""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np

from restride._backends.cpu.code.loader import python_address

WORD = 8
HEADER, BYTES_DATA = 16, 32
TUPLE_ITEMS = tuple.__basicsize__  # It differs between releases, so the entry reads it at run time.
# Each of these holds its value straight after the object's header.
SCALARS = (float, np.float32, np.float64, np.int64, np.int32, np.uint8, np.int8)
C_CONTIGUOUS, IS_WRITEABLE = 0x1, 0x400  # Flags of an array.
HOLDS_OBJECTS = 0x1  # A flag of a dtype.
NUMPY_ABI = 0x0200_0000


class ObjectField:
    """Words from the end of an object's header."""

    TYPE, SIZE, LIST_ITEMS, LIST_ROOM = range(-1, 3)


class ArrayField:
    DATA, RANK, SHAPE, STRIDES, BASE, DTYPE, FLAGS = range(7)


class DTypeField:
    FLAGS, ITEMSIZE = 2, 3


class NumPyFunction:
    """Places in NumPy's table of C functions."""

    ABI_VERSION, NEW_FROM_DESCR, SET_BASE_OBJECT = 0, 94, 282


def python_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)(python_address(name))


def table_in(capsule: Any, name: bytes | None) -> Any:
    get_pointer = python_function(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    return ctypes.cast(get_pointer(capsule, name), ctypes.POINTER(ctypes.c_ssize_t))


def numpy_functions() -> Any:
    return table_in(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]


@cache
def are_as_expected() -> bool:
    abi = ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy_functions()[NumPyFunction.ABI_VERSION])()
    return abi == NUMPY_ABI and _probe_builtins() and _probe_numpy()


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_ssize_t * count).from_address(address))


def _field(thing: object, index: int) -> int:
    return _words(id(thing) + HEADER + index * WORD, 1)[0]


def _probe_builtins() -> bool:
    """Both probes follow a pointer only after the fields on each side of it have proved right."""
    items, text = (None, np, sys), b"restride"
    listed, addresses = list(items), list(map(id, items))
    return (
        all(_field(x, ObjectField.TYPE) == id(type(x)) for x in (items, text, listed))
        and all(_field(x, ObjectField.SIZE) == len(x) for x in (items, text, listed))
        and ctypes.string_at(id(text) + BYTES_DATA, len(text)) == text
        and _words(id(items) + TUPLE_ITEMS, len(items)) == addresses
        and _field(listed, ObjectField.LIST_ROOM) * WORD == listed.__sizeof__() - list.__basicsize__
        and _words(_field(listed, ObjectField.LIST_ITEMS), len(items)) == addresses
    )


def _probe_numpy() -> bool:
    dense = np.empty((3, 5, 7), "U3")
    view, scalars = dense[1:, ::-2], [kind(77) for kind in SCALARS]
    view.flags.writeable = False
    values = [np.array(scalar).tobytes() for scalar in scalars]
    flags = [_field(x, ArrayField.FLAGS) & (C_CONTIGUOUS | IS_WRITEABLE) for x in (dense, view)]
    holds = [_field(x, DTypeField.FLAGS) & HOLDS_OBJECTS for x in (view.dtype, np.dtype(object))]
    return (
        _field(view, ArrayField.DATA) == view.__array_interface__["data"][0]
        and _field(view, ArrayField.RANK) & 0xFFFF_FFFF == view.ndim
        and _field(view, ArrayField.BASE) == id(dense)
        and _field(view, ArrayField.DTYPE) == id(view.dtype)
        and flags == [C_CONTIGUOUS | IS_WRITEABLE, 0]
        and holds == [0, HOLDS_OBJECTS]
        and _field(view.dtype, DTypeField.ITEMSIZE) == view.itemsize
        and _words(_field(view, ArrayField.SHAPE), view.ndim) == list(view.shape)
        and _words(_field(view, ArrayField.STRIDES), view.ndim) == list(view.strides)
        and all(
            ctypes.string_at(id(scalar) + HEADER, len(value)) == value
            for scalar, value in zip(scalars, values, strict=True)
        )
    )
