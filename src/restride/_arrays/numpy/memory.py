"""Allocates NumPy results, with the same alignment on every route."""

import ctypes
import sys
from math import prod

import numpy as np

from restride._ir.view import DType, NDArray, Shape

# Below this, aligning a result costs more than the split stores that it saves.
ALIGNED_OUTPUT = 128 << 10
# NumPy asks Linux for huge pages from 4 MiB up. Only those that lie wholly inside are granted.
HUGE_OUTPUT = 4 << 20
LINE = 64
_HUGE_PAGE = 2 << 20

_BYTE = np.dtype(np.uint8)
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_ssize_t.from_address


def address_of(array: NDArray) -> int:
    """`array.ctypes.data`, six times faster. The field is part of NumPy's binary interface."""
    return _word_at(id(array) + _DATA_OFFSET).value


def aligned_memory(count: int) -> tuple[NDArray, int]:
    """New bytes, and the offset in them at which `count` aligned ones start."""
    alignment = _HUGE_PAGE if count >= HUGE_OUTPUT else LINE
    memory = np.empty(min(count + alignment, sys.maxsize), _BYTE)
    return memory, -_word_at(id(memory) + _DATA_OFFSET).value % alignment


def aligned_bytes(count: int) -> NDArray:
    memory, start = aligned_memory(count)
    return memory[start : start + count]


def new_array(shape: Shape, dtype: DType) -> NDArray:
    """An unwritten result in C order."""
    count = prod(shape) * dtype.itemsize
    if count < ALIGNED_OUTPUT or dtype.hasobject:
        return np.empty(shape, dtype)
    memory, start = aligned_memory(count)
    return np.ndarray(shape, dtype, memory, start)
