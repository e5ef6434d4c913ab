"""What Python tells the native entry: the words of its *context*, and the fields of a record."""

from array import array
from typing import Any

import numpy as np

from restride._arrays.library import TensorAccess
from restride._support.named_tuple import NamedTuple

from .objects import SCALARS, WORD

PYTHON_FUNCTIONS = (
    "Py_IncRef",
    "Py_DecRef",
    "PyBytes_FromStringAndSize",
    "PyDict_Next",
    "PyErr_Clear",
    "PyLong_AsLongLongAndOverflow",
    "PyMem_RawCalloc",
    "PyObject_GetAttr",
    "PyObject_Vectorcall",
    "PySequence_Tuple",
    "PyUnicode_AsUTF8AndSize",
)
OBJECTS = {
    **{kind.__name__: kind for kind in (tuple, list, dict, int, bool, str, np.ndarray, *SCALARS)},
    "None": None,
    "False": False,
    "has_index_array": "has_index_array",
    "byte": np.dtype(np.uint8),
    "requires_grad": "requires_grad",
    "dtype": "dtype",
}
_OWN = ("spell", "records", "count", "tuple_items", "idle_workspace", "new_array", "set_base")
_TENSORS = (*TensorAccess._fields, "read_tensor", "current_stream")
CONTEXT = {name: at for at, name in enumerate((*PYTHON_FUNCTIONS, *OBJECTS, *_OWN, *_TENSORS))}


class Record(NamedTuple):
    """What the entry needs for one call. It reads each field as a number or an object's address."""

    words: bytes  # The call, as the entry spells it.
    finish: Any = None  # A Python function that runs the plan, or None to run it as the rest says.
    function: int = 0
    header: bytes = b""
    start: int = 0
    parameters: bytes = b""  # Each one's address, or its number among those read in place.
    # For the inputs, and then each array read in place, two distances from `out`. An array that
    # starts between them may overlap it.
    reaches: bytes = b""
    allocate: Any = None  # Makes a tensor. The remaining fields describe a NumPy array.
    dtype: Any = None
    shape: bytes = b""
    strides: bytes | None = None
    aligned_bytes: int = 0


def pack(record: Record) -> bytes:
    words = [0 if v is None else v if type(v) is int else id(v) for v in record]
    return array("q", words).tobytes()


def place_of(spelled: bytes, record_count: int) -> int:
    """The first of the two places where the entry looks. The count is a power of two."""
    return array("q", spelled[:WORD])[0] & record_count - 2
