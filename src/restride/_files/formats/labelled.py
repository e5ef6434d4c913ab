"""Describes an xarray `DataArray`, whose attributes follow the CF conventions."""

from typing import Any

import numpy as np
from xarray.coding import times

from ..description import Axis
from . import cf
from .adapter import UNNAMED, Source


def described(source: Source, array: Any) -> Source:
    axes = tuple(_axis(array, name) for name in array.dims)
    description, attributes = cf.describe(array.attrs, source.array.dtype, axes)
    # Its `encoding` is left out: the values that it gives are decoded already.
    others = (f"the coordinate {name!r}" for name in array.coords if name not in array.dims)
    return source._replace(
        name=array.name if isinstance(array.name, str) else UNNAMED,
        attributes=attributes,
        description=description._replace(unread=tuple(others)),
        is_variable=True,
    )


def _axis(array: Any, name: Any) -> Axis:
    if name not in array.coords:
        return cf.named_axis(str(name))
    variable = array.coords[name].variable
    if variable.dtype.kind in "mMO":  # Dates, also those of another calendar, become counts.
        variable = _encoded(variable)
    if variable.dtype.hasobject and not all(isinstance(label, str) for label in variable.values):
        return cf.axis_with(str(name), np.array(list(map(str, variable.values))), variable.attrs)
    return cf.axis_with(str(name), variable.values, variable.attrs)


def _encoded(variable: Any) -> Any:
    for coder in (times.CFDatetimeCoder(), times.CFTimedeltaCoder()):
        variable = coder.encode(variable)
    return variable
