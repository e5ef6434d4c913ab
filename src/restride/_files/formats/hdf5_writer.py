"""Writes HDF5 files with dimension scales. netCDF-4 is such a file, in which every axis has one."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any, NamedTuple

import h5py
import numpy as np

from restride._ir.view import DType
from restride._support.errors import ValidationError, mismatch

from ..description import Axis
from ..disk import require_space
from ..draft import file_draft
from ..faults import one_line
from ..metadata import as_json, as_json_text
from ..stores.base import StoredArray, Threading
from ..stores.sliced import SlicedArray
from . import cf
from .adapter import Archive, Create, Result, as_group_path, cannot_hold, is_numpy_dtype
from .hdf5_output import Output

CACHE_BYTES = 1 << 20
# How netCDF names the scale of a dimension that has no coordinates.
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_MAX_CHUNK_BYTES = (4 << 30) - 1
_NETCDF_TYPES = {"b1", "S1", "f4", "f8", *(kind + size for kind in "iu" for size in "1248")}
_USE = np.dtype([("dataset", h5py.ref_dtype), ("dimension", "u4")], align=True)


class _Scale(NamedTuple):
    reference: Any
    extent: int
    is_unlimited: bool
    # The datasets that use it, each with the number of its axis.
    uses: list[tuple[Any, int]]


@contextmanager
def create_several(archive: Archive, is_netcdf: bool = False) -> Iterator[Create]:
    # HDF5 crashes if Ctrl-C raises inside one of its writes, and only the main thread gets signals.
    with file_draft(archive.target) as draft, ThreadPoolExecutor(1, "restride") as thread:
        file, opened = Output(draft.file), ExitStack()

        @contextmanager
        def create(result: Result) -> Iterator[StoredArray]:
            with file.checked():
                held = [thread.submit(writer.dataset, result).result()]
            shape, chunks = result.shape, held[0].chunks
            sliced = _Texts(held[0]) if result.dtype.kind == "U" else held[0]
            yield SlicedArray(
                sliced, shape, result.dtype, chunks, guard=file.checked, threading=Threading.IN_TURN
            )
            thread.submit(held[0].id.close).result()  # Closing writes what its cache holds.

        with file.checked():
            try:
                writer = thread.submit(_Writer, file, archive, is_netcdf, opened).result()
                yield create
                thread.submit(writer.finish).result()
            finally:
                thread.submit(opened.close).result()


class _Texts(NamedTuple):
    dataset: Any

    def __setitem__(self, slices: Any, values: Any) -> None:
        self.dataset[slices] = values.astype(object)


class _Writer:
    """Tracking the order of attributes also gives HDF5 room for those of over 64 KiB."""

    def __init__(self, file: Output, archive: Archive, is_netcdf: bool, opened: ExitStack) -> None:
        self._archive, self._is_netcdf = archive, is_netcdf
        self._scales: dict[str, _Scale] = {}
        self._root = opened.enter_context(
            h5py.File(file, "w", rdcc_nbytes=CACHE_BYTES, track_order=True)
        )
        for path, attributes in archive.groups.items():
            self._set_attributes(self._group(path), attributes, archive.lose)

    def _group(self, path: str) -> Any:
        group = self._root
        for name in filter(None, path.split("/")):
            group = group[name] if name in group else group.create_group(name, track_order=True)
        return group

    def _create(self, path: str, shape: Any, dtype: DType, **options: Any) -> Any:
        group, _, name = path.rpartition("/")
        stored = h5py.string_dtype() if dtype.kind == "U" else dtype
        return self._group(group).create_dataset(name, shape, stored, track_order=True, **options)

    def dataset(self, result: Result) -> Any:
        path, dtype = as_group_path(result.name), result.dtype
        dimensions, attributes = cf.dimension_names(result), cf.attributes_of(result)
        is_scale = dimensions == [path.rpartition("/")[2]]
        self._require_fit(result, is_scale)
        if self._is_netcdf:
            if dtype.kind == "b":
                dtype, attributes = np.dtype(np.int8), {**attributes, "dtype": "bool"}
            dtype = np.dtype(dtype.newbyteorder("=").str)
        fill = result.description.fill_for(result.dtype)
        layout = _layout(result, self._unlimited(path, dimensions, result))
        try:
            dataset = self._create(path, result.shape, dtype, fillvalue=fill, **layout)
        except (ValueError, TypeError) as error:
            cause, cure = one_line(error), "give other chunks or another compression"
            raise ValidationError(f"HDF5 cannot hold this array ({cause}); {cure}") from error
        self._set_attributes(dataset, attributes, result.lose)
        if is_scale:
            self._make_scale(path, dataset, dimensions[0])
        else:
            self._attach_scales(dataset, path, dimensions, result)
        return dataset

    def _unlimited(self, path: str, names: list[str], result: Result) -> list[bool]:
        """In netCDF, all the variables of a dimension grow with it, or none does."""
        flags = [axis.is_unlimited for axis in result.description.axes]
        for at, name in enumerate(names if self._is_netcdf else ()):
            if scale := self._nearest_scale(path, name, result.shape[at]):
                flags[at] = scale.is_unlimited
        return flags

    def _nearest_scale(self, array: str, name: str, extent: int) -> _Scale | None:
        places = cf.places_for(array, name)
        nearest = next((self._scales[place] for place in places if place in self._scales), None)
        return nearest if nearest and nearest.extent == extent else None

    def _require_fit(self, result: Result, is_scale: bool) -> None:
        dtype = result.dtype
        has_type = dtype.str[1:] in _NETCDF_TYPES if self._is_netcdf else _has_type(dtype)
        is_text = dtype.kind == "U" and (is_scale or self._is_netcdf)
        if not is_numpy_dtype(dtype) or not (has_type or is_text):
            raise cannot_hold("netCDF" if self._is_netcdf else "HDF5", dtype)
        if prod(result.chunks) * dtype.itemsize > _MAX_CHUNK_BYTES:
            expected = "ones under 4 GiB, which all of HDF5's readers take"
            raise mismatch("chunks", result.chunks, expected)
        if not result.compression:
            require_space(prod(result.shape) * dtype.itemsize, result.target.folder)

    def _make_scale(self, path: str, dataset: Any, name: str) -> _Scale:
        dataset.make_scale(name)
        self._scales[path] = _Scale(dataset.ref, len(dataset), None in dataset.maxshape, [])
        return self._scales[path]

    def _attach_scales(self, dataset: Any, path: str, names: list[str], result: Result) -> None:
        """HDF5's own call rewrites a scale's list of uses each time, which takes quadratic time."""
        attached = np.empty(len(names), h5py.vlen_dtype(h5py.ref_dtype))
        for at, (axis, name) in enumerate(zip(result.description.axes, names, strict=True)):
            scale = self._scale_for(path, name, axis, result.shape[at], result.lose)
            attached[at] = np.array([scale.reference] if scale else [], h5py.ref_dtype)
            if scale:
                scale.uses.append((dataset.ref, at))
            if axis.name and not self._is_netcdf:
                dataset.dims[at].label = axis.name
        if any(map(len, attached)):
            dataset.attrs.create("DIMENSION_LIST", attached, dtype=attached.dtype)

    def _scale_for(
        self, array: str, name: str, axis: Axis, extent: int, lose: Callable[[str], None]
    ) -> _Scale | None:
        if nearest := self._nearest_scale(array, name, extent):
            return nearest
        path, coordinates = cf.places_for(array, name)[0], cf.coordinates_of(axis, extent)
        if not coordinates and not self._is_netcdf:
            return None
        if path in self._archive.names or path in self._root:
            if self._is_netcdf:
                raise ValidationError(
                    f"{array!r} has an axis {name!r} of {extent:,}, and netCDF lets no other axis "
                    "or array have that name; give another dst_name, or write HDF5 or Zarr"
                )
            lose(f"the coordinates of {name!r}")
            return None
        most = (None,) if axis.is_unlimited else None
        if not coordinates:
            bare = self._create(path, (extent,), np.dtype(">f4"), maxshape=most)
            return self._make_scale(path, bare, f"{BARE_DIMENSION}{extent:10}")
        values, attributes = coordinates
        dataset = self._create(path, values.shape, values.dtype, maxshape=most)
        dataset[...] = values.astype(object) if values.dtype.kind == "U" else values
        self._set_attributes(dataset, attributes, lose)
        return self._make_scale(path, dataset, name)

    def finish(self) -> None:
        for path, scale in self._scales.items():
            if scale.uses:
                self._root[path].attrs["REFERENCE_LIST"] = np.array(scale.uses, _USE)

    def _set_attributes(
        self, owner: Any, attributes: Mapping[str, Any], lose: Callable[[str], None]
    ) -> None:
        """What the format has no type for goes as JSON text."""
        convert = _for_netcdf if self._is_netcdf else _for_hdf5
        for key, value in attributes.items():
            for form in (convert, as_json_text):
                try:
                    owner.attrs[key] = form(value)
                    break
                except (TypeError, ValueError, OSError, RuntimeError):
                    continue
            else:  # An empty name, or a zero byte.
                lose(f"the attribute {key!r}")


def _for_hdf5(value: Any) -> Any:
    """NumPy would turn the numbers of a mixed list into text."""
    is_mixed = isinstance(value, list) and len(set(map(type, value))) > 1
    return as_json_text(value) if is_mixed and str in map(type, value) else value


def _for_netcdf(value: Any) -> Any:
    """netCDF has text, and lists of texts or of numbers."""
    array = np.asarray(_for_hdf5(value))
    if array.ndim <= 1 and array.dtype.kind in "iuf" and array.dtype.str[1:] in _NETCDF_TYPES:
        return np.atleast_1d(array)
    if array.ndim == 1 and array.size and all(map(cf.text_of, array)):
        return as_json(array)
    text = as_json_text(value)
    # Older tools read only text of a fixed length, which h5py takes for ASCII.
    return np.bytes_(text) if text and text.isascii() else text


def _has_type(dtype: DType) -> bool:
    try:
        h5py.h5t.py_create(dtype, logical=True)
    except TypeError:
        return False
    return True


def _layout(result: Result, unlimited: list[bool]) -> dict[str, Any]:
    layout: dict[str, Any] = {"chunks": result.chunks}
    if any(unlimited):  # A chunk must fit the fixed axes, so an empty one is unlimited too.
        pairs = zip(result.shape, unlimited, strict=True)
        layout["maxshape"] = tuple(None if grows or not n else n for n, grows in pairs)
    elif not result.shape or 0 in result.shape:  # These cannot have chunks.
        return {}
    if not result.compression:
        return layout
    codec, level, shuffle, _ = result.compression
    level = level if codec == "gzip" and level in range(10) else None
    return layout | {"compression": codec, "compression_opts": level, "shuffle": shuffle}
