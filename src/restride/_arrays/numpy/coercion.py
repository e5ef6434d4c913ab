"""Views subclasses, buffers, nested numbers and other libraries' host arrays as plain arrays."""

import numbers
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from restride._ir.view import NDArray
from restride._support.arguments import MAX_RANK
from restride._support.errors import NotAnArrayError, ValidationError, mismatch


def as_plain_array(value: Any, name: str, *, must_share: bool) -> NDArray:
    """A plain array over `value`. With `must_share`, one that writes reach `value` through."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray):
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(value, masked.MaskedArray):
            raise NotAnArrayError(f"{name} is a masked array, expected its .data or .filled()")
        return np.asarray(value)
    if isinstance(value, Iterator):
        raise NotAnArrayError(f"{name} is a {kind}, expected an array or a list; pass list({name})")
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
                try:
                    return _from_dlpack(value, name, must_share)
                except ValidationError:
                    if not hasattr(value, "__array__"):
                        raise
            if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
                with suppress(ValueError):
                    array = np.array(value, copy=False if must_share else None, subok=True)
                    return as_plain_array(array, name, must_share=must_share)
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
    level = value if type(value) in (list, tuple) else [value]
    for _ in range(MAX_RANK + 1):
        kinds = set(map(type, level))
        if level is value and kinds in ({int}, {float}):
            with suppress(OverflowError):  # This spares NumPy its own pass to find the dtype.
                return np.fromiter(value, next(iter(kinds)), len(value))
        for kind in kinds:
            is_number = issubclass(kind, (numbers.Number, np.generic)) and not issubclass(
                kind, (str, bytes)
            )
            if not is_number and not issubclass(kind, (list, tuple, range)):
                raise NotAnArrayError(
                    f"{name} is a sequence that holds {kind.__name__}, expected one array or "
                    "nested numbers (stack joins a list of arrays)"
                )
        # Each list is opened once, so one that holds itself does not multiply.
        level = level if any(issubclass(kind, (list, tuple)) for kind in kinds) else []
        nested = {id(item): item for item in level if isinstance(item, (list, tuple))}
        level = [item for sequence in nested.values() for item in sequence]
        if not level:
            try:
                return np.asarray(value)
            except ValueError:
                break
    raise ValidationError(f"{name} is a ragged or endless sequence, expected a regular one")
