"""A caller's constant, as the bytes of an element."""

from functools import lru_cache
from typing import Any

import numpy as np

from restride._ir.conversion import is_complex, is_number
from restride._ir.evaluate import as_numbers, converted
from restride._ir.view import DType, NDArray
from restride._support.arguments import shown
from restride._support.errors import mismatch
from restride._support.narrow_types import NARROW_TYPES, numpy_dtype
from restride._support.quiet import quietly


class FillValue:
    """Hashable, and apart from values that are equal but have other bits, as 0.0 and -0.0."""

    def __init__(self, value: Any, name: str) -> None:
        self.value, self._name = _snapshot(value), name
        self.is_zero = type(value) is int and value == 0  # It stands for zero bytes of any dtype.
        self._key = _bits(self.value)
        self._bytes: dict[DType, bytes] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FillValue) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> Any:
        return FillValue, (self.value, self._name)

    def as_bytes(self, dtype: DType) -> bytes:
        """A float may be rounded to a float dtype; any other change of value is refused."""
        if self.is_zero:
            return bytes(dtype.itemsize)
        if dtype not in self._bytes:
            held = quietly(_held, self.value, dtype)
            if held is None:
                raise mismatch(self._name, shown(self.value), f"a value that {dtype} can hold")
            self._bytes[dtype] = held.tobytes()
        return self._bytes[dtype]


def fill_value(value: Any, name: str) -> FillValue:
    """Operations share an integer's, and with it the bytes that it has worked out."""
    return _shared(value, name) if type(value) is int else FillValue(value, name)


_shared = lru_cache(maxsize=64)(FillValue)


def _snapshot(value: Any) -> Any:
    """An array or a tensor may change after the call, and a cached operation must not."""
    if isinstance(value, (np.ndarray, np.void)):
        return value.copy()
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic):
        return value.item()
    return value


def _bits(value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.dtype, value.shape, value.tobytes()
    if type(value) in (float, complex):
        return type(value), np.array(value).tobytes()
    if type(value) in (int, bool, str, bytes, type(None)):
        return type(value), value
    if type(value) in (tuple, list):
        return type(value), tuple(map(_bits, value))
    return object()  # Any other object may change, or equal one that differs. It matches nothing.


def _held(value: Any, dtype: DType) -> NDArray | None:
    try:
        given = np.asarray(value)
        if given.dtype.kind == "c" and is_number(dtype) and not is_complex(dtype):
            if given.imag.any():
                return None
            given = given.real  # NumPy would warn of the lost imaginary part.
        if dtype.names:
            held = np.array(value, dtype)
        elif dtype.name in NARROW_TYPES and is_number(dtype) and given.dtype != dtype:
            held = converted(given, dtype)
        else:
            held = given.astype(numpy_dtype(dtype))
        return held if held.ndim == 0 and _holds(held, given) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _holds(held: NDArray, given: NDArray) -> bool:
    if held.dtype == given.dtype:
        return True
    held = as_numbers(held)
    if held.dtype.names:  # One number goes to every field; a tuple has one for each.
        parts = given if given.ndim else [given] * len(held.dtype.names)
        pairs = zip(held.dtype.names, parts, strict=True)
        return all(_holds(np.asarray(held[name].flat[0]), np.asarray(part)) for name, part in pairs)
    if not is_number(held.dtype):
        return bool(held.astype(given.dtype) == given) or str(held) == "NaT" == str(given)
    if given.dtype.kind in "SUmM" or given.item() is None:
        return False
    if held.dtype.kind in "biu":
        return bool(held.item() == given.item())
    was, now = complex(given.item()), complex(held.item())
    same_kind = (np.isnan(was), np.isinf(was)) == (np.isnan(now), np.isinf(now))
    return bool(same_kind and (is_complex(held.dtype) or not was.imag))


ZERO = FillValue(0, "")
