"""Resizing."""

from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

from restride._dispatch.call import call
from restride._ops.resize import Resize


def resize(
    x: Any,
    shape: Sequence[SupportsIndex | None] | Mapping[int, SupportsIndex],
    method: str = "bilinear",
    *,
    antialias: bool = True,
    out: Any = None,
) -> Any:
    """Resizes any axes. For uint8, the result has the bits of Pillow's `Image.resize`.

    `shape` has an entry for each axis, where None keeps it, or is a dict from axes to extents.

    >>> rs.resize(np.array([[0, 100, 200, 200]], np.uint8), (None, 2))
    array([[ 71, 186]], dtype=uint8)
    """
    return call(Resize, (shape, method, antialias), x, out, None, ())
