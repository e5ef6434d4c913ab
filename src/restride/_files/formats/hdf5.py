"""HDF5 and MATLAB 7.3 files, through h5py."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5l, h5o

from restride._support.errors import ValidationError, mismatch

from ..description import Part
from ..disk import open_for_reading, require_space
from ..draft import file_draft
from ..faults import WrongFormatError, one_line, reading, wrong_format
from ..metadata import Codecs, Compression, as_json_text
from ..stores.base import StoredArray, Threading
from ..stores.dense import DenseFile, require_size
from ..stores.sliced import Guard, SlicedArray
from .adapter import (
    Result,
    Source,
    as_group_path,
    cannot_hold,
    is_numpy_dtype,
    require_no_others,
)
from .hdf5_output import Output
from .hdf5_parts import external_files, follow, require_filters, require_parts

CODECS = Codecs({"gzip", "lzf", "szip"} & set(h5py.filters.encode))
KEEPS = Part.ATTRIBUTES
_CACHE_BYTES = 1 << 20
_MAX_CHUNK_BYTES = (4 << 30) - 1
# These describe the object's place in its own file, and not its values.
_BOOKKEEPING = ("DIMENSION_LIST", "REFERENCE_LIST", "_Netcdf4", "MATLAB_")
_MATLAB_INTERNALS = ("#refs#/", "#subsystem#/")


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path = path
        if not h5py.is_hdf5(path):
            if path.lower().endswith(".mat"):
                cure = "save it in MATLAB with -v7.3"
                raise WrongFormatError(f"{path!r} is not a MATLAB file of version 7.3; {cure}")
            raise wrong_format(path, "an HDF5 file")
        with reading(path):
            self._file = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=_CACHE_BYTES))

    def names(self) -> list[str]:
        """Soft links are second names, and are left out."""
        with reading(self._path):
            root = self._file["/"].id
            found = self._arrays_in(root, b"", {h5o.get_info(root).addr})
            names = [name.decode(errors="surrogateescape") for name in found]
        return [name for name in names if not name.startswith(_MATLAB_INTERNALS)]

    def _arrays_in(self, group: Any, prefix: bytes, seen: set[int]) -> Iterator[bytes]:
        """HDF5's own visit ends at a damaged object, which would hide the others."""
        links = []
        group.links.iterate(lambda name, link: links.append((name, link.type)), info=True)
        for name, kind in links:
            try:
                found = h5o.get_info(group, name) if kind == h5l.TYPE_HARD else None
                if kind == h5l.TYPE_EXTERNAL or (found and found.type == h5o.TYPE_DATASET):
                    yield prefix + name
                elif found and found.type == h5o.TYPE_GROUP and found.addr not in seen:
                    seen.add(found.addr)
                    yield from self._arrays_in(h5o.open(group, name), prefix + name + b"/", seen)
            except (KeyError, OSError, RuntimeError, ValueError):
                yield prefix + name  # Opening it gives the cause.

    def open(self, name: str, stack: ExitStack) -> Source | None:
        with reading(self._path):
            dataset = follow(self._file, name.encode(errors="surrogateescape"))
            if not isinstance(dataset, h5py.Dataset):
                return None
            source = source_of(dataset, partial(reading, self._path))
            array = self._dense(dataset, stack) or source.array
        return source._replace(array=array, paths=(self._path, *source.paths), name=name.strip("/"))

    def _dense(self, dataset: Any, stack: ExitStack) -> DenseFile | None:
        """The raw path, if the file has all the elements in a row and just as NumPy has them."""
        offset = dataset.id.get_offset()
        if (
            offset is None
            or dataset.dtype.hasobject
            or dataset.dtype.shape
            or dataset.id.get_storage_size() != dataset.nbytes
            or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True)
        ):
            return None
        dataset.file.flush()  # This process may have the file open for writing too.
        file = open_for_reading(dataset.file.filename, stack)
        require_size(file, offset, dataset.shape, dataset.dtype)
        return DenseFile(file, offset, dataset.shape, dataset.dtype)


