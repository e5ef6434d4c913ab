"""Reads `select`, and describes the part of an array that it takes."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from restride._ir.view import Shape
from restride._support.arguments import as_integer, shown
from restride._support.errors import BadIndexError, mismatch

from .axis_names import Names, by_number
from .description import Affine, Axis, Description

# For each axis, the indices that are taken. A single index removes its axis.
Selection = tuple[range | int, ...]


def as_selection(select: Any, shape: Shape, names: Names, where: str) -> Selection:
    given = {} if select is None else by_number(select, names, "select", where)
    return tuple(
        _taken(given.get(at, slice(None)), extent, f"axis {names[at] or at!r} of {where}")
        for at, extent in enumerate(shape)
    )


def _taken(index: Any, extent: int, axis: str) -> range | int:
    if isinstance(index, slice):
        try:
            return range(extent)[index]
        except (TypeError, ValueError):
            raise mismatch("select", shown(index), "integers, and a step other than 0") from None
    number = as_integer(index, "an index in select")
    if not -extent <= number < extent:
        raise BadIndexError(f"select has the index {number}, but {axis} has {extent} elements")
    return number % extent


def everything(shape: Shape) -> Selection:
    return tuple(map(range, shape))


def kept_axes(selection: Selection) -> list[int]:
    return [at for at, taken in enumerate(selection) if isinstance(taken, range)]


def selected(description: Description, selection: Selection, shape: Shape) -> Description:
    axes = tuple(
        axis if taken == range(extent) else _part_of(axis, taken)
        for axis, taken, extent in zip(description.axes, selection, shape, strict=True)
        if isinstance(taken, range)
    )
    affine = description.affine and _affine_of_part(description.affine, selection)
    return description._replace(axes=axes, affine=affine)


def lost_by(
    selection: Selection, description: Description, shape: Shape, beside: Container[str | None]
) -> Iterator[str]:
    """What `selected` leaves out. The coordinates of the axes in `beside` are arrays of dst."""
    in_world = description.affine.axes if description.affine else ()
    for at, (axis, taken) in enumerate(zip(description.axes, selection, strict=True)):
        which = f"axis {axis.name or at!r}"
        if taken == range(shape[at]):
            continue
        is_placed = axis.positions(0) is not None or axis.origin or axis.tints
        if axis.colour:
            yield f"the colour model of {which}, of which select takes a part"
        if isinstance(taken, range):
            if taken.start and axis.origin and axis.spacing is None:
                yield f"the origin of {which}, of which select takes a part"
        elif is_placed and at not in in_world and axis.name not in beside:
            yield f"the coordinate of {which}, which select removes"


def _part_of(axis: Axis, taken: range) -> Axis:
    spacing, origin = axis.spacing, axis.origin
    if taken.start:
        origin = None if spacing is None else (origin or 0.0) + taken.start * spacing
    return axis._replace(
        spacing=spacing and spacing * taken.step,
        origin=origin,
        coordinates=None if axis.coordinates is None else axis.coordinates[np.array(taken, int)],
        colour=None,
        tints=axis.tints and tuple(axis.tints[at] for at in taken),
    )


def _affine_of_part(affine: Affine, selection: Selection) -> Affine:
    to_source, kept = np.eye(4), kept_axes(selection)
    for column, axis in enumerate(affine.axes):
        taken = 0 if axis is None else selection[axis]
        start, step = (taken.start, taken.step) if isinstance(taken, range) else (taken, 1)
        to_source[column, column], to_source[column, 3] = step, start
    axes = tuple(kept.index(axis) if axis in kept else None for axis in affine.axes)
    return affine._replace(matrix=affine.matrix @ to_source, axes=axes)
