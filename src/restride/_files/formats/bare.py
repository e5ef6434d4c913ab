"""Files with no header, which the caller describes with a `Raw`."""

from contextlib import AbstractContextManager, ExitStack

from restride._ir.view import DType, Shape
from restride._support.arguments import (
    as_integer,
    as_integers,
    as_numpy_dtype,
    require_allocatable,
    shown,
)
from restride._support.errors import mismatch

from ..description import Part
from ..disk import open_for_reading
from ..faults import wrong_format
from ..metadata import Codecs
from ..raw import Raw
from ..stores.base import StoredArray
from ..stores.dense import DenseFile, require_size
from .adapter import Result, Source, create_after

CODECS = Codecs()
KEEPS = Part.NOTHING


def open_raw(raw: Raw, path: str, stack: ExitStack) -> Source:
    if raw.shape is None or raw.dtype is None:
        raise mismatch("src", "a Raw without a shape or a dtype", "both")
    if raw.order not in ("C", "F"):
        raise mismatch("order", shown(raw.order), "'C' or 'F'")
    shape, offset = as_integers(raw.shape, "shape", 0), as_integer(raw.offset, "offset", 0)
    dtype, file = as_numpy_dtype(raw.dtype), open_for_reading(path, stack)
    require_allocatable(shape, dtype, repr(path))
    require_size(file, offset, shape, dtype, exact=True)
    order = range(len(shape)) if raw.order == "F" else None
    return Source(DenseFile(file, offset, shape, dtype, order), (path,))


def require_fit(dst: Raw, shape: Shape, dtype: DType) -> None:
    given = (
        shape if dst.shape is None else as_integers(dst.shape, "shape"),
        dtype if dst.dtype is None else as_numpy_dtype(dst.dtype),
    )
    if (*given, dst.offset, dst.order) != (shape, dtype, 0, "C"):
        raise mismatch("dst", dst, f"only a path, as the result is {shape} {dtype} in C order")


def create(result: Result) -> AbstractContextManager[StoredArray]:
    return create_after(b"", result)


def require_replaceable(path: str, *names: str) -> None:
    """Nothing marks a raw file, so any file may be of another format."""
    raise wrong_format(path, "known to be raw")
