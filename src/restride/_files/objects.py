"""Sources and destinations that are objects and not paths."""

import os
import sys
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from restride._arrays.describe import describe, plain
from restride._ir.overlap import as_numpy
from restride._ir.view import DType, Shape
from restride._support.arguments import as_integers, as_numpy_dtype
from restride._support.errors import NotAnArrayError, ValidationError, mismatch
from restride._support.lazy_import import lazy_import
from restride._support.narrow_types import numpy_dtype

from .formats.adapter import Source
from .formats.table import HDF5, NIFTI, ZARR
from .stores.derived import DerivedArray
from .stores.foreign import ForeignArray, one_at_a_time, values_of
from .stores.host import HostArray, shared_mapping
from .stores.sliced import SlicedArray

# An object with one of these is in memory already, whatever its slicing does.
_IN_MEMORY = ("__array_interface__", "__cuda_array_interface__", "__dlpack__", "iloc", "base_data")


def _is_instance(value: Any, module: str, name: str) -> bool:
    """A library that has not been imported has made no object."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_in_memory(value: Any) -> bool:
    return isinstance(value, memoryview) or any(hasattr(type(value), name) for name in _IN_MEMORY)


def _is_sliced(value: Any, method: str) -> bool:
    return not _is_in_memory(value) and hasattr(value, "shape") and hasattr(value, method)


def _turn_for(value: Any) -> AbstractContextManager[None]:
    """Only an unknown library's object waits, as the one being sliced may be waiting for us."""
    is_known = _is_instance(value, "h5py", "Dataset") or _is_instance(value, "zarr", "Array")
    return nullcontext() if is_known or _is_in_memory(value) else one_at_a_time()


def _of_a_format(value: Any) -> Source | None:
    source: Source | None = None
    if _is_instance(value, "h5py", "Dataset"):
        if not value:
            raise ValidationError("the HDF5 dataset is closed; keep its file open during the call")
        source = HDF5.adapter().source_of(value)
    elif _is_instance(value, "zarr", "Array"):
        source = ZARR.adapter().source_of(value)
    return source


def _is_nifti_proxy(value: Any) -> bool:
    """A subclass may scale in a way of its own."""
    proxy = getattr(sys.modules.get("nibabel.arrayproxy"), "ArrayProxy", None)
    path = value.file_like if type(value) is proxy else None
    return isinstance(path, str) and path.lower().endswith(NIFTI.suffixes)


def source_of(src: Any, stack: ExitStack) -> Source:
    if source := _of_a_format(src):
        return source
    if _is_nifti_proxy(src):
        volume: Source = NIFTI.adapter().source_of(src, src.file_like, stack)
        return volume
    with _turn_for(src):
        if not _is_sliced(src, "__getitem__"):
            return _in_memory(src, "src")
        shape = as_integers(src.shape, "the shape of src", 0)
        chunks = _chunks_of(src, shape)
    # An empty slice decodes no chunk, but only a library with chunks is sure to take one.
    corner = values_of(src, tuple(slice(0, 0 if chunks else min(1, n)) for n in shape))
    source = Source(_foreign(src, shape, corner.dtype, np.ma.isMaskedArray(corner)), ())
    if _is_instance(src, "xarray", "DataArray"):
        with one_at_a_time():
            source = lazy_import("restride._files.formats.labelled").described(source, src)
    return source


def _chunks_of(value: Any, shape: Shape) -> Shape | None:
    """Dask lists the extents of all its chunks along each axis."""
    chunks = getattr(value, "chunks", None)
    if not isinstance(chunks, (tuple, list)) or len(chunks) != len(shape):
        return None
    return tuple(max(1, int(np.max(extents))) for extents in chunks)


@one_at_a_time()
def _foreign(value: Any, shape: Shape, dtype: DType, gives_masks: bool = False) -> ForeignArray:
    return ForeignArray(
        value,
        shape,
        dtype,
        _chunks_of(value, shape),
        guard=one_at_a_time,
        is_fortran=getattr(value, "order", None) == "F",
        sliced_dtype=dtype,
        result_dtype=dtype,
        gives_masks=gives_masks,
    )


def _in_memory(value: Any, argument: str) -> Source:
    given = describe(plain(value, argument, is_output=argument == "dst"), argument)
    view = given.views[0]
    if given.device != "cpu" or view.dtype.hasobject:
        raise mismatch(argument, f"{view.dtype} on {given.device}", "plain data on the host")
    array = as_numpy(view, given.addresses[0], given).view(numpy_dtype(view.dtype))
    path = getattr(value, "filename", None)
    return Source(HostArray(array, shared_mapping(value)), (os.fspath(path),) if path else ())


def destination_of(dst: Any, shape: Shape, dtype: DType, source: Source) -> Source:
    """An object that is written in place."""
    with _turn_for(dst):
        return _checked_destination(dst, shape, dtype, source)


def _checked_destination(dst: Any, shape: Shape, dtype: DType, source: Source) -> Source:
    if not (hasattr(dst, "shape") and hasattr(dst, "__setitem__")):
        expected = "a path, a Raw, or an array that can be written"
        raise NotAnArrayError(f"dst is of type {type(dst).__name__}, expected {expected}")
    if (given := as_integers(dst.shape, "the shape of dst")) != shape:
        raise mismatch("the shape of dst", given, shape)
    if _is_read_only(dst):
        raise mismatch("dst", "read-only", "one that is open for writing")
    if _is_sliced(dst, "__setitem__"):
        own = as_numpy_dtype(getattr(dst, "dtype", dtype), "the dtype of dst")
        found = _of_a_format(dst) or Source(_foreign(dst, shape, own), ())
    else:
        found = _in_memory(dst, "dst")
    array = found.array
    if array.dtype.newbyteorder("=") != dtype.newbyteorder("="):
        raise mismatch("the dtype of dst", array.dtype, f"{dtype}; to convert, give dst's as dtype")
    if _are_one(found, source):
        raise mismatch("dst", "the same array as src, or overlaps it", "another array")
    if isinstance(array, SlicedArray) and getattr(dst, "shards", None):
        array = replace(array, chunks=dst.shards)  # A shard is written whole.
    return found._replace(array=array)


def _is_read_only(dst: Any) -> bool:
    if _is_instance(dst, "h5py", "Dataset"):
        return bool(dst) and dst.file.mode == "r"
    if isinstance(dst, np.ndarray):
        return not dst.flags.writeable
    return getattr(dst, "read_only", False) is True


def _are_one(dst: Source, src: Source) -> bool:
    places = [{os.path.realpath(path) for path in side.paths} for side in (dst, src)]
    if places[0] & places[1] and (dst.address == src.address or None in (dst.address, src.address)):
        return True
    ours, theirs = dst.array, src.array
    if isinstance(theirs, DerivedArray):
        theirs = theirs.array
    if isinstance(ours, HostArray) and isinstance(theirs, HostArray):
        return np.may_share_memory(ours.array, theirs.array)
    if isinstance(ours, SlicedArray) and isinstance(theirs, SlicedArray):
        return ours.array is theirs.array
    return False
