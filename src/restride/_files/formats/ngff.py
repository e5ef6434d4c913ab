"""OME-NGFF 0.4 and 0.5: the attributes by which a Zarr group describes an image."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from restride._ir.view import Shape
from restride._support.errors import ValidationError

from ..description import Axis
from .adapter import UNNAMED, Groups, Result, of_group

_KINDS = {
    **dict.fromkeys(("t", "time"), "time"),
    **dict.fromkeys(("c", "channel"), "channel"),
    **dict.fromkeys(("z", "y", "x", "lat", "lon", "latitude", "longitude"), "space"),
}
_RANKS = {"time": 0, "channel": 1, None: 1, "space": 2}
# An image's type and metadata tell how its coarser levels were made, and go with those.
_IMAGE_KEYS = {
    *("axes", "datasets", "coordinateTransformations", "name"),
    *("version", "@type", "type", "metadata"),
}
_OWN_KEYS = ("ome", "multiscales", "omero")
_LABEL = "image-label"
_WHITE = "FFFFFF"
_PRIMARIES = {"rgb": ("FF0000", "00FF00", "0000FF")}


def _images(attributes: Mapping[str, Any]) -> list[Any]:
    ome = attributes.get("ome", attributes)
    images = ome.get("multiscales") if isinstance(ome, dict) else None
    if not isinstance(images, list):
        return []
    return [image for image in images if isinstance(image, dict) and image.get("datasets")]


def without_image(attributes: dict[str, Any]) -> dict[str, Any]:
    if not (images := _images(attributes)):
        return attributes
    stated = {key: value for image in images for key, value in image.items()}
    rest = {key: value for key, value in stated.items() if key not in _IMAGE_KEYS}
    rest |= {k: v for k, v in attributes.get("ome", {}).items() if k != "version"} | attributes
    return {key: value for key, value in rest.items() if key not in _OWN_KEYS}


def levels(attributes: Mapping[str, Any]) -> list[str]:
    """The paths of a group's one image, from the finest level on."""
    images = _images(attributes)
    return [str(level["path"]) for level in images[0]["datasets"]] if len(images) == 1 else []


def read_level(
    attributes: Mapping[str, Any], path: str, shape: tuple[int, ...]
) -> tuple[tuple[Axis, ...], dict[str, Any]] | None:
    """The axes of the array at `path` in a group, and its image's name and settings for showing."""
    for image in _images(attributes):
        for level in image["datasets"]:
            if level["path"] == path and len(image.get("axes", ())) == len(shape):
                omero = attributes.get("ome", attributes).get("omero")
                channels = (omero or {}).get("channels", [])
                axes = (
                    _with_channels(axis, channels) if len(channels) == extent else axis
                    for axis, extent in zip(_axes(image, level), shape, strict=True)
                )
                stated = {"name": image.get("name"), "omero": omero}
                return tuple(axes), {key: value for key, value in stated.items() if value}
    return None


def _axes(image: Any, level: Any) -> list[Axis]:
    entries = [entry if isinstance(entry, dict) else {"name": entry} for entry in image["axes"]]
    scale, shift = np.ones(len(entries)), np.zeros(len(entries))
    for owner in (level, image):
        for step in owner.get("coordinateTransformations") or ():
            factor = step.get("scale", 1)
            scale, shift = scale * factor, shift * factor + step.get("translation", 0)
    return [
        Axis(
            entry["name"],
            entry.get("type") if entry.get("type") in _RANKS else None,
            # The standard asks for a scale of 1 where none is known.
            float(spacing) if spacing != 1 or origin or entry.get("unit") else None,
            float(origin) or None,
            entry.get("unit"),
            attributes={} if entry.get("type") in _RANKS else {"type": entry["type"]},
        )
        for entry, spacing, origin in zip(entries, scale, shift, strict=True)
    ]


def _with_channels(axis: Axis, channels: list[Any]) -> Axis:
    if _kind(axis) != "channel":
        return axis
    labels, tints = ([channel.get(key) for channel in channels] for key in ("label", "color"))
    return axis._replace(
        coordinates=np.array([label or "" for label in labels]) if any(labels) else None,
        tints=tuple(tints) if all(tints) and set(tints) != {_WHITE} else None,
    )


def _kind(axis: Axis) -> str | None:
    return axis.kind or ("channel" if axis.colour else _KINDS.get((axis.name or "").lower()))


def _type(axis: Axis) -> str | None:
    """The standard allows one axis a type of its own."""
    own = axis.attributes.get("type")
    return _kind(axis) or (own if isinstance(own, str) and own not in _RANKS else None)


def axes_of_space(axes: tuple[Axis, ...]) -> list[int]:
    return [at for at, axis in enumerate(axes) if _kind(axis) == "space"]


def has_labels(groups: Groups) -> bool:
    """Whether an image below these groups numbers objects."""
    return any(_LABEL in attributes for attributes in groups.values())


