"""Decides whether views share bytes. It never reads them, so addresses may be a device's."""

from types import SimpleNamespace

import numpy as np
from numpy.exceptions import TooHardError

from .view import DType, NDArray, View

# The exact question is NP-complete. Past this much search the answer is "they may".
_MAX_WORK = 100_000


def as_numpy(view: View, address: int, owner: object = None) -> NDArray:
    """An array of raw elements over memory that `owner`, or else the caller, keeps alive."""
    interface = {
        "version": 3,
        "shape": view.shape,
        "strides": view.strides,
        "typestr": f"|V{view.dtype.itemsize}",
        "data": (address, False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def share_bytes(first: View, second: View, distance: int) -> bool:
    """Whether two views meet if the second's origin is `distance` bytes after the first's."""
    anywhere = 1 << 62
    arrays = as_numpy(first, anywhere), as_numpy(second, anywhere + distance)
    try:
        return bool(np.shares_memory(*arrays, max_work=_MAX_WORK))  # type: ignore[arg-type]
    except (TooHardError, OverflowError):
        return True


def overlaps_itself(view: View) -> bool:
    if view.nbytes == 0 or _is_nested(view):
        return False
    # Two elements that collide differ first on some axis. Shift both so that one is at index 0.
    while view.shape:
        head, rest = view.select(0, 0), view.narrow(0, 1, view.shape[0] - 1)
        if share_bytes(head, rest, view.strides[0]):
            return True
        view = head
    return False


def _is_nested(view: View) -> bool:
    covered = view.dtype.itemsize
    for stride, extent in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if extent > 1:
            if stride < covered:
                return False
            covered += (extent - 1) * stride
    return True


def has_gaps(dtype: DType) -> bool:
    """Whether a record has bytes that belong to no field, and so perhaps to another view."""
    if dtype.fields is None:
        return dtype.subdtype is not None and has_gaps(dtype.base)
    covered = 0
    for field, offset, *_ in sorted(dtype.fields.values(), key=lambda entry: entry[1]):
        if offset > covered or has_gaps(field):
            return True
        covered = max(covered, offset + field.itemsize)
    return covered < dtype.itemsize
