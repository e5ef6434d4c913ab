"""Keeps apart the axes of a file's arrays that have one name and differ in their positions."""

import posixpath
from hashlib import sha256
from itertools import count
from typing import Any

import numpy as np

from restride._ir.view import Shape

from .description import Axis, Description


class SharedAxes:
    """The arrays of a group find their coordinates by name, so another `x` becomes `x_1`."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str, Any], str] = {}
        self._taken: set[tuple[str, str]] = set()

    def apart(self, array: str, description: Description, shape: Shape) -> Description:
        group, own = posixpath.split(array)
        if description.names == (own,):  # It holds the coordinates itself.
            return description
        axes = (self._apart(group, a, n) for a, n in zip(description.axes, shape, strict=True))
        return description._replace(axes=tuple(axes))

    def _apart(self, group: str, axis: Axis, extent: int) -> Axis:
        if not axis.name:
            return axis
        values = axis.coordinates
        digest = None if values is None else sha256(np.asarray(values).tobytes()).digest()
        key = group, axis.name, (extent, axis.unit, axis.spacing, axis.origin or 0, digest)
        if key not in self._names:
            names = (f"{axis.name}_{n}" if n else axis.name for n in count())
            self._names[key] = next(name for name in names if (group, name) not in self._taken)
            self._taken.add((group, self._names[key]))
        return axis._replace(name=self._names[key])
