"""Decides whether views share bytes. It never reads memory, so it works for any device."""

from types import SimpleNamespace

import numpy as np
from numpy.exceptions import TooHardError

from .view import DType, NDArray, View

# The exact question is NP-complete. After this much search, the views are assumed to overlap.
_MAX_WORK = 100_000


def as_numpy(view: View, address: int, owner: object = None) -> NDArray:
    """Returns an array of raw elements at `address`. `owner` or the caller must keep it alive."""
    interface = {
        "version": 3,
        "shape": view.shape,
        "strides": view.strides,
        "typestr": f"|V{view.dtype.itemsize}",
        "data": (address, False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def share_bytes(first: View, second: View, distance: int) -> bool:
    """Whether two views may overlap if the second starts `distance` bytes after the first."""
    anywhere = 1 << 62
    arrays = as_numpy(first, anywhere), as_numpy(second, anywhere + distance)
    try:
        return bool(np.shares_memory(*arrays, max_work=_MAX_WORK))  # type: ignore[arg-type]
    except (TooHardError, OverflowError):
        return True


def overlaps_itself(view: View) -> bool:
    if view.nbytes == 0 or _is_nested(view):
        return False
    # Two elements that collide have a first axis on which their indices differ. Both can be shifted
    # along it until one is at index 0, so it is enough to compare index 0 with the rest.
    while view.shape:
        head, rest = view.select(0, 0), view.narrow(0, 1, view.shape[0] - 1)
        if share_bytes(head, rest, view.strides[0]):
            return True
        view = head
    return False


def _is_nested(view: View) -> bool:
    """Whether each stride steps over all the bytes that the smaller strides cover."""
    covered = view.dtype.itemsize
    for stride, extent in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if extent > 1:
            if stride < covered:
                return False
            covered += (extent - 1) * stride
    return True


def has_gaps(dtype: DType) -> bool:
    """Whether a structured dtype has bytes outside its fields, which another view may own."""
    if dtype.fields is None:
        return dtype.subdtype is not None and has_gaps(dtype.base)
    covered = 0
    for field, offset, *_ in sorted(dtype.fields.values(), key=lambda entry: entry[1]):
        if offset > covered or has_gaps(field):
            return True
        covered = max(covered, offset + field.itemsize)
    return covered < dtype.itemsize
