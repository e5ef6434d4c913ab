"""Makes one source of many files: a glob, a list of paths, or a folder."""

import glob
import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from restride._support.errors import ValidationError
from restride._support.lazy_import import lazy_import

from .axis_names import axis_of
from .decoding import Holder, decoded, decoded_attributes, decoder_for
from .description import Axis, Description, Part
from .formats.adapter import Source
from .formats.cf import text_of
from .formats.table import format_by_suffix, is_zarr_folder
from .options import Options
from .selection import everything
from .stores.base import StoredArray
from .stores.derived import DerivedArray
from .stores.joined import Joined, Member

Open = Callable[[str, ExitStack], Source]
_ENCODING = ("scale", "offset", "missing", "palette", "inverted")


def paths_of(src: Any) -> list[str] | None:
    """Gives nothing if `src` is not a sequence. A list keeps its own order."""
    if isinstance(src, (list, tuple)) and src:
        is_paths = all(isinstance(each, (str, os.PathLike)) for each in src)
        return [os.path.expanduser(os.fsdecode(each)) for each in src] if is_paths else None
    if not isinstance(src, (str, os.PathLike)):
        return None
    path = os.path.expanduser(os.fsdecode(src))
    if os.path.isdir(path):
        is_one = is_zarr_folder(path) or format_by_suffix(path).is_folder
        return None if is_one else _files_in(path)
    if os.path.lexists(path) or not re.search(r"[*?[]", path):
        return None
    if not (matches := glob.glob(path, recursive=True)):
        raise ValidationError(f"no file matches {path!r}; check the folder and the pattern")
    return sorted(matches, key=_natural)


def _natural(path: str) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]+)", path.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path


def _files_in(folder: str) -> list[str]:
    """Hidden files, and those of no format such as notes, are not frames."""
    found: dict[str, list[str]] = {}
    for name in os.listdir(folder):
        format = format_by_suffix(name)
        if not name.startswith(".") and name.lower().endswith(format.suffixes):
            found.setdefault(format.name, []).append(os.path.join(folder, name))
    if len(found) != 1:
        held = f"{' and '.join(sorted(found))} files" if found else "no file of arrays"
        cure = f"give a file, or a glob such as {os.path.join(folder, '*.tif')!r}"
        raise ValidationError(f"the folder {folder!r} holds {held}; {cure}")
    return sorted(found.popitem()[1], key=_natural)


def open_sequence(paths: list[str], open: Open, options: Options, stack: ExitStack) -> Source:
    """Every file is checked before any is read."""
    survey = _Survey(paths, open, options.join)
    if survey.is_one_dataset:
        return open(paths[0], stack)
    if survey.encoded_otherwise:
        others = f"a sequence with another encoding in {survey.encoded_otherwise!r}"
        survey = _Survey(paths, partial(_decoded, open, options, others), options.join, True)
    return survey.source(stack)


def _decoded(open: Open, options: Options, others: str, path: str, stack: ExitStack) -> Source:
    """The stored numbers of files whose encodings differ have no meaning in common."""
    source = open(path, stack)
    array, stated = source.array, source.description.for_rank(len(source.array.shape))
    holder = Holder(others, Part.NOTHING)
    if decoder := decoder_for(stated, array.dtype, options.dtype, options.decode, holder):
        return source._replace(
            array=DerivedArray(array, everything(array.shape), decoder),
            attributes=decoded_attributes(source.attributes, stated, array.dtype, decoder),
            description=decoded(stated, decoder),
        )
    unread = (*stated.unread, "the encodings, which differ") if options.decode is False else ()
    plain = {field: getattr(Description(), field) for field in _ENCODING}
    return source._replace(description=stated._replace(**plain, unread=unread or stated.unread))


def _array_of(open: Open, path: str, stack: ExitStack) -> StoredArray:
    return open(path, stack).array


def _same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, (list, tuple)) and isinstance(other, (list, tuple)):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return False
    return bool(one == other or (one != one and other != other))


