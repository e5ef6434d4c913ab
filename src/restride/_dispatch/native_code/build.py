"""Compiles the native entry, fills in its context, and wraps it as a builtin function."""

import ctypes
from array import array
from typing import Any

import numpy as np

from restride._arrays.library import TensorAccess
from restride._backends.cpu.llvm.builder import WORD_BYTES
from restride._backends.cpu.llvm.compiler import function_for
from restride._backends.cpu.runtime.pool import python_address
from restride._backends.cpu.sizes import LINE, SCRATCH_BYTES

from .arrays import NumPyReader, TensorReader
from .emitter import (
    BYTES_DATA,
    CONTEXT,
    MAX_ARRAYS,
    MAX_WORDS,
    OBJECTS,
    PYTHON_FUNCTIONS,
    SPARE_WORDS,
)
from .entry import emit_entry
from .values import emit_spell

_METH_FASTCALL = 0x80
# Places in NumPy's table of C functions, and in DLPack's.
_NEW_FROM_DESCR, _SET_BASE_OBJECT = 94, 282
_DLPACK_MAJOR_VERSION, _DLTENSOR_FROM_OBJECT, _CURRENT_WORK_STREAM = 1, 5, 6


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)(python_address(name))


def _table_in(capsule: Any, name: bytes | None) -> Any:
    get_pointer = _python(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    return ctypes.cast(get_pointer(capsule, name), ctypes.POINTER(ctypes.c_ssize_t))


def _tensor_words(access: TensorAccess) -> dict[str, int] | None:
    functions = _table_in(access.exchange, b"dlpack_exchange_api")
    if functions[0] & 0xFFFF_FFFF != _DLPACK_MAJOR_VERSION or not functions[_DLTENSOR_FROM_OBJECT]:
        return None
    objects = {name: id(value) for name, value in access._asdict().items()}
    return {
        **objects,
        "read_tensor": functions[_DLTENSOR_FROM_OBJECT],
        "current_stream": functions[_CURRENT_WORK_STREAM],
    }


def build(records: list[Any], gains: "array[int]", access: TensorAccess | None) -> Any:
    """The entry for NumPy, or with `access` for tensors. None if their interface is unknown."""
    tensor_words = {} if access is None else _tensor_words(access)
    if tensor_words is None:
        return None
    spell = function_for(emit_spell, None)
    enter = function_for(emit_entry, NumPyReader if access is None else TensorReader)
    words = np.empty(MAX_WORDS + 2 * SPARE_WORDS, np.int64)
    addresses = np.empty(MAX_ARRAYS + 2 * SPARE_WORDS, np.int64)
    scratch = np.zeros(
        SCRATCH_BYTES + 2 * LINE, np.uint8
    )  # The word before it is a thread's number.
    numpy_functions = _table_in(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    values = {
        **{name: python_address(name) for name in PYTHON_FUNCTIONS},
        **{name: id(thing) for name, thing in OBJECTS.items()},
        **tensor_words,
        "spell": spell.address,
        "records": id(records),
        "gains": gains.buffer_info()[0],
        "words": words.ctypes.data,
        "addresses": addresses.ctypes.data + SPARE_WORDS * WORD_BYTES,
        "scratch": scratch.ctypes.data + 2 * LINE - scratch.ctypes.data % LINE,
        "new_array": numpy_functions[_NEW_FROM_DESCR],
        "set_base": numpy_functions[_SET_BASE_OBJECT],
    }
    context = array("q", [values.get(name, 0) for name in CONTEXT]).tobytes()
    name = b"restride_native_entry"
    definition = array("q", [id(name) + BYTES_DATA, enter.address, _METH_FASTCALL, 0])
    # The builtin may be called, or freed, while Python shuts down. All that it points to must stay.
    kept = (
        spell,
        enter,
        words,
        addresses,
        scratch,
        name,
        definition,
        records,
        gains,
        access,
        OBJECTS,
    )
    _python("Py_IncRef", None, ctypes.py_object)(kept)
    wrap = _python(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return wrap(definition.buffer_info()[0], context, None)
