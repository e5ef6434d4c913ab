"""Zarr folders, through zarr: versions 2 and 3 are read, and version 3 is written."""

import asyncio
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from math import inf, prod
from pathlib import Path
from typing import Any

import zarr
from numpy.lib import format as npy
from zarr.codecs import BloscCodec
from zarr.storage import LocalStore

from restride._support.errors import ValidationError, mismatch
from restride._support.thread_count import get_num_threads

from ..description import Part
from ..disk import release_pages, require_space
from ..draft import folder_draft
from ..faults import missing_part, reading
from ..metadata import Codecs, Compression, as_json, codec_name
from ..stores.base import StoredArray
from ..stores.sliced import Guard, SlicedArray
from .adapter import (
    UNNAMED,
    Result,
    Source,
    as_group_path,
    cannot_hold,
    is_numpy_dtype,
    require_no_others,
)
from .table import ZARR_MARKERS, is_zarr_folder

_STANDARD_CODECS = ("blosc", "gzip", "zstd")
CODECS = Codecs((*_STANDARD_CODECS, "bz2", "lz4", "lzma"))
KEEPS = Part.ATTRIBUTES
# These codecs count bytes in 32 bits, and keep some of the range for themselves.
_MAX_CHUNK_BYTES = {"blosc": (1 << 31) - 33, "lz4": 0x7E000000}
_METADATA_FILES = {*ZARR_MARKERS, ".zattrs", ".zmetadata", ".DS_Store"}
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

    def names(self) -> list[str]:
        """Found from the folders, so that one array that zarr cannot open hides no other."""
        if isinstance(self._root, zarr.Array):
            return [UNNAMED]
        return sorted(self._arrays_in(""))

    def _arrays_in(self, group: str) -> Iterator[str]:
        for entry in os.scandir(os.path.join(self._path, group)):
            if is_zarr_folder(entry.path):
                name, is_group = group + entry.name, False
                with suppress(ValidationError, OSError), reading(self._path):
                    is_group = isinstance(self._root[name], zarr.Group) and not entry.is_symlink()
                yield from self._arrays_in(f"{name}/") if is_group else [name]

    def open(self, name: str, stack: ExitStack) -> Source | None:
        name = name.strip("/")
        if isinstance(self._root, zarr.Array):
            array = None if name else self._root
        elif {".", ".."} & set(name.split("/")):
            return None
        else:
            # `get` would take a fault in the array's description for its absence.
            folder = os.path.join(self._path, name)
            with _opening(folder):
                array = self._root[name] if is_zarr_folder(folder) else None
        if not isinstance(array, zarr.Array):
            return None
        return source_of(array, partial(reading, self._path))


def _threads() -> int:
    """One more than the processors, as each also waits for the disk."""
    return get_num_threads() + 1


def _configurations(array: Any) -> list[tuple[str, dict[str, Any]]]:
    """The name and the settings of each codec."""
    found = []
    for codec in (*array.filters, *array.compressors):
        if array.metadata.zarr_format == 2:
            found.append((codec.codec_id, codec.get_config()))
        else:
            entry = codec.to_dict()
            found.append((entry["name"].removeprefix("numcodecs."), entry.get("configuration", {})))
    return found


def source_of(array: Any, guard: Guard = nullcontext) -> Source:
    is_local = isinstance(array.store, LocalStore)
    where = os.path.join(array.store.root, array.path) if is_local else str(array.store_path)
    compression = None
    for name, settings in _configurations(array):
        if name == "pickle":
            raise _pickled(where)
        if codec_name(name) in CODECS.usable:
            compression = Compression(
                codec_name(name),
                settings.get("level", settings.get("clevel")),
                settings.get("shuffle") not in (None, 0, "noshuffle"),
                settings.get("cname"),
            )
    sliced = SlicedArray(array, array.shape, array.dtype, array.chunks, _threads(), guard)
    source = Source(sliced, (where,), array.path, compression, dict(array.attrs))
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


