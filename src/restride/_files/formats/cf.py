"""The CF conventions, by which netCDF, HDF5 and Zarr state a description in attributes."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from restride._ir.view import DType, NDArray

from ..description import Axis, Description, Part
from .adapter import UNNAMED, Result, groups_above

KEEPS = (
    Part.NAMES
    | Part.SPACING
    | Part.ORIGIN
    | Part.COORDINATES
    | Part.LABELS
    | Part.UNIT
    | Part.SCALE
    | Part.MISSING
    | Part.ATTRIBUTES
    | Part.GROUPS
)
FILL = "_FillValue"
# What netCDF calls an axis that has no name.
_PLACEHOLDER = re.compile(r"phony_dim_[0-9]+")
_TIME_UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_TIME_UNITS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_KINDS: dict[Any, Any] = {"T": "time", "X": "space", "Y": "space", "Z": "space"}


def text_of(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, str) else None


def as_texts(values: Any) -> NDArray:
    """Strings of any length, as an array of a fixed size."""
    return np.array([text_of(value) or "" for value in np.asarray(values).tolist()], str)


def _numbers(value: Any) -> list[Any]:
    """JSON has NaN and the infinities as text."""
    try:
        found = np.ravel(float(value) if isinstance(value, str) else value)
    except ValueError:
        return []
    return list(found) if found.dtype.kind in "biufc" else []


def stored_dtype(dtype: DType, attributes: Mapping[str, Any]) -> DType:
    """Classic netCDF has only signed integers, and no netCDF has booleans."""
    if dtype.kind == "i" and text_of(attributes.get("_Unsigned")) in ("true", "True"):
        return np.dtype(dtype.str.replace("i", "u"))
    is_boolean = dtype == np.int8 and text_of(attributes.get("dtype")) == "bool"
    return np.dtype(bool) if is_boolean else dtype


def _markers(numbers: list[Any], dtype: DType, meant: DType) -> Iterator[Any]:
    """A number that the dtype cannot hold marks nothing."""
    for number in numbers:
        with np.errstate(all="ignore"):
            marker = np.asarray(number.real if dtype.kind != "c" else number).astype(dtype)
        if dtype.kind in "fc":
            if np.isinf(marker) == np.isinf(number):
                yield marker[()]
        elif number in (marker, marker.astype(meant)):
            yield marker.astype(meant)[()]


def describe(
    attributes: Mapping[str, Any], dtype: DType, axes: tuple[Axis, ...] = ()
) -> tuple[Description, dict[str, Any]]:
    """The description, and the attributes that are no part of it."""
    rest, meant = dict(attributes), stored_dtype(dtype, attributes)
    if meant != dtype:
        del rest["dtype" if meant.kind == "b" else "_Unsigned"]
    if (unit := text_of(rest.get("units"))) is not None:
        del rest["units"]
    if dtype.kind not in "iufc":
        return Description(axes, unit), rest
    scale, offset = (
        _numbers(rest.pop(key))[0] if len(_numbers(rest.get(key))) == 1 else None
        for key in ("scale_factor", "add_offset")
    )
    keys = [key for key in (FILL, "missing_value") if _numbers(rest.get(key))]
    numbers = [number for key in keys for number in _numbers(rest.pop(key))]
    markers = {marker.tobytes(): marker for marker in _markers(numbers, dtype, meant)}
    return Description(axes, unit, scale, offset, tuple(markers.values())), rest


def named_axis(name: str | None) -> Axis:
    return Axis(name) if name and not _PLACEHOLDER.fullmatch(name) else Axis()


def axis_with(name: str | None, values: NDArray, attributes: Mapping[str, Any]) -> Axis:
    """The axis that has these coordinates."""
    meaning, rest = describe(attributes, values.dtype)
    if values.dtype.kind in "OSTU":
        values = as_texts(values)
    else:
        values = values.astype(stored_dtype(values.dtype, attributes))
        is_missing = np.isin(values, meaning.missing) if meaning.missing else np.False_
        if Part.SCALE in meaning.parts():
            values = values * np.float64(meaning.scale or 1) + (meaning.offset or 0)
        if is_missing.any():
            values = np.where(is_missing, np.nan, values)
    is_time = " since " in (meaning.unit or "")
    kind: Any = "time" if is_time else _KINDS.get(text_of(rest.get("axis")))
    axis = named_axis(name)._replace(kind=kind, unit=meaning.unit, attributes=rest)
    # Coordinates that were made from a spacing say so.
    if values.dtype == float and values.size and len(step := _numbers(rest.get("spacing"))) == 1:
        others = {key: value for key, value in rest.items() if key != "spacing"}
        even = axis._replace(spacing=float(step[0]), origin=float(values[0]), attributes=others)
        if np.array_equal(np.asarray(even.positions(len(values))), values):
            return even
    return axis._replace(coordinates=values)


def attributes_of(result: Result) -> dict[str, Any]:
    """The result's attributes, with those that say what its numbers mean."""
    meaning = result.description
    for axis in meaning.axes:
        if axis.attributes and axis.positions(0) is None and not axis.origin:
            result.lose(f"the attributes of axis {axis.name!r}, which has no coordinates")
    stated = {"units": meaning.unit, "scale_factor": meaning.scale, "add_offset": meaning.offset}
    if meaning.missing:
        markers = np.array(meaning.missing).astype(result.dtype.newbyteorder("="))
        stated[FILL] = markers[0]
        if len(markers) > 1:
            stated["missing_value"] = markers[1] if len(markers) == 2 else markers[1:]
    return {**result.attributes, **{k: value for k, value in stated.items() if value is not None}}


def dimension_names(result: Result) -> list[str]:
    """A placeholder's number holds its extent, as the arrays of a group share their dimensions."""
    return [
        axis.name.replace("/", "_") if axis.name else f"phony_dim_{extent}{at:02}"
        for at, (axis, extent) in enumerate(zip(result.description.axes, result.shape, strict=True))
    ]


def coordinates_of(axis: Axis, extent: int) -> tuple[NDArray, dict[str, Any]] | None:
    """The values and the attributes of the array that holds an axis's coordinates."""
    if axis.spacing is None and axis.coordinates is None and axis.origin:
        axis = axis._replace(spacing=1.0)
    values = axis.positions(extent)
    if values is None:
        return None
    stated = {"units": axis.unit, "spacing": axis.spacing if axis.coordinates is None else None}
    attributes = {**axis.attributes, **{k: v for k, v in stated.items() if v is not None}}
    if values.dtype.kind in "mM":
        return as_counts(values, attributes)
    return as_texts(values) if values.dtype.kind in "OSTU" else values, attributes


def places_for(array: str, dimension: str) -> list[str]:
    """Where an array's coordinates may lie: in its own group, or else in the nearest above."""
    return [posixpath.join(group, dimension) for group in groups_above(array)[::-1] or [UNNAMED]]


def as_counts(times: NDArray, attributes: dict[str, Any]) -> tuple[NDArray, dict[str, Any]]:
    """NumPy's dates or durations, as numbers of a unit."""
    code = np.datetime_data(times.dtype)[0]
    code = code if code in _TIME_UNITS else "D"
    stated = {"units": _TIME_UNITS[code]}
    if times.dtype.kind == "M":
        stated = {"units": f"{stated['units']} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return times.astype(f"{times.dtype.kind}8[{code}]").view(np.int64), attributes | stated
