"""NumPy's `.npy` files."""

import io
import os
import struct
from contextlib import AbstractContextManager, ExitStack, suppress
from math import prod
from tokenize import TokenError
from typing import IO, Any, NamedTuple

from numpy.lib import format as npy

from restride._ir.view import DType, Shape
from restride._support.arguments import as_dtype, as_integers, require_allocatable
from restride._support.errors import ValidationError

from ..boxes import Order, c_order
from ..description import Part
from ..disk import open_for_reading
from ..faults import WrongFormatError, wrong_format
from ..metadata import Codecs
from ..signatures import NIFTI_PAIR, content_of
from ..stores.base import StoredArray
from ..stores.dense import DenseFile, require_size
from .adapter import UNNAMED, Result, Source, cannot_hold, create_after, is_numpy_dtype

CODECS = Codecs()
KEEPS = Part.NOTHING
_MAX_HEADER_BYTES = 1 << 20


class Header(NamedTuple):
    offset: int
    shape: Shape
    dtype: DType
    order: Order


def has_magic(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


def _require_magic(path: str) -> None:
    if has_magic(path):
        return
    if not os.path.getsize(path):
        raise WrongFormatError(f"{path!r} is empty")
    stem, suffix = os.path.splitext(path)
    header = f"{stem}.hdr"
    if suffix.lower() == ".img" and os.path.isfile(header) and content_of(header) is NIFTI_PAIR:
        raise WrongFormatError(f"{path!r} is half of a pair with {header!r}; {NIFTI_PAIR.cure}")
    cure = "another format needs its own suffix, and a raw one needs its shape and dtype given"
    raise wrong_format(path, "a .npy file", cure)


def read_header(file: IO[bytes], name: str) -> Header:
    try:
        version = npy.read_magic(file)
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"version {version} is unknown")
        length = int.from_bytes(file.read(2 if version == (1, 0) else 4), "little")
        if length > _MAX_HEADER_BYTES or len(text := file.read(length)) < length:
            raise ValueError(f"it claims {length} bytes, so the file is truncated or corrupt")
        # NumPy has no public reader for version 3, which is version 2 in UTF-8.
        if version == (3, 0):
            text = text.decode().encode("ascii", "backslashreplace")
        header = io.BytesIO(struct.pack("<I", len(text)) + text)
        shape, is_fortran, dtype = npy.read_array_header_2_0(header, 6 * _MAX_HEADER_BYTES)
        shape = as_integers(shape, "its shape", 0)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, MemoryError) as error:
        raise ValidationError(f"{name!r} has a bad .npy header: {str(error)[:200]}") from None
    if dtype.hasobject:
        raise ValidationError(f"{name!r} holds pickled objects, which are never loaded")
    require_allocatable(shape, dtype, repr(name))
    order = range(len(shape)) if is_fortran else c_order(len(shape))
    return Header(file.tell(), shape, as_dtype(dtype), order)


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        _require_magic(path)
        self._path, self._file = path, open_for_reading(path, stack)

    def names(self) -> list[str]:
        return [UNNAMED]

    def open(self, name: str, stack: ExitStack) -> Source | None:
        if name != UNNAMED:
            return None
        header = read_header(self._file, self._path)
        require_size(self._file, header.offset, header.shape, header.dtype)
        return Source(DenseFile(self._file, *header), (self._path,))


class _InAscii:
    """Field names in any script then fit the versions that every reader has."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __repr__(self) -> str:
        return ascii(self._value)


def _header_for(shape: Shape, dtype: DType) -> bytes:
    if not is_numpy_dtype(dtype):
        raise cannot_hold(".npy", dtype)
    fields: Any = {
        "descr": _InAscii(npy.dtype_to_descr(npy.drop_metadata(dtype))),
        "fortran_order": False,
        "shape": shape,
    }
    header = io.BytesIO()
    try:
        npy.write_array_header_1_0(header, fields)
    except ValueError:  # It is too long for version 1.
        npy.write_array_header_2_0(header, fields)
    return header.getvalue()


def create(result: Result) -> AbstractContextManager[StoredArray]:
    return create_after(_header_for(result.shape, result.dtype), result)


def require_replaceable(path: str, *names: str) -> None:
    """`np.save` can write several arrays into one open file."""
    _require_magic(path)
    following = b""
    with open(path, "rb") as file, suppress(ValidationError):
        offset, shape, dtype, _ = read_header(file, path)
        file.seek(min(offset + prod(shape) * dtype.itemsize, os.path.getsize(path)))
        following = file.read(len(npy.MAGIC_PREFIX))
    if following == npy.MAGIC_PREFIX:
        cure = "write to a new path"
        raise ValidationError(f"{path!r} holds other arrays, which replacing it would drop; {cure}")
