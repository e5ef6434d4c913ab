"""Reads indices and counts that are given as Python's numbers, and checks their dtypes."""

from typing import Any

import numpy as np

from restride._ir.view import DType
from restride._support.arguments import shown
from restride._support.errors import BadIndexError, mismatch

_PYTHON_VALUES = (list, tuple, int, np.integer)


def as_integer_array(value: Any) -> Any:
    """Python's integers, nested or in a range, as an array. Anything else is left as it is."""
    try:
        if type(value) is range:
            ends = np.array([value.start, value.stop, value.step], np.int64)
            return ends[0] + ends[2] * np.arange(len(value))
        if not isinstance(value, _PYTHON_VALUES):
            return value
        array = np.array(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return value
    if not array.size:  # NumPy makes an empty list float64.
        return array.astype(np.int64)
    return array if array.dtype.kind in "iub" else value


def require_index_dtype(dtype: DType, given: Any = None) -> None:
    if dtype.kind in "iu":
        return
    if dtype.kind == "b":
        raise mismatch("the dtype of indices", dtype, "integers; for a mask, pass its nonzero()")
    if isinstance(given, (*_PYTHON_VALUES, range)):
        numbers = np.array(given, object)
        if all(type(number) is int for number in numbers.flat):
            raise BadIndexError(f"indices is {shown(given)}, expected integers of 64 bits")
    raise mismatch("the dtype of indices", dtype, "integers")
