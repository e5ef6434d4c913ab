"""Reads an index of a `Lazy` as a view, and at most one `take`."""

from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from restride._ir.view import NDArray
from restride._ops.indices import as_integer_array
from restride._ops.take import Take

from . import fallback

BASIC_NUMBERS: set[type] = {int, np.int64, np.int32, np.intp}
BASIC_INDICES = {slice, NoneType, EllipsisType, *BASIC_NUMBERS}


def sliced(x: NDArray, entries: tuple[Any, ...]) -> NDArray:
    """With an ellipsis, NumPy gives an array even for one element."""
    return x[entries if ... in entries else (*entries, ...)]


def _moved_first(x: NDArray, axis: int, count: int) -> NDArray:
    return np.moveaxis(x, range(axis, axis + count), range(count))


def _are_indices(array: Any, for_tensor: bool) -> bool:
    """A tensor takes bytes as a mask."""
    dtype = getattr(array, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind == "i" or (dtype.kind == "u" and not for_tensor)
    return str(dtype).startswith("torch.int")


def indexed(x: Any, given: tuple[Any, ...]) -> Any:
    entries = [int(n) if isinstance(n, np.integer) else fallback.computed(n) for n in given]
    arrays = [at for at, entry in enumerate(entries) if type(entry) not in BASIC_INDICES]
    if not arrays:
        return x._viewed(sliced, tuple(entries))
    at, indices = arrays[0], as_integer_array(entries[arrays[0]])
    if len(arrays) > 1 or not _are_indices(indices, x._is_tensor()):
        return x.compute()[tuple(entries)]
    entries[at] = slice(None)
    view = x._viewed(sliced, tuple(entries)) if len(entries) > 1 or not x.ndim else x
    made = [type(entry) is not int for entry in entries]  # Whether it gives an axis.
    axis = view.ndim - sum(made[at:]) if ... in entries[:at] else sum(made[:at])
    result = view._then(Take, (axis, "raise"), None, (indices,))
    # In NumPy, the array's axes come first if a slice lies between it and an integer.
    places = [place for place, is_axis in enumerate(made) if place == at or not is_axis]
    if places[-1] - places[0] >= len(places) and not x._is_tensor():
        return result._viewed(_moved_first, axis, indices.ndim)
    return result
