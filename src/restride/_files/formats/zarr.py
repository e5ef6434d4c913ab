"""Zarr folders of version 2 or 3, through zarr, with the conventions of xarray and OME-NGFF."""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.errors import ContainsGroupError, NodeTypeValidationError
from zarr.storage import LocalStore

from restride._support.errors import ValidationError

from ..description import Axis
from ..faults import missing_part, reading
from ..metadata import Codecs, Compression, codec_name
from ..stores.base import StoredArray
from ..stores.sliced import Guard
from . import cf, ngff
from .adapter import (
    UNNAMED,
    Groups,
    Result,
    Source,
    create_alone,
    groups_above,
    listed,
    require_no_others,
)
from .table import ZARR_MARKERS, is_zarr_folder
from .zarr_chunks import STANDARD_CODECS, configurations, sliced
from .zarr_writer import (
    DIMENSIONS,
    METADATA_FILES,
    checked_name,
    create_several,
)

CODECS = Codecs((*STANDARD_CODECS, "bz2", "lz4", "lzma"))
KEEPS = cf.KEEPS
_OME_XML = "OME/METADATA.ome.xml"
_CHUNK_NAME = re.compile(r"(c|[0-9]+)(\.[0-9]+)*")


def _pickled(path: str) -> ValidationError:
    return ValidationError(f"{path!r} holds pickled objects, which are never loaded")


@contextmanager
def _opening(path: str) -> Iterator[None]:
    """zarr finds no dtype for an array whose codec is pickle, though the array is not damaged."""
    with reading(path):
        try:
            yield
        except ValueError as error:
            if "'pickle'" in str(error):
                raise _pickled(path) from error
            raise


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path = path
        if not is_zarr_folder(path):
            markers = ", ".join(ZARR_MARKERS)
            raise ValidationError(f"{path!r} is not Zarr, expected a folder with one of {markers}")
        # A store object keeps zarr from reading the path as a URL.
        with _opening(path):
            self._root: Any = zarr.open(LocalStore(path, read_only=True), mode="r")
            if isinstance(self._root, zarr.Group):  # A consolidated list may be out of date.
                self._root = zarr.open_group(self._root.store, mode="r", use_consolidated=False)
        self._surroundings = _Surroundings(self._root.store)
        if isinstance(self._root, zarr.Array):  # It may be a member of a group, named by its path.
            self._surroundings, self._place = _surroundings_of(path)

    @cached_property
    def _members(self) -> dict[str, Any]:
        """Each group by its path, and None for each array.

        They are found from the folders, so that one array that zarr cannot open hides no other.
        """
        if isinstance(self._root, zarr.Array):
            return {UNNAMED: None}
        return {UNNAMED: self._root, **dict(self._members_of(""))}

    def _members_of(self, group: str) -> Iterator[tuple[str, Any]]:
        for entry in os.scandir(os.path.join(self._path, group)):
            if is_zarr_folder(entry.path):
                name, member = group + entry.name, None
                with suppress(ValidationError, OSError), reading(self._path):
                    member = self._root[name]
                is_group = isinstance(member, zarr.Group) and not entry.is_symlink()
                yield name, member if is_group else None
                if is_group:
                    yield from self._members_of(f"{name}/")

    def names(self) -> list[str]:
        return sorted(name for name, group in self._members.items() if group is None)

    def groups(self) -> Groups:
        return {
            path: _of_group(group) for path, group in self._members.items() if group is not None
        }

    def unread(self) -> list[str]:
        lost = [f"the file {_OME_XML!r}"] * os.path.isfile(os.path.join(self._path, _OME_XML))
        if not self.main_name():
            return lost
        if (levels := self.levels())[1:]:
            lost.append(f"the coarser levels {listed(levels[1:])}")
        if others := [name for name in self.names() if name not in levels]:
            lost.append(f"the arrays {listed(others)} beside the image")
        return lost

    def levels(self) -> list[str]:
        with reading(self._path):
            return ngff.levels(dict(self._root.attrs))

    def main_name(self) -> str | None:
        return next(iter(self.levels()), None)

    def open(self, name: str, stack: ExitStack) -> Source | None:
        name = place = name.strip("/")
        if isinstance(self._root, zarr.Array):
            array, place = None if name else self._root, self._place
        elif {".", ".."} & set(name.split("/")):
            return None
        else:
            # `get` would take a fault in the array's description for its absence.
            folder = os.path.join(self._path, name)
            with _opening(folder):
                array = self._root[name] if is_zarr_folder(folder) else None
        if not isinstance(array, zarr.Array):
            return None
        guard = partial(reading, self._path)
        with guard():
            source = _described(_bare_source(array, guard), array, place, self._surroundings)
            above = {path: self._surroundings.member(path) for path in groups_above(place)}
        groups = {path: _of_group(group) for path, group in above.items() if group is not None}
        return source._replace(groups=groups)


