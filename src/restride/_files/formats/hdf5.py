"""HDF5 and MATLAB 7.3 files, through h5py."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property, partial
from typing import Any

import h5py
from h5py import h5a, h5l, h5o

from restride._support.errors import ValidationError

from ..description import Axis, Part
from ..disk import open_for_reading
from ..faults import WrongFormatError, reading, wrong_format
from ..metadata import Codecs, Compression
from ..stores.base import StoredArray, Threading
from ..stores.dense import DenseFile, require_size
from ..stores.host import HostArray
from ..stores.sliced import Guard, SlicedArray
from . import cf, hdf5_meaning
from .adapter import (
    UNNAMED,
    Groups,
    Result,
    Source,
    as_group_path,
    create_alone,
    groups_above,
    listed,
    require_no_others,
)
from .hdf5_parts import external_files, follow, require_filters, require_parts
from .hdf5_writer import CACHE_BYTES, create_several

CODECS = Codecs({"gzip", "lzf", "szip"} & set(h5py.filters.encode))
KEEPS = cf.KEEPS | Part.ENUMERATION
_MATLAB_INTERNALS = ("#refs#/", "#subsystem#/")


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path = path
        self._soft_links: list[str] = []
        self._axes: dict[Any, Axis] = {}
        self._groups: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {}
        if not h5py.is_hdf5(path):
            if path.lower().endswith(".mat"):
                cure = "save it in MATLAB with -v7.3"
                raise WrongFormatError(f"{path!r} is not a MATLAB file of version 7.3; {cure}")
            raise wrong_format(path, "an HDF5 file")
        with reading(path):
            self._file = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=CACHE_BYTES))

    @cached_property
    def _members(self) -> list[str]:
        """A group's name ends in a slash. Soft links are second names, and are left out."""
        with reading(self._path):
            root = self._file["/"].id
            found = self._members_of(root, b"", {h5o.get_info(root).addr})
            names = [name.decode(errors="surrogateescape") for name in found]
        return [name for name in names if not name.startswith(_MATLAB_INTERNALS)]

    def names(self) -> list[str]:
        return [name for name in self._members if not name.endswith("/")]

    def _group(self, path: str) -> tuple[dict[str, Any], tuple[str, ...]]:
        """Its attributes, and the nouns for those that no result holds."""
        if path not in self._groups:
            with reading(self._path):
                group = self._file[f"/{path}".encode(errors="surrogateescape")]
                self._groups[path] = hdf5_meaning.attributes_of(group)
        return self._groups[path]

    def groups(self) -> Groups:
        paths = [UNNAMED, *(name[:-1] for name in self._members if name.endswith("/"))]
        return {path: self._group(path)[0] for path in paths}

    def unread(self) -> list[str]:
        nouns = [noun for path in self.groups() for noun in self._group(path)[1]]
        return nouns + [f"the soft links {listed(self._soft_links)}"] * bool(self._soft_links)

    def _members_of(self, group: Any, prefix: bytes, seen: set[int]) -> Iterator[bytes]:
        """HDF5's own visit ends at a damaged object, which would hide the others."""
        links = []
        group.links.iterate(lambda name, link: links.append((name, link.type)), info=True)
        for name, kind in links:
            try:
                found = h5o.get_info(group, name) if kind == h5l.TYPE_HARD else None
                if kind == h5l.TYPE_EXTERNAL:
                    yield prefix + name
                elif kind == h5l.TYPE_SOFT:
                    self._soft_links.append((prefix + name).decode(errors="replace"))
                elif found and found.type == h5o.TYPE_DATASET:
                    has_name = h5a.exists(group, b"NAME", obj_name=name)
                    if not (has_name and hdf5_meaning.is_bare_dimension(h5py.Group(group)[name])):
                        yield prefix + name
                elif found and found.type == h5o.TYPE_GROUP and found.addr not in seen:
                    seen.add(found.addr)
                    yield prefix + name + b"/"
                    yield from self._members_of(h5o.open(group, name), prefix + name + b"/", seen)
            except (KeyError, OSError, RuntimeError, ValueError):
                yield prefix + name  # Opening it gives the cause.

    def open(self, name: str, stack: ExitStack) -> Source | None:
        with reading(self._path):
            dataset = follow(self._file, name.encode(errors="surrogateescape"))
            if not isinstance(dataset, h5py.Dataset):
                return None
            source = source_of(dataset, partial(reading, self._path), self._axes)
            array = self._dense(dataset, source.array, stack) or source.array
        above, stated = groups_above(name), source.description
        unread = (*stated.unread, *(noun for path in above for noun in self._group(path)[1]))
        return source._replace(
            array=array,
            paths=(self._path, *source.paths),
            name=name.strip("/"),
            description=stated._replace(unread=unread),
            groups={path: self._group(path)[0] for path in above},
        )

    def _dense(self, dataset: Any, array: StoredArray, stack: ExitStack) -> DenseFile | None:
        """The raw path, if the file has all the elements in a row and just as NumPy has them."""
        offset = dataset.id.get_offset()
        if (
            offset is None
            or isinstance(array, HostArray)
            or dataset.dtype.hasobject
            or dataset.dtype.shape
            or dataset.id.get_storage_size() != dataset.nbytes
            or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True)
        ):
            return None
        dataset.file.flush()  # This process may have the file open for writing too.
        file = open_for_reading(dataset.file.filename, stack)
        require_size(file, offset, dataset.shape, dataset.dtype)
        return DenseFile(file, offset, dataset.shape, array.dtype)


