"""NumPy arrays, and everything else on the host that NumPy can view."""

import ctypes
import numbers
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from restride._ir.arguments import MAX_RANK
from restride._ir.operands import Arrays, Glance, Library, glance_at, one_array
from restride._ir.view import NDArray, Room, View, dense_strides
from restride._support.errors import NotAnArrayError, ValidationError, mismatch

_HUGE_PAGE = 2 << 20
# NumPy asks Linux for huge pages from 4 MiB up. Only those that lie wholly inside are granted.
HUGE_OUTPUT = 4 << 20
# Below this, aligning costs more than the split stores that it saves.
_ALIGNED_OUTPUT = 128 << 10
_LINE = 64

_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_ssize_t.from_address


def address_of(array: NDArray) -> int:
    """`array.ctypes.data`, six times faster. The field is part of NumPy's binary interface."""
    return _word_at(id(array) + _DATA_OFFSET).value


def aligned_bytes(count: int) -> NDArray:
    alignment = _HUGE_PAGE if count >= HUGE_OUTPUT else _LINE
    memory = np.empty(min(count + alignment, sys.maxsize), np.uint8)
    start = -address_of(memory) % alignment
    return memory[start : start + count]


class _NumPy(Library):
    def describe(self, array: Any, name: str, output: bool) -> Arrays:
        if type(array) is not np.ndarray:
            array = _as_plain_array(array, name, must_share=output)
        if output and not array.flags.writeable:
            raise mismatch(name, "read-only", "a writable array")
        address = address_of(array)
        return one_array(array, address, array.shape, array.strides, array.dtype, "cpu", self)

    def glance(self, array: Any, output: bool) -> Glance | None:
        if type(array) is not np.ndarray or (output and not array.flags.writeable):
            return None
        dtype = array.dtype  # Equal ones may differ in their metadata, or as long and long long.
        variant = id(dtype) if dtype.metadata or dtype.names else dtype.char
        layout = array.shape, array.strides, dtype, variant
        return glance_at(array, _word_at(id(array) + _DATA_OFFSET).value, layout, "cpu", self)

    def allocate(self, view: View, like: Arrays, room: Room | None = None) -> Arrays:
        shape, strides, dtype, _ = view
        if room := _aligned_room(view, room):
            array = np.ndarray(shape, dtype, aligned_bytes(room[1]), room[0], strides)
        else:
            array = np.empty(shape, dtype)
        return Arrays((array,), (address_of(array),), (view,), "cpu", self)


@lru_cache(maxsize=256)
def _aligned_room(view: View, room: Room | None) -> Room | None:
    """None if a plain new array will do."""
    offset, nbytes = room or view.room()
    if nbytes >= _ALIGNED_OUTPUT or nbytes != view.nbytes:
        return offset, nbytes
    is_dense = not nbytes or view.strides == dense_strides(view.shape, view.dtype.itemsize)
    return None if is_dense else (offset, nbytes)


NUMPY = _NumPy()


def _as_plain_array(value: Any, name: str, *, must_share: bool) -> NDArray:
    """A plain array over `value`. With `must_share`, one that writes reach `value` through."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray):
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(value, masked.MaskedArray):
            raise NotAnArrayError(f"{name} is a masked array, expected its .data or .filled()")
        return np.asarray(value)
    if hasattr(value, "__dask_graph__"):  # Viewing it would compute all of it, unasked.
        raise NotAnArrayError(f"{name} is a lazy Dask {kind}, expected an array in memory")
    if isinstance(value, (numbers.Number, np.generic, list, tuple, range)):
        if not must_share and not isinstance(value, (str, np.bytes_)):
            return _from_numbers(value, name)
    elif not isinstance(value, (str, Mapping, type)):
        try:
            return np.asarray(memoryview(value))
        except (TypeError, ValueError, BufferError):
            if hasattr(value, "__dlpack__") and not hasattr(value, "__array_interface__"):
                return _from_dlpack(value, name, must_share)
            if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
                with suppress(ValueError):
                    array = np.array(value, copy=False if must_share else None, subok=True)
                    return _as_plain_array(array, name, must_share=must_share)
    raise NotAnArrayError(f"{name} is of type {kind}, expected an array")


def _from_dlpack(value: Any, name: str, must_share: bool) -> NDArray:
    try:
        # Without `copy=False` a producer may export a copy, and writes to that would be lost.
        # NumPy 2.0 lacks the keyword, but treats every export as read-only.
        strict = must_share and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
        return np.from_dlpack(value, copy=False) if strict else np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        expected = f"one in host memory that NumPy can view ({error})"
        raise mismatch(name, f"a DLPack array of type {type(value).__name__}", expected) from None


def _from_numbers(value: Any, name: str) -> NDArray:
    level = [value]
    for _ in range(MAX_RANK + 1):
        for kind in set(map(type, level)):
            is_number = issubclass(kind, (numbers.Number, np.generic)) and not issubclass(
                kind, (str, bytes)
            )
            if not is_number and not issubclass(kind, (list, tuple, range)):
                raise NotAnArrayError(
                    f"{name} is a sequence that holds {kind.__name__}, expected one array or "
                    "nested numbers (stack joins a list of arrays)"
                )
        # Each list is opened once, so one that holds itself does not multiply.
        nested = {id(item): item for item in level if isinstance(item, (list, tuple))}
        level = [item for sequence in nested.values() for item in sequence]
        if not level:
            try:
                return np.asarray(value)
            except ValueError:
                break
    raise ValidationError(f"{name} is a ragged or endless sequence, expected a regular one")
