"""Loads the native entry, fills in its context, and wraps it as a builtin function."""

import ctypes
from array import array
from typing import Any

from restride._arrays.library import TensorAccess
from restride._backends.cpu.code.functions import Routine, function_for
from restride._backends.cpu.code.loader import python_address

from .context import CONTEXT, OBJECTS, PYTHON_FUNCTIONS
from .objects import (
    BYTES_DATA,
    TUPLE_ITEMS,
    NumPyFunction,
    are_as_expected,
    numpy_functions,
    python_function,
    table_in,
)

SPELL = Routine(f"{__package__}.values")
ENTRIES = [Routine(f"{__package__}.entry", "emit", (for_tensors,)) for for_tensors in (False, True)]
_METH_FASTCALL = 0x80
# DLPack's version, and places in its table of C functions.
_DLPACK_MAJOR_VERSION, _DLTENSOR_FROM_OBJECT, _CURRENT_WORK_STREAM = 1, 5, 6


def _tensor_words(access: TensorAccess) -> dict[str, int] | None:
    functions = table_in(access.exchange, b"dlpack_exchange_api")
    if functions[0] & 0xFFFF_FFFF != _DLPACK_MAJOR_VERSION or not functions[_DLTENSOR_FROM_OBJECT]:
        return None
    objects = {name: id(value) for name, value in access._asdict().items()}
    return {
        **objects,
        "read_tensor": functions[_DLTENSOR_FROM_OBJECT],
        "current_stream": functions[_CURRENT_WORK_STREAM],
    }


def build(records: list[Any], count: "array[int]", access: TensorAccess | None) -> Any:
    """The entry for NumPy, or with `access` for tensors. None if their layout is unknown."""
    if not are_as_expected():
        return None
    tensor_words = {} if access is None else _tensor_words(access)
    if tensor_words is None:
        return None
    spell, enter = map(function_for, (SPELL, ENTRIES[access is not None]))
    idle_workspace, numpy_table = array("q", [0]), numpy_functions()
    values = {
        **{name: python_address(name) for name in PYTHON_FUNCTIONS},
        **{name: id(thing) for name, thing in OBJECTS.items()},
        **tensor_words,
        "spell": spell.address,
        "records": id(records),
        "count": count.buffer_info()[0],
        "tuple_items": TUPLE_ITEMS,
        "idle_workspace": idle_workspace.buffer_info()[0],
        "new_array": numpy_table[NumPyFunction.NEW_FROM_DESCR],
        "set_base": numpy_table[NumPyFunction.SET_BASE_OBJECT],
    }
    context = array("q", [values.get(name, 0) for name in CONTEXT]).tobytes()
    name = b"restride_native_entry"
    definition = array("q", [id(name) + BYTES_DATA, enter.address, _METH_FASTCALL, 0])
    # The builtin may be called, or freed, while Python shuts down. All that it points to must stay.
    kept = spell, enter, idle_workspace, name, definition, records, count, access, OBJECTS
    python_function("Py_IncRef", None, ctypes.py_object)(kept)
    wrap = python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return wrap(definition.buffer_info()[0], context, None)
