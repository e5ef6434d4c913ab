"""Reads the integers, axes, shapes and dtypes that callers pass."""

import reprlib
import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import index
from typing import Any, SupportsIndex, cast

import numpy as np

from .errors import BadAxisError, mismatch
from .narrow_types import NARROW_TYPES, NarrowType, numpy_dtype

Shape = tuple[int, ...]
DType = np.dtype[Any]  # Or a `NarrowType`, which answers for one.
Integers = SupportsIndex | Iterable[SupportsIndex]
MAX_RANK = 64
MAX_BYTES = sys.maxsize
_MAX_INTEGERS = 1 << 22  # Ends an endless range; no argument can be that long.


def shown(value: object) -> str:
    """A caller's value for an error message, cut short if it is long."""
    return reprlib.repr(value)


def _index(value: Any) -> int:
    # `index` would fix a tracer's symbolic extent to its present value.
    return value if type(value).__name__ == "SymInt" else index(value)


def as_integer(value: Any, name: str, minimum: int | None = None) -> int:
    try:
        number = _index(value)
    except TypeError:
        raise mismatch(name, shown(value), "an integer") from None
    if minimum is not None and number < minimum:
        raise mismatch(name, number, f"at least {minimum}")
    return number


def as_integers(values: Any, name: str, minimum: int | None = None) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    try:
        if isinstance(values, (tuple, list)):
            numbers = tuple(map(_index, values))
        elif isinstance(values, Sequence) or getattr(values, "ndim", False):
            numbers = tuple(map(index, islice(values, _MAX_INTEGERS)))
        else:
            numbers = (_index(values),)
    except TypeError:
        raise mismatch(name, shown(values), "an integer or a sequence of integers") from None
    if minimum is not None and any(number < minimum for number in numbers):
        raise mismatch(name, numbers, f"integers of at least {minimum}")
    return numbers


def as_axes(values: Any, name: str) -> tuple[int, ...]:
    """Unlike an extent, an axis is never left symbolic."""
    return tuple(map(int, as_integers(values, name)))


def resolve_axis(axis: int, rank: int, name: str = "axis") -> int:
    if not -rank <= axis < rank:
        expected = f"one from {-rank} to {rank - 1}" if rank else "none, as the rank is 0"
        raise BadAxisError(f"{name} has axis {axis}, expected {expected}")
    return axis % rank


def resolve_axes(axes: Sequence[int], rank: int, name: str = "axes") -> tuple[int, ...]:
    resolved = tuple([resolve_axis(axis, rank, name) for axis in axes])
    if len(set(resolved)) != len(resolved):
        raise BadAxisError(f"{name} is {tuple(axes)}, expected no axis twice")
    return resolved


def require_rank(shape: Shape, minimum: int, name: str) -> None:
    if len(shape) < minimum:
        raise mismatch(f"the shape of {name}", shape, f"at least {minimum} axes")


def require_allocatable(shape: Shape, dtype: DType, name: str) -> None:
    """Applies NumPy's limits, which count an empty array's other axes too."""
    if len(shape) > MAX_RANK:
        raise mismatch(f"the rank of {name}", len(shape), f"at most {MAX_RANK}")
    nbytes = dtype.itemsize or 1
    for extent in shape:
        nbytes *= extent or 1
    if nbytes > MAX_BYTES:
        raise mismatch(f"the shape of {name}", shape, "one whose size in bytes does not overflow")


def dtype_name(text: str) -> str:
    """NumPy's spelling of a name such as `Float32`, `fp16` or `bf16`."""
    name = text.lower()
    family, size = name[:2], name[2:]
    if family in ("fp", "bf") and (size in ("16", "32", "64") or size.startswith("8_e")):
        return ("bfloat" if family == "bf" else "float") + size
    # The case of NumPy's one-letter codes has a meaning.
    words = "int", "uint", "float", "bfloat", "complex", "bool", "double", "half"
    return name if name.startswith(words) else text


def as_dtype(value: Any, name: str = "dtype") -> DType:
    """Reads a name, or a NumPy, ml_dtypes or PyTorch dtype. It may give a `NarrowType`."""
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    if isinstance(value, str):
        value = dtype_name(value)
        value = NARROW_TYPES.get(value, value)
    if type(value) is NarrowType:
        return cast(DType, value)
    try:
        dtype: DType | None = None if value is None else np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype.subdtype is not None or (dtype.kind in "SU" and not dtype.itemsize):
        raise mismatch(name, shown(value), "the dtype of one element, such as 'float32'")
    return dtype


def as_numpy_dtype(value: Any, name: str = "dtype") -> DType:
    """`as_dtype`, for a library whose arrays have NumPy's dtypes."""
    return numpy_dtype(as_dtype(value, name))
