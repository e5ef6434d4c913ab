"""A caller's constant, as the bytes of an element."""

import warnings
from typing import Any

import numpy as np

from restride._ir.arguments import shown
from restride._ir.conversion import is_complex, is_number
from restride._ir.view import DType, NDArray
from restride._support.errors import mismatch


class FillValue:
    """Hashable, and apart from values that are equal but have other bits, as 0.0 and -0.0."""

    def __init__(self, value: Any, name: str) -> None:
        self.value, self._name = value, name
        self._key = _bits(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FillValue) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def as_bytes(self, dtype: DType) -> bytes:
        """A float may be rounded to a float dtype; any other change of value is refused."""
        value = self.value
        if type(value) is int and value == 0:
            return bytes(dtype.itemsize)
        try:
            with warnings.catch_warnings(action="ignore"):
                given = np.asarray(value)
                held = np.array(value, dtype) if dtype.names else given.astype(dtype)
                fits = held.ndim == 0 and _holds(held, given)
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            raise mismatch(self._name, shown(value), f"a value that {dtype} can hold")
        return held.tobytes()


def _bits(value: Any) -> tuple[Any, ...]:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, (float, complex)):  # Every NaN has the same `repr`.
        return type(value), np.array(value).tobytes()
    return type(value), tuple(map(_bits, value)) if isinstance(value, tuple) else repr(value)


def _holds(held: NDArray, given: NDArray) -> bool:
    if held.dtype == given.dtype:
        return True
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
