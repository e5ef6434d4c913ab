"""Allocates NumPy results, with the same alignment on every route."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from math import prod
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from restride._ir.view import DType, NDArray, Shape
from restride._support.lazy_import import lazy_import

# Below this, aligning a result costs more than the split stores that it saves.
ALIGNED_OUTPUT = 128 << 10
# NumPy asks Linux for huge pages from 4 MiB up. Only those that lie wholly inside are granted.
HUGE_OUTPUT = 4 << 20
# From this size up, results come from the pool. It is at least `HUGE_OUTPUT`, for whole pages.
POOLED_OUTPUT = 4 << 20
LINE = 64
_HUGE_PAGE = 2 << 20

_Result = TypeVar("_Result")
_BYTE = np.dtype(np.uint8)
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_ssize_t.from_address


def _data_field(array: NDArray) -> int:
    return _word_at(id(array) + _DATA_OFFSET).value


# Reading an array's first field is six times faster than asking NumPy, if the address is there.
_probe = np.empty(2)[1:]
address_of: Callable[[NDArray], int] = (
    _data_field if _data_field(_probe) == _probe.ctypes.data else attrgetter("ctypes.data")
)


def aligned_memory(count: int) -> tuple[NDArray, int]:
    """Unwritten bytes for a result, and the offset in them at which `count` aligned ones start."""
    return reclaiming(_result_memory, count)


def aligned_bytes(count: int, alignment: int = 0) -> NDArray:
    """Working memory, which is freed when it is dropped."""
    return reclaiming(_new_bytes, count, alignment)


def new_array(shape: Shape, dtype: DType) -> NDArray:
    """An unwritten result in C order."""
    count = prod(shape) * dtype.itemsize
    if count < ALIGNED_OUTPUT or dtype.hasobject:
        return np.empty(shape, dtype)
    memory, start = aligned_memory(count)
    return np.ndarray(shape, dtype, memory, start)


def empty_pool() -> bool:
    """Frees the idle buffers, and lets the others go with their results. False if unused."""
    was_used = bool(_pool.cache_info().currsize)
    if was_used:
        _pool().clear()
        _pool.cache_clear()
    return was_used


def reclaiming(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls `function`. If memory runs out, it empties the pool and tries once more."""
    try:
        return function(*arguments)
    except MemoryError:
        empty_pool()
    try:
        return function(*arguments)
    except MemoryError:
        empty_pool()  # The second try may have left a buffer in it.
        raise


def _result_memory(count: int) -> tuple[NDArray, int]:
    # The pool is imported on first use, which is not possible while Python shuts down.
    if count >= POOLED_OUTPUT and not sys.is_finalizing():
        return _pool().take(count), 0
    return _new_memory(count)


def _new_memory(count: int, alignment: int = 0) -> tuple[NDArray, int]:
    alignment = alignment or (_HUGE_PAGE if count >= HUGE_OUTPUT else LINE)
    memory = np.empty(min(count + alignment, sys.maxsize), _BYTE)
    return memory, -address_of(memory) % alignment


def _new_bytes(count: int, alignment: int) -> NDArray:
    memory, start = _new_memory(count, alignment)
    return memory[start : start + count]


@cache
def _pool() -> Any:
    pool = lazy_import(f"{__package__}.pool")
    return pool.BufferPool(pool.chosen_limit(), _new_bytes, _HUGE_PAGE)


# After a fork, a write to a kept buffer would copy its pages, which costs more than new ones.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pool.cache_clear)
