"""Writes Zarr folders of version 2 or 3, with the conventions by which xarray reads them."""

import asyncio
import base64
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import inf, prod
from typing import Any

import numpy as np
import zarr
from numpy.lib import format as npy
from zarr.codecs import BloscCodec
from zarr.storage import LocalStore

from restride._ir.view import DType
from restride._support.errors import mismatch

from ..description import Axis, Description
from ..disk import release_pages, require_space
from ..draft import folder_draft
from ..metadata import Compression, as_json
from ..stores.base import StoredArray
from . import cf
from .adapter import UNNAMED, Archive, Create, Result, as_group_path, cannot_hold, is_numpy_dtype
from .table import ZARR_MARKERS
from .zarr_chunks import STANDARD_CODECS, sliced

METADATA_FILES = {*ZARR_MARKERS, ".zattrs", ".zmetadata", ".DS_Store"}
# Where xarray keeps the names of the axes in version 2.
DIMENSIONS = "_ARRAY_DIMENSIONS"
# These codecs count bytes in 32 bits, and keep some of the range for themselves.
_MAX_CHUNK_BYTES = {"blosc": (1 << 31) - 33, "lz4": 0x7E000000}


def checked_name(name: str) -> str:
    path = as_group_path(name.replace("\\", "/")) if name else UNNAMED
    if METADATA_FILES & set(path.split("/")):
        raise mismatch("dst_name", repr(name), "a name that the format has not reserved")
    return path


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
def create_several(archive: Archive, is_image: bool = False) -> Iterator[Create]:
    """The readers of an image take no fill value for a marker of missing data."""
    # zarr works in a thread of its own, which a Ctrl-C in ours would leave writing.
    with folder_draft(archive.target) as folder, ThreadPoolExecutor(1, "restride") as thread:
        store = _Output(folder)
        writer = _Writer(store, archive, is_image)

        @contextmanager
        def create(result: Result) -> Iterator[StoredArray]:
            with store.checked():
                array = thread.submit(writer.array, result).result()
            yield sliced(array, store.checked, is_result=True)

        with store.checked():
            thread.submit(writer.groups, archive.groups).result()
        yield create


def _native(dtype: DType) -> DType:
    """In version 3 the byte order is no part of the type. And zarr knows each integer by only one
    of its C types, which is the one that NumPy makes from a description."""
    return npy.descr_to_dtype(npy.dtype_to_descr(npy.drop_metadata(dtype.newbyteorder("="))))


