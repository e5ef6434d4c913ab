"""Takes a description, and the attributes that have an entry for each axis, through a move."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from restride._ir.view import Shape
from restride._ops.pattern import named_groups
from restride._ops.rearrange import Rearrange
from restride._ops.transpose import Transpose

from .description import Axis, Description
from .selection import Selection, kept_axes

# A list that is as long as the rank may be so by chance, so its name must speak of axes too.
_OF_STEPS = re.compile(
    r"(^|_)(axis|axes|dims?|dimensions?|resolutions?|scales?|spacings?|units?"
    r"|(element|voxel|pixel)_?sizes?)(_|$)"
)
_OF_PLACES = re.compile(r"(^|_)(offsets?|origins?|translat(e|ion)|shape|chunk(s|sizes))(_|$)")
_LONGEST_JSON = 1 << 16

# For each axis of the result: the source's axis, or the pattern's name for a split or merged one.
Origins = Sequence[int | str]


def origins_of(op: Transpose | Rearrange, shape: Shape) -> Origins:
    if isinstance(op, Transpose):
        return op.permutation(shape)
    op.infer(shape)
    left, right = named_groups(op.pattern, len(shape))
    return [
        left.index(group)
        if group and group in left
        else "_".join(name for name in group if name.isidentifier())
        for group in right
    ]


def moved(description: Description, origins: Origins, lose: Callable[[str], None]) -> Description:
    for at, axis in enumerate(description.axes):
        if at not in origins and Description((axis._replace(name=None),)).parts():
            lose(f"the description of axis {axis.name or at!r}, which the pattern changes")
    taken = {description.axes[origin].name for origin in origins if isinstance(origin, int)}
    is_unnamed = not any(description.names)
    axes = tuple(
        description.axes[origin]
        if isinstance(origin, int)
        else Axis(origin if origin and origin not in taken else None, is_implied=is_unnamed)
        for origin in origins
    )
    if affine := description.affine:
        if all(axis is None or axis in origins for axis in affine.axes):
            places = tuple(axis if axis is None else origins.index(axis) for axis in affine.axes)
            affine = affine._replace(axes=places)
        else:
            affine = None
            lose("the affine, whose axes the pattern changes")
    return description._replace(axes=axes, affine=affine)


def with_pattern_names(description: Description, op: Rearrange, rank: int) -> Description:
    """A pattern that moves nothing is there to name axes. In others, `c` may be any letter."""
    axes, (left, right) = list(description.axes), named_groups(op.pattern, rank)
    for at, group in enumerate(right if left == right else ()):
        name = group[0] if len(group) == 1 else ""
        if axes[at].name is None and name.isidentifier() and name not in description.names:
            axes[at] = axes[at]._replace(name=name, is_implied=True)
    return description._replace(axes=tuple(axes))


class _UntrueError(Exception):
    """An attribute's entries cannot be made true of the result."""


class _Change(NamedTuple):
    rank: int
    # The source's axis for each of the result's, unless one is split or merged.
    order: list[int] | None
    keeps_steps: bool
    keeps_places: bool


def moved_attributes(
    attributes: Mapping[str, Any],
    shape: Shape,
    selection: Selection,
    origins: Origins,
    lose: Callable[[str], None],
) -> dict[str, Any]:
    kept = kept_axes(selection)
    order = [kept[origin] for origin in origins if isinstance(origin, int)]
    ranges = [(taken, n) for taken, n in zip(selection, shape, strict=True) if type(taken) is range]
    change = _Change(
        len(shape),
        order if len(order) == len(origins) else None,
        all(taken.step == 1 for taken, _ in ranges),
        all(taken == range(extent) for taken, extent in ranges),
    )
    if change == (len(shape), list(range(len(shape))), True, True):
        return dict(attributes)
    followed = {}
    for key, value in attributes.items():
        try:
            followed[key] = _followed(key, value, change)
        except _UntrueError:
            lose(f"the attribute {key!r}, which describes the axes of src")
    return followed


def _followed(key: str, value: Any, change: _Change) -> Any:
    if isinstance(value, Mapping):
        return {inner: _followed(f"{key}_{inner}", entry, change) for inner, entry in value.items()}
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", key).lower()
    if isinstance(value, str) and value[:1] in ("[", "{") and len(value) < _LONGEST_JSON:
        with suppress(ValueError, RecursionError):  # HDF5 and safetensors hold JSON as text.
            parsed = json.loads(value)
            followed = _followed(key, parsed, change)
            return value if followed == parsed else json.dumps(followed)
    is_of_places = bool(_OF_PLACES.search(words))
    is_letters = isinstance(value, str) and bool(re.search(r"(^|_)(axes|axis_order|dims)$", words))
    is_list = isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim)
    if not (is_list or is_letters) or len(value) != change.rank:
        return value
    if not (is_of_places or _OF_STEPS.search(words)):
        return value
    is_text = all(isinstance(entry, (str, bytes)) for entry in value)
    stays_true = is_text or (change.keeps_places if is_of_places else change.keeps_steps)
    if change.order is None or not stays_true:
        raise _UntrueError
    if isinstance(value, np.ndarray):
        return value[change.order]
    entries = [value[axis] for axis in change.order]
    return "".join(entries) if is_letters else entries