def require_allowed(axes: tuple[Axis, ...]) -> None:
    """The axes of space may be in any order, as the standard only recommends z, y, x."""
    if not all(axis.name for axis in axes):
        raise ValidationError(
            "OME-Zarr needs a name for each axis, and src has none for some; name them by "
            "rearrange, with a pattern that moves nothing, such as 'z y x -> z y x', "
            "or write plain Zarr"
        )
    names, ranks = ",".join(str(axis.name) for axis in axes), [_RANKS[_kind(a)] for a in axes]
    if ranks.count(2) not in (2, 3) or max(map(ranks.count, (0, 1))) > 1:
        raise ValidationError(
            f"the axes are {names}, but OME-Zarr has two or three of space (z, y, x), and at most "
            "one of time (t) and one other (c); write plain Zarr"
        )
    if ranks != sorted(ranks):
        order = ",".join(str(a.name) for a in sorted(axes, key=lambda a: _RANKS[_kind(a)]))
        raise ValidationError(
            f"the axes are {names}, but OME-Zarr has time first, then channels, then space; "
            f"transpose to the axes {order}"
        )


def _evenly_spaced(axis: Axis, result: Result) -> Axis:
    """The standard has no coordinates, but for the names of channels."""
    values, own = axis.coordinates, _type(axis)
    for key, value in axis.attributes.items():
        if key != "type" or value is not own:
            result.lose(f"the attribute {key!r} of {axis.name!r}")
    if values is None or (_kind(axis) == "channel" and values.dtype.kind in "OSTU"):
        return axis
    if (even := axis.by_spacing()).coordinates is None:
        return even
    result.lose(f"the coordinates of {axis.name!r}")
    return Axis(axis.name, axis.kind, attributes=axis.attributes)


def _placement(axes: list[Axis], finest: Shape, shape: Shape, is_shifted: bool) -> list[Any]:
    """Every level covers the same part of the world, and a translation is a voxel's centre."""
    spacing, origin = np.array([(a.spacing or 1, a.origin or 0) for a in axes], float).T
    scale = spacing * (np.maximum(finest, 1) / np.maximum(shape, 1))
    steps = {"scale": scale, "translation": origin + (scale - spacing) / 2}
    return [{"type": key, key: steps[key].tolist()} for key in list(steps)[: 1 + is_shifted]]


def group_attributes(
    result: Result, shapes: Mapping[str, Shape], method: str, name: str | None, omero: Any
) -> dict[str, Any]:
    """`shapes` are the levels' by their paths, and `method` makes the coarser levels."""
    root = dict(result.groups.get(UNNAMED, {}))
    axes = [_evenly_spaced(axis, result) for axis in result.description.axes]
    is_shifted = len(shapes) > 1 or any(axis.origin for axis in axes)
    steps = {path: _placement(axes, result.shape, own, is_shifted) for path, own in shapes.items()}
    entries = [{"name": axis.name, "type": _type(axis), "unit": axis.unit} for axis in axes]
    image = {
        **({"name": name} if name else {}),
        "axes": [{key: value for key, value in entry.items() if value} for entry in entries],
        "datasets": [{"path": path, "coordinateTransformations": steps[path]} for path in steps],
        **({"type": method} if len(shapes) > 1 else {}),
    }
    with suppress(TypeError, ValueError):  # Other formats hold it as text.
        omero = json.loads(omero)
    settings = omero if isinstance(omero, dict) else {}
    channels = _channels(result, settings.get("channels", []))
    shown = {"omero": {**settings, "channels": channels}} if channels else {}
    if omero is not None and not (settings and channels):
        result.lose("the attribute 'omero'")
    if _LABEL in root:
        shown[_LABEL] = root.pop(_LABEL)
    if taken := [key for key in _OWN_KEYS if root.pop(key, None) is not None]:
        result.lose(of_group(taken, UNNAMED))
    if result.zarr_format == 2:
        return {**root, "multiscales": [{"version": "0.4", **image}], **shown}
    return {**root, "ome": {"version": "0.5", "multiscales": [image], **shown}}


def _channels(result: Result, known: list[Any]) -> list[Any]:
    """The standard asks for a colour and a window, which by default change nothing."""
    pairs = zip(result.description.axes, result.shape, strict=True)
    axis, count = next(((a, n) for a, n in pairs if _kind(a) == "channel"), (Axis(), 1))
    has_labels = axis.coordinates is not None and axis.coordinates.dtype.kind in "OSTU"
    labels = list(map(str, np.asarray(axis.coordinates))) if has_labels else None
    tints = axis.tints or _PRIMARIES.get(axis.colour or "")
    if axis.colour and axis.colour not in _PRIMARIES:
        result.lose(f"the colour model {axis.colour!r}")
    if len(known) != count or (labels and labels != [c.get("label", "") for c in known]):
        by_label = {channel.get("label"): channel for channel in known}
        known = [by_label.get(label, {}) for label in labels or ()]
    if not (labels or tints or known):
        return []
    limits = np.iinfo(result.dtype) if result.dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (0, 1)
    plain = {"color": _WHITE, "window": {"min": low, "max": high, "start": low, "end": high}}
    return [
        plain
        | (known[at] if known else {})
        | ({"label": labels[at]} if labels else {})
        | ({"color": tints[at]} if tints else {})
        for at in range(count)
    ]