def _counted_as(axis: Axis, model: Axis) -> Axis:
    """xarray counts each file's times from its own first one."""
    calendar = axis.attributes.get("calendar", "standard")
    if (
        axis.unit == model.unit
        or axis.coordinates is None
        or not all(" since " in (each.unit or "") for each in (axis, model))
        or not _same(calendar, model.attributes.get("calendar", "standard"))
    ):
        return axis
    netcdf, calendar = lazy_import("netCDF4"), text_of(calendar)
    try:
        dates = netcdf.num2date(axis.coordinates, axis.unit, calendar)
        counts = netcdf.date2num(dates, model.unit, calendar)
    except (ValueError, OverflowError):  # The coordinates are then named in the warning.
        return axis
    if np.ma.is_masked(counts):
        return axis
    return axis._replace(coordinates=np.asarray(counts), unit=model.unit)


class _Survey:
    """Opens each file in turn, and keeps only what all of them state."""

    def __init__(self, paths: list[str], open: Open, join: Any, is_decoded: bool = False) -> None:
        self._members: list[Member] = []
        self._along: list[Axis] = []
        self._paths: dict[str, None] = {}
        self._differing: dict[str, None] = {}
        self.encoded_otherwise: str | None = None
        self._is_decoded = is_decoded
        parts: set[str] = set()
        for path in paths:
            # Each file of an OME-TIFF in several gives all of it.
            if parts and os.path.realpath(path) in parts:
                continue
            with ExitStack() as stack:
                source = open(path, stack)
                stated = source.description.for_rank(len(source.array.shape))
                member = Member.of(source.array, path, partial(_array_of, open, path))
            if not self._members:
                self._first, self._stated, self._attributes = source, stated, source.attributes
                self._groups = source.groups
                self._axis = (
                    None if join is None else axis_of(join, stated.names, "join", repr(path))
                )
            self._members.append(member)
            self._require_fit(member, stated)
            self._merge(path, stated, source)
            self._paths |= dict.fromkeys(source.paths)
            if len(own := set(map(os.path.realpath, set(source.paths)))) > 1:
                parts |= own - {os.path.realpath(path)}
        self.is_one_dataset = len(self._members) == 1 < len(paths)

    def _frame_of(self, member: Member) -> tuple[int, ...]:
        return tuple(n for at, n in enumerate(member.shape) if at != self._axis)

    def _require_fit(self, member: Member, stated: Description) -> None:
        first, cure = self._members[0], "leave that file out"
        if len(member.shape) != len(first.shape) or self._frame_of(member) != self._frame_of(first):
            fault = f"has the shape {member.shape}, but {first.label!r} has {first.shape}"
            cure += ", or give the axis in which they differ as join" if self._axis is None else ""
        elif not self._is_decoded and not np.can_cast(member.dtype, first.dtype, "equiv"):
            fault = f"holds {member.dtype}, but {first.label!r} holds {first.dtype}"
        elif any(a and b and a != b for a, b in zip(stated.names, self._stated.names, strict=True)):
            fault = f"has the axes {stated.names}, but {first.label!r} has {self._stated.names}"
        elif stated.unit != self._stated.unit:
            fault = f"is in {stated.unit!r}, but {first.label!r} is in {self._stated.unit!r}"
        else:
            return
        raise ValidationError(f"{member.label!r} {fault}; {cure}")

    def _merge(self, path: str, stated: Description, source: Source) -> None:
        common = self._stated
        if not all(_same(getattr(stated, name), getattr(common, name)) for name in _ENCODING):
            self.encoded_otherwise = self.encoded_otherwise or path
        axes = list(common.axes)
        for at, axis in enumerate(stated.axes):
            if at == self._axis:
                self._along.append(axis)
            elif not _same(axis, axes[at]):
                axes[at] = self._shared(axes[at], axis, f"axis {axes[at].name or at!r}")
        affine = common.affine
        if affine and (self._axis in affine.axes or not _same(affine, stated.affine)):
            affine = affine if len(self._members) == 1 else None
            self._differing |= {} if affine else {"the affine": None}
        unread = tuple(dict.fromkeys((*common.unread, *stated.unread)))
        self._stated = common._replace(axes=tuple(axes), affine=affine, unread=unread)
        self._attributes = self._common(self._attributes, source.attributes)
        self._groups = {
            group: self._common(self._groups.get(group, {}), source.groups.get(group, {}))
            for group in {**self._groups, **source.groups}
        }

    def _common(self, one: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in one.items() if _same(value, other.get(key))}
        for key in (*one, *other):
            self._differing |= {} if key in kept else {f"the attribute {key!r}": None}
        return kept

    def _shared(self, one: Axis, other: Axis, noun: str) -> Axis:
        fields = [
            name for name in Axis._fields if not _same(getattr(one, name), getattr(other, name))
        ]
        if "unit" in fields:
            fields += ["spacing", "origin", "coordinates"]
        if fields != ["is_unlimited"] and Description((one, other)).parts():
            self._differing[f"the description of {noun}"] = None
        return one._replace(**{name: getattr(Axis(), name) for name in fields})

    def _joined_axis(self, axis: int) -> Axis:
        """Steps go on from file to file. Files that each begin at 0 are taken to be end to end."""
        along = [_counted_as(each, self._along[0]) for each in self._along]
        extents = [member.shape[axis] for member in self._members]
        first, starts = along[0], np.cumsum([0, *extents[:-1]])
        tints = tuple(t for each in along for t in each.tints or ())
        bare = Axis(
            first.name, first.kind, is_implied=first.is_implied, is_unlimited=first.is_unlimited
        )
        bare = bare._replace(tints=tints if len(tints) == sum(extents) else None)
        places = [each.positions(n) for each, n in zip(along, extents, strict=True)]
        if len(along) == 1:
            return first
        if all(place is None for place in places):
            return bare
        if any(place is None for place in places) or not all(
            each.unit == first.unit
            and _same(each.attributes.get("calendar"), first.attributes.get("calendar"))
            for each in along
        ):
            self._differing[f"the coordinates of axis {first.name or axis!r}"] = None
            return bare
        shared = {
            key: value
            for key, value in first.attributes.items()
            if all(_same(value, each.attributes.get(key)) for each in along)
        }
        bare = bare._replace(unit=first.unit, attributes=shared)
        if first.spacing and all(
            a.spacing == first.spacing and a.coordinates is None for a in along
        ):
            origins = np.array([each.origin or 0 for each in along])
            steps = (origins - origins[0]) / first.spacing
            if not origins.any() or np.allclose(steps, starts, rtol=0, atol=1e-6):
                return bare._replace(spacing=first.spacing, origin=first.origin)
        return bare._replace(coordinates=np.concatenate([p for p in places if p is not None]))

    def source(self, stack: ExitStack) -> Source:
        stated, axis, members = self._stated, self._axis, self._members
        axes, affine = list(stated.axes), stated.affine
        if axis is None:
            axes.insert(0, Axis())
            if affine:
                affine = affine._replace(axes=tuple(a if a is None else a + 1 for a in affine.axes))
        else:
            axes[axis] = self._joined_axis(axis)
        differing = (f"{noun}, which differs between the files" for noun in self._differing)
        dtypes = {member.dtype for member in members}
        dtype = np.result_type(*dtypes) if len(dtypes) > 1 else members[0].dtype
        return Source(
            Joined(members, axis or 0, self._frame_of(members[0]), dtype, stack),
            tuple(self._paths),
            self._first.name,
            self._first.compression,
            self._attributes,
            description=stated._replace(
                axes=tuple(axes), affine=affine, unread=(*stated.unread, *differing)
            ),
            is_variable=self._first.is_variable,
            groups=self._groups,
        )