def source_of(dataset: Any, guard: Guard = nullcontext) -> Source:
    path = dataset.file.filename
    if dataset.shape is None:
        raise ValidationError(f"{dataset.name!r} in {path!r} has no shape; name another array")
    require_filters(dataset)
    # An element that is itself an array shows as more axes.
    shape, dtype = dataset.shape + dataset.dtype.shape, dataset.dtype.base
    chunks = dataset.chunks and dataset.chunks + dataset.dtype.shape
    sliced = _Subarrays(dataset) if dataset.dtype.shape else dataset
    array = SlicedArray(sliced, shape, dtype, chunks, guard=guard, threading=Threading.IN_TURN)
    level = dataset.compression_opts if dataset.compression == "gzip" else None
    compression = dataset.compression and Compression(dataset.compression, level, dataset.shuffle)
    paths = (path, *(other for other, _ in external_files(dataset)))
    name, address = os.fsdecode(dataset.name or "").strip("/"), h5o.get_info(dataset.id).addr

    def parts(stack: ExitStack) -> list[str]:
        with guard():
            return require_parts(dataset, stack)

    return Source(array, paths, name, compression, _attributes(dataset), address, parts)


class _Subarrays:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, slices: Any) -> Any:
        rank = self._dataset.ndim
        return self._dataset[slices[:rank]][(..., *slices[rank:])]


def _attributes(dataset: Any) -> dict[str, Any]:
    kept = {}
    for key in () if dataset.is_scale else dataset.attrs:
        with suppress(OSError, TypeError):  # NumPy has no dtype for some.
            dtype = dataset.attrs.get_id(key).dtype
            is_plain = not dtype.hasobject or h5py.check_string_dtype(dtype)
            if is_plain and isinstance(key, str) and not key.startswith(_BOOKKEEPING):
                kept[key] = dataset.attrs[key]
    return {key: value for key, value in kept.items() if not isinstance(value, h5py.Empty)}


@contextmanager
def create(result: Result) -> Iterator[StoredArray]:
    shape, dtype, name = result.shape, result.dtype, as_group_path(result.name)
    if not is_numpy_dtype(dtype) or not _has_type(dtype):
        raise cannot_hold("HDF5", dtype)
    if prod(result.chunks) * dtype.itemsize > _MAX_CHUNK_BYTES:
        raise mismatch(
            "chunks", result.chunks, "ones under 4 GiB, which all of HDF5's readers take"
        )
    if not result.compression:
        require_space(prod(shape) * dtype.itemsize, result.target.folder)
    # HDF5 crashes if Ctrl-C raises inside one of its writes, and only the main thread gets signals.
    with file_draft(result.target) as draft, ThreadPoolExecutor(1, "restride") as thread:
        file, opened = Output(draft.file), ExitStack()
        with file.checked():
            try:
                dataset = thread.submit(_create_dataset, file, name, result, opened).result()
                yield SlicedArray(
                    dataset,
                    shape,
                    dtype,
                    dataset.chunks,
                    guard=file.checked,
                    threading=Threading.IN_TURN,
                )
            finally:
                thread.submit(opened.close).result()


def _create_dataset(file: Output, name: str, result: Result, opened: ExitStack) -> Any:
    root = opened.enter_context(h5py.File(file, "w", rdcc_nbytes=_CACHE_BYTES))
    try:
        dataset = root.create_dataset(name, result.shape, result.dtype, **_layout(result))
    except (ValueError, TypeError) as error:
        cure = "give other chunks or another compression"
        raise ValidationError(f"HDF5 cannot hold this array ({one_line(error)}); {cure}") from error
    for key, value in result.attributes.items():
        _set_attribute(dataset, key, value)
    return dataset


def _has_type(dtype: np.dtype[Any]) -> bool:
    try:
        h5py.h5t.py_create(dtype, logical=True)
    except TypeError:
        return False
    return True


def _layout(result: Result) -> dict[str, Any]:
    if not result.shape or 0 in result.shape:  # These cannot have chunks.
        return {}
    if not result.compression:
        return {"chunks": result.chunks}
    codec, level, shuffle, _ = result.compression
    level = level if codec == "gzip" and level in range(10) else None
    return {
        "chunks": result.chunks,
        "compression": codec,
        "compression_opts": level,
        "shuffle": shuffle,
    }


def _set_attribute(dataset: Any, key: str, value: Any) -> None:
    """What HDF5 has no type or no room for goes as JSON text."""
    if isinstance(value, list) and len(set(map(type, value))) > 1 and str in map(type, value):
        value = as_json_text(value)  # NumPy would turn its numbers into text.
    try:
        dataset.attrs[key] = value
    except (TypeError, ValueError, OSError, RuntimeError):
        with suppress(ValueError, OSError, RuntimeError):  # An empty name, or a zero byte.
            dataset.attrs[key] = as_json_text(value)


def require_replaceable(path: str, name: str) -> None:
    with ExitStack() as stack:
        require_no_others(path, Reader(path, stack).names(), as_group_path(name))