def _of_group(group: Any) -> dict[str, Any]:
    """What describes an image reaches a result through the description of each level."""
    return ngff.without_image({k: v for k, v in group.attrs.items() if k != DIMENSIONS})


class _Surroundings:
    """The groups above an array and the coordinates beside it, each of which is read once."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self.member, self.coordinates = cache(self._member), cache(self._coordinates)

    def _member(self, path: str) -> Any:
        if {".", ".."} & set(path.split("/")):
            return None
        with suppress(FileNotFoundError, KeyError, ContainsGroupError, NodeTypeValidationError):
            return zarr.open_array(self._store, path=path, mode="r")
        with suppress(FileNotFoundError, KeyError):
            return zarr.open_group(self._store, path=path, mode="r", use_consolidated=False)
        return None

    def _coordinates(self, path: str) -> tuple[int, Axis] | None:
        array, name = self.member(path), path.rpartition("/")[2]
        if not isinstance(array, zarr.Array) or _dimensions(array) != (name,):
            return None
        _bare_source(array).require_parts(ExitStack())
        return array.shape[0], cf.axis_with(name, np.asarray(array[...]), _attributes(array))

    def axis(self, array: str, name: str | None, extent: int) -> Axis:
        for place in cf.places_for(array, name) if array and name else ():
            if place != array and (found := self.coordinates(place)) and found[0] == extent:
                return found[1]
        return cf.named_axis(name)

    def level(self, array: str, shape: Any) -> tuple[tuple[Axis, ...], dict[str, Any]] | None:
        parts = array.split("/")
        for depth in range(len(parts) if array else 0):
            group = self.member("/".join(parts[:depth]))
            attributes = {} if group is None else dict(group.attrs)
            if found := ngff.read_level(attributes, "/".join(parts[depth:]), shape):
                return found
        return None


def _surroundings_of(path: str) -> tuple[_Surroundings, str]:
    """Those of an array's folder, and its name within them."""
    root = own = Path(os.path.abspath(path))
    while root != root.parent and is_zarr_folder(str(root.parent)):
        root = root.parent
    return _Surroundings(LocalStore(root, read_only=True)), "/".join(own.relative_to(root).parts)