class _Writer:
    def __init__(self, store: _Output, archive: Archive, is_image: bool) -> None:
        self._store, self._is_image = store, is_image
        self._version: Any = archive.zarr_format or 3
        self._names = set(map(checked_name, archive.names))

    def groups(self, groups: Mapping[str, Mapping[str, Any]]) -> None:
        for path, attributes in sorted(groups.items()):
            zarr.create_group(
                self._store,
                path=checked_name(path),
                zarr_format=self._version,
                attributes=as_json(dict(attributes)),
            )

    def array(self, result: Result) -> Any:
        path = checked_name(result.name)
        self._require_fit(result)
        array = self._create(path, result)
        dimensions = cf.dimension_names(result)
        for axis, name, extent in zip(
            result.description.axes, dimensions, result.shape, strict=True
        ):
            if not (coordinates := cf.coordinates_of(axis, extent)):
                continue
            places = cf.places_for(path, name)
            if not path:
                result.lose("the axes' coordinates and spacing without a dst_name")
            elif (places[0] == path and len(dimensions) > 1) or name in METADATA_FILES:
                result.lose(f"the coordinates of {name!r}")
            elif self._names.isdisjoint(places):
                self._coordinates(checked_name(places[0]), name, *coordinates, result)
        return array

    def _coordinates(
        self, path: str, name: str, values: Any, attributes: dict[str, Any], beside: Result
    ) -> None:
        self._names.add(path)
        result = beside._replace(
            shape=values.shape,
            dtype=values.dtype,
            chunks=(max(1, len(values)),),
            shards=None,
            compression=None,
            attributes=attributes,
            description=Description((Axis(name),)),
        )
        self._create(path, result)[...] = values

    def _require_fit(self, result: Result) -> None:
        if not is_numpy_dtype(result.dtype):
            raise cannot_hold("Zarr", result.dtype)
        if result.shards and self._version == 2:
            raise mismatch("shards", "given", "none for zarr_format 2; only version 3 has them")
        codec = result.compression.codec if result.compression else ""
        if prod(result.chunks) * result.dtype.itemsize > _MAX_CHUNK_BYTES.get(codec, inf):
            expected = f"ones of at most {_MAX_CHUNK_BYTES[codec]:,} bytes, for {codec}"
            raise mismatch("chunks", result.chunks, expected)
        if not result.compression:
            require_space(prod(result.shape) * result.dtype.itemsize, result.target.folder)

    def _create(self, path: str, result: Result) -> Any:
        dtype = _native(result.dtype)
        conventions = self._version_2 if self._version == 2 else self._version_3
        options = conventions(result, cf.attributes_of(result))
        try:
            return zarr.create_array(
                self._store,
                name=path or None,
                shape=result.shape,
                dtype=dtype,
                chunks=result.chunks,
                zarr_format=self._version,
                # Looking for empty chunks costs a pass, and takes some other bits for zero.
                config={"write_empty_chunks": True},
                **options,
            )
        except (ValueError, TypeError) as error:
            raise cannot_hold("Zarr", dtype) from error

    def _version_2(self, result: Result, attributes: dict[str, Any]) -> dict[str, Any]:
        """For xarray, the fill value of an array with named axes marks missing data."""
        fill = result.description.fill_for(result.dtype)
        is_named = any(result.description.names) or (result.name and not result.shape)
        if is_named:
            attributes[DIMENSIONS] = cf.dimension_names(result)
            fill = attributes.pop(cf.FILL, None)
        return {
            "attributes": as_json(attributes),
            "compressors": result.compression and _numcodec(result.compression),
            "chunk_key_encoding": {"name": "v2", "separator": "/" if self._is_image else "."},
            **({} if fill is None and (self._is_image or not is_named) else {"fill_value": fill}),
        }

    def _version_3(self, result: Result, attributes: dict[str, Any]) -> dict[str, Any]:
        if result.description.missing and result.dtype.kind in "fc":
            marker = attributes[cf.FILL]
            parts = [_base64(marker.real), _base64(marker.imag)]
            attributes[cf.FILL] = parts if result.dtype.kind == "c" else parts[0]
        names = cf.dimension_names(result) if result.name else result.description.names
        fill = result.description.fill_for(result.dtype)
        if result.dtype.kind in "SU" and cf.FILL in attributes:  # xarray takes none for texts.
            fill = np.asarray(attributes.pop(cf.FILL), result.dtype).ravel()[0]
        return {
            "attributes": as_json(attributes),
            "compressors": result.compression and [_codec(result.compression)],
            "dimension_names": names if any(result.description.names) else None,
            "shards": result.shards,
            **({} if fill is None else {"fill_value": fill}),
        }


def _base64(number: Any) -> str:
    """xarray's form for a float, as JSON lacks some."""
    return base64.b64encode(np.array(number, "<f8").tobytes()).decode()


def _level(compression: Compression) -> dict[str, Any]:
    codec, level, *_ = compression
    return {} if level is None or (codec == "gzip" and level < 0) else {"level": level}


def _codec(compression: Compression) -> Any:
    codec, level, shuffle, inner = compression
    if codec == "blosc":
        if inner is None:
            return BloscCodec(shuffle="shuffle")
        settings: dict[str, Any] = {"cname": inner, "clevel": level}
        return BloscCodec(shuffle="shuffle" if shuffle else "noshuffle", **settings)
    name = codec if codec in STANDARD_CODECS else f"numcodecs.{codec}"
    return {"name": name, "configuration": _level(compression)}


def _numcodec(compression: Compression) -> dict[str, Any]:
    codec, level, shuffle, inner = compression
    if codec == "blosc" and inner:
        return {"id": codec, "cname": inner, "clevel": level, "shuffle": int(shuffle)}
    return {"id": codec, **_level(compression)}
