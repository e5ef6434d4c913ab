"""netCDF files: every version is read through netCDF4, and version 4 is written as the HDF5 that
it is, so that a draft needs no name and a full disk harms nothing."""

import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, cached_property, partial
from typing import Any

import netCDF4
import numpy as np

from ..description import Axis
from ..faults import damaged, reading, wrong_format
from ..metadata import Codecs, Compression
from ..stores.base import StoredArray, Threading
from ..stores.foreign import one_at_a_time
from ..stores.sliced import SlicedArray
from . import cf, hdf5_writer
from .adapter import (
    Archive,
    Create,
    Groups,
    Result,
    Source,
    as_group_path,
    create_alone,
    groups_above,
    listed,
    require_no_others,
)

CODECS = Codecs({"gzip"})
KEEPS = cf.KEEPS
_UNKNOWN_FORMAT = -51


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path = path
        self._axes: dict[tuple[str, str], Axis] = {}
        with self._guard():
            try:
                # The library would take some relative paths for URLs.
                self._file = netCDF4.Dataset(os.path.realpath(path))
            except OSError as error:
                if error.errno == _UNKNOWN_FORMAT:
                    raise wrong_format(path, "a netCDF file") from error
                if (error.errno or 0) < 0:
                    raise damaged(path, error.strerror) from error
                raise
            stack.callback(one_at_a_time()(self._file.close))
            self._file.set_auto_maskandscale(False)
            self._file.set_auto_chartostring(False)
            self._groups = {group.path.strip("/"): group for group in _groups_in(self._file)}
            self._attributes_of = cache(lambda path: _attributes(self._groups[path]))
            self._variables = {
                f"{path}/{name}".lstrip("/"): variable
                for path, group in self._groups.items()
                for name, variable in group.variables.items()
            }

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """The library shares state between its files, and is not safe for threads."""
        with one_at_a_time(), reading(self._path):
            yield

    def names(self) -> list[str]:
        return list(self._variables)

    def groups(self) -> Groups:
        with self._guard():
            return {path: self._attributes_of(path) for path in self._groups}

    def unread(self) -> list[str]:
        with self._guard():
            used = {name for variable in self._variables.values() for name in variable.dimensions}
        idle = [n for group in self._groups.values() for n in group.dimensions if n not in used]
        return [f"the dimensions {listed(idle)}, which no variable has"] if idle else []

    def open(self, name: str, stack: ExitStack) -> Source | None:
        name = name.strip("/")
        if (variable := self._variables.get(name)) is None:
            return None
        with self._guard():
            is_coordinate = variable.dimensions == (variable.name,)
            axes = tuple(
                _named_axis(dimension) if is_coordinate else self._axis(dimension)
                for dimension in variable.get_dims()
            )
            is_ragged = isinstance(variable.datatype, netCDF4.VLType)
            dtype, given = np.dtype(object if is_ragged else variable.dtype), _attributes(variable)
            if isinstance(variable.datatype, netCDF4.EnumType):
                dtype = np.dtype(dtype, metadata={"enum": variable.datatype.enum_dict})
            description, attributes = cf.describe(given, dtype, axes)
            return Source(
                self._sliced(variable, cf.stored_dtype(dtype, given)),
                (self._path,),
                name,
                _compression(variable.filters() or {}),
                attributes,
                require_parts=partial(self._require_end, variable),
                description=description,
                is_variable=True,
                groups={path: self._attributes_of(path) for path in groups_above(name)},
            )

    def _sliced(self, variable: Any, dtype: np.dtype[Any]) -> SlicedArray:
        chunks = variable.chunking()
        chunks = tuple(chunks) if isinstance(chunks, list) else None
        if chunks:  # Each chunk is read once, and every variable's cache lasts as long as the file.
            variable.set_var_chunk_cache(size=1)
        return SlicedArray(
            variable, variable.shape, dtype, chunks, guard=self._guard, threading=Threading.IN_TURN
        )

    def _axis(self, dimension: Any) -> Axis:
        name, group = dimension.name, dimension.group()
        if (key := (group.path, name)) not in self._axes:
            found = group.variables.get(name)
            axis = _named_axis(dimension)
            if found is not None and found.dimensions == (name,):
                placed = cf.axis_with(name, np.asarray(found[:]), _attributes(found))
                axis = placed._replace(is_unlimited=axis.is_unlimited)
            self._axes[key] = axis
        return self._axes[key]

    def _require_end(self, variable: Any, stack: ExitStack) -> tuple[str, ...]:
        """The library reads zeros past the end of a classic file, but not past that of memory."""
        with self._guard():
            if self._file.disk_format == "NETCDF3" and variable.size and not self._is_whole:
                raise damaged(self._path, "it ends before its last value")
        return ()

    @cached_property
    def _is_whole(self) -> bool:
        return _has_all_values(self._path)


def _has_all_values(path: str) -> bool:
    with open(path, "rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        probe = netCDF4.Dataset("memory", memory=memory)
    except PermissionError:  # It reads a header in blocks, which may pass a small file's end.
        return True
    with probe:
        probe.set_auto_maskandscale(False)
        probe.set_auto_chartostring(False)
        try:
            for variable in probe.variables.values():
                if variable.size:
                    variable[tuple(n - 1 for n in variable.shape)]
        except RuntimeError:
            return False
    return True


def _named_axis(dimension: Any) -> Axis:
    return cf.named_axis(dimension.name)._replace(is_unlimited=dimension.isunlimited())


def _groups_in(group: Any) -> Iterator[Any]:
    yield group
    for inner in group.groups.values():
        yield from _groups_in(inner)


def _attributes(owner: Any) -> dict[str, Any]:
    return {key: owner.getncattr(key) for key in owner.ncattrs()}


def _compression(filters: Mapping[str, Any]) -> Compression | None:
    for key, codec in {"zlib": "gzip", "zstd": "zstd", "bzip2": "bz2"}.items():
        if filters.get(key):
            return Compression(codec, filters["complevel"], filters["shuffle"])
    return None


def create_several(archive: Archive) -> AbstractContextManager[Create]:
    return hdf5_writer.create_several(archive, is_netcdf=True)


def create(result: Result) -> AbstractContextManager[StoredArray]:
    return create_alone(create_several, result._replace(name=as_group_path(result.name)))


def require_replaceable(path: str, *names: str) -> None:
    with ExitStack() as stack:
        require_no_others(path, Reader(path, stack).names(), *map(as_group_path, names))