def _dimensions(array: Any) -> tuple[str | None, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get(DIMENSIONS)
    is_sound = isinstance(names, (list, tuple)) and len(names) == array.ndim
    return tuple(map(cf.text_of, names)) if is_sound else (None,) * array.ndim


def _attributes(array: Any, is_image: bool = False) -> dict[str, Any]:
    """xarray's marker of missing data is the fill value in version 2, and base64 text in 3."""
    attributes = dict(array.attrs)
    is_xarray = attributes.pop(DIMENSIONS, None) is not None and not is_image
    if array.metadata.zarr_format == 2:
        if is_xarray and array.metadata.fill_value is not None and array.dtype.kind in "iufc":
            attributes[cf.FILL] = array.metadata.fill_value
    elif array.dtype.kind in "fc" and cf.FILL in attributes:
        with suppress(ValueError, TypeError):  # Other writers give a plain number.
            texts = np.ravel(attributes[cf.FILL]).tolist()
            parts = np.frombuffer(
                b"".join(base64.b64decode(t, validate=True) for t in texts), "<f8"
            )
            attributes[cf.FILL] = parts.view("<c16") if array.dtype.kind == "c" else parts
    return attributes


def _described(source: Source, array: Any, place: str, surroundings: _Surroundings) -> Source:
    names, level = _dimensions(array), surroundings.level(place, array.shape)
    axes, shown = level or (
        tuple(surroundings.axis(place, *pair) for pair in zip(names, array.shape, strict=True)),
        {},
    )
    given = _attributes(array, is_image=bool(level))
    description, attributes = cf.describe(given, array.dtype, axes)
    source.array.dtype = cf.stored_dtype(array.dtype, given)
    is_variable = bool(place) and all(names) and bool(names) and not level
    return source._replace(
        name=place if is_variable else source.name,
        attributes=attributes | shown,
        description=description._replace(
            unread=tuple(
                f"the level's own {k!r}" for k in shown if attributes.get(k, shown[k]) != shown[k]
            ),
            fill=array.metadata.fill_value if array.dtype.kind in "iuf" else None,
        ),
        is_variable=is_variable,
    )


def source_of(array: Any) -> Source:
    return _described(_bare_source(array), array, array.path, _Surroundings(array.store))


def _bare_source(array: Any, guard: Guard = nullcontext) -> Source:
    is_local = isinstance(array.store, LocalStore)
    where = os.path.join(array.store.root, array.path) if is_local else str(array.store_path)
    compression = None
    for name, settings in configurations(array):
        name = name.removeprefix("numcodecs.")
        if name == "pickle":
            raise _pickled(where)
        if codec_name(name) in CODECS.usable:
            compression = Compression(
                codec_name(name),
                settings.get("level", settings.get("clevel")),
                settings.get("shuffle") not in (None, 0, "noshuffle"),
                settings.get("cname"),
            )
    source = Source(sliced(array, guard), (where,), array.path, compression)
    return source._replace(require_parts=lambda _: _require_chunks(where)) if is_local else source


def _require_chunks(path: str) -> tuple[str, ...]:
    """zarr takes a broken link, or a shard that has lost all its bytes, for one never written."""
    folders = [path]
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in (entry for entry in entries if _CHUNK_NAME.fullmatch(entry.name)):
                if entry.is_dir():
                    folders.append(entry.path)
                elif not entry.is_file():
                    raise missing_part(path, entry.path, "links to a file that is missing")
                elif not entry.stat().st_size:
                    raise missing_part(path, entry.path, "is truncated to nothing")
    return ()


def create(result: Result) -> AbstractContextManager[StoredArray]:
    return create_alone(create_several, result._replace(name=checked_name(result.name)))


def require_replaceable(path: str, *names: str) -> None:
    """Only a folder that holds these arrays and nothing else may be deleted."""
    if not is_zarr_folder(path):
        raise ValidationError(f"{path!r} is a folder but no Zarr array; write to a new path")
    with ExitStack() as stack:
        reader = Reader(path, stack)
        arrays, groups = reader.names(), reader.groups()
    if not arrays:
        raise ValidationError(f"{path!r} is a Zarr group but no array; write to a new path")
    if arrays != [UNNAMED]:
        require_no_others(path, arrays, *map(checked_name, names))
    above = {
        "/".join(name.split("/")[:end]) for name in arrays for end in range(1, name.count("/") + 2)
    }
    for folder, folders, files in os.walk(path):
        place = Path(folder).relative_to(path).parts
        for entry in sorted({*folders, *files} - METADATA_FILES):
            member = "/".join((*place, entry))
            is_known = member in above or (len(names) > 1 and member in groups)
            if not (is_known if "/".join(place) in groups else _CHUNK_NAME.fullmatch(entry)):
                cure = "move that away, or write to a new path"
                raise ValidationError(f"{folder!r} holds {entry!r}, which is not its array; {cure}")