def source_of(
    dataset: Any, guard: Guard = nullcontext, axes: dict[Any, Axis] | None = None
) -> Source:
    path = dataset.file.filename
    if dataset.shape is None:
        raise ValidationError(f"{dataset.name!r} in {path!r} has no shape; name another array")
    require_filters(dataset)
    description, attributes, dtype = hdf5_meaning.describe(dataset, {} if axes is None else axes)
    array = _array_of(dataset, dtype, guard)
    if array.shape[: dataset.ndim] != dataset.shape or len(description.axes) != len(array.shape):
        description = description._replace(axes=())
    level = dataset.compression_opts if dataset.compression == "gzip" else None
    compression = dataset.compression and Compression(dataset.compression, level, dataset.shuffle)
    paths = (path, *(other for other, _ in external_files(dataset)))
    name, address = os.fsdecode(dataset.name or "").strip("/"), h5o.get_info(dataset.id).addr

    def parts(stack: ExitStack) -> list[str]:
        with guard():
            return require_parts(dataset, stack)

    return Source(
        array,
        paths,
        name,
        compression,
        attributes,
        address,
        parts,
        description,
        is_variable="DIMENSION_LIST" in dataset.attrs and all(description.names),
    )


def _array_of(dataset: Any, dtype: Any, guard: Guard) -> StoredArray:
    if (empty := hdf5_meaning.empty_matlab_array(dataset)) is not None:
        return HostArray(empty, None)
    # An element that is itself an array shows as more axes.
    shape = dataset.shape + dataset.dtype.shape
    chunks = dataset.chunks and dataset.chunks + dataset.dtype.shape
    sliced = _Subarrays(dataset) if dataset.dtype.shape else dataset
    if (complex_dtype := hdf5_meaning.matlab_complex_dtype(dataset)) is not None:
        sliced, dtype = hdf5_meaning.Viewed(dataset, complex_dtype), complex_dtype
    return SlicedArray(sliced, shape, dtype, chunks, guard=guard, threading=Threading.IN_TURN)


class _Subarrays:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, slices: Any) -> Any:
        rank = self._dataset.ndim
        return self._dataset[slices[:rank]][(..., *slices[rank:])]


def create(result: Result) -> AbstractContextManager[StoredArray]:
    return create_alone(create_several, result._replace(name=as_group_path(result.name)))


def require_replaceable(path: str, *names: str) -> None:
    with ExitStack() as stack:
        require_no_others(path, Reader(path, stack).names(), *map(as_group_path, names))