class _Output(LocalStore):
    """Keeps a failed write until `checked` ends.

    zarr would raise it while its other writes went on, which would make the draft's folder again.
    """

    _failure: OSError | None = None

    async def set(self, key: str, value: Any) -> None:
        try:
            await super().set(key, value)
            await asyncio.to_thread(self._release_pages, key)
        except OSError as error:
            self._failure = error

    def _release_pages(self, key: str) -> None:
        with open(self.root / key, "rb", buffering=0) as file:
            release_pages(file)

    @contextmanager
    def checked(self) -> Iterator[None]:
        yield
        if self._failure:
            raise self._failure


@contextmanager
def create(result: Result) -> Iterator[StoredArray]:
    name = _checked_name(result.name)
    if not is_numpy_dtype(result.dtype):
        raise cannot_hold("Zarr", result.dtype)
    # In version 3 the byte order is no part of the type. And zarr knows each integer by only one
    # of its C types, which is the one that NumPy makes from a description.
    description = npy.dtype_to_descr(npy.drop_metadata(result.dtype.newbyteorder("=")))
    dtype = npy.descr_to_dtype(description)
    codec = result.compression.codec if result.compression else ""
    if prod(result.chunks) * dtype.itemsize > _MAX_CHUNK_BYTES.get(codec, inf):
        expected = f"ones of at most {_MAX_CHUNK_BYTES[codec]:,} bytes, for {codec}"
        raise mismatch("chunks", result.chunks, expected)
    if not result.compression:
        require_space(prod(result.shape) * dtype.itemsize, result.target.folder)
    # zarr works in a thread of its own, which a Ctrl-C in ours would leave writing.
    with folder_draft(result.target) as folder:
        store = _Output(folder)
        with store.checked(), ThreadPoolExecutor(1, "restride") as thread:
            array = thread.submit(_create_array, store, name, result._replace(dtype=dtype)).result()
        yield SlicedArray(array, result.shape, dtype, result.chunks, _threads(), store.checked)


def _checked_name(name: str) -> str:
    path = as_group_path(name.replace("\\", "/")) if name else UNNAMED
    if _METADATA_FILES & set(path.split("/")):
        raise mismatch("dst_name", repr(name), "a name that the format has not reserved")
    return path


def _create_array(store: _Output, name: str, result: Result) -> Any:
    try:
        return zarr.create_array(
            store,
            name=name or None,
            shape=result.shape,
            dtype=result.dtype,
            chunks=result.chunks,
            compressors=_compressors(result),
            attributes=as_json(dict(result.attributes)),
            zarr_format=3,
            # Looking for empty chunks costs a pass, and takes some other bits for zero.
            config={"write_empty_chunks": True},
        )
    except (ValueError, TypeError) as error:
        raise cannot_hold("Zarr", result.dtype) from error


def _compressors(result: Result) -> Any:
    if result.compression is None:
        return None
    codec, level, shuffle, inner = result.compression
    if codec == "blosc":
        if inner is None:
            return [BloscCodec(shuffle="shuffle")]
        settings: dict[str, Any] = {"cname": inner, "clevel": level}
        return [BloscCodec(shuffle="shuffle" if shuffle else "noshuffle", **settings)]
    settings = {} if level is None or (codec == "gzip" and level < 0) else {"level": level}
    name = codec if codec in _STANDARD_CODECS else f"numcodecs.{codec}"
    return [{"name": name, "configuration": settings}]


def require_replaceable(path: str, name: str) -> None:
    """Only a folder that holds the one array and nothing else may be deleted."""
    if not is_zarr_folder(path):
        raise ValidationError(f"{path!r} is a folder but no Zarr array; write to a new path")
    with ExitStack() as stack:
        names, name = Reader(path, stack).names(), _checked_name(name)
    if not names:
        raise ValidationError(f"{path!r} is a Zarr group but no array; write to a new path")
    if names != [UNNAMED]:
        require_no_others(path, names, name)
    groups = [part for part in names[0].split("/") if part]
    for folder, folders, files in os.walk(path):
        depth = len(Path(folder).relative_to(path).parts)
        for entry in sorted({*folders, *files} - _METADATA_FILES):
            if not (
                entry == groups[depth] if depth < len(groups) else _CHUNK_NAME.fullmatch(entry)
            ):
                cure = "move that away, or write to a new path"
                raise ValidationError(f"{folder!r} holds {entry!r}, which is not its array; {cure}")
