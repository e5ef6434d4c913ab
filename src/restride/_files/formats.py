"""What and where a file's array is, from a `.npy` header or from the caller."""

import io
import os
import stat
import struct
from math import prod
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple

from numpy.lib import format as npy

from restride._ir.view import DType, Shape
from restride._support.arguments import (
    as_dtype,
    as_integer,
    as_integers,
    require_allocatable,
    shown,
)
from restride._support.errors import ValidationError, mismatch

from .raw import Path, Raw

_MAX_HEADER_BYTES = 1 << 20
_OTHER_FORMATS = {
    b"PK": "a zip archive such as .npz; unzip it first",
    b"\x80": "a pickle, which is never loaded",
}


class Stored(NamedTuple):
    shape: Shape
    dtype: DType
    is_fortran: bool
    offset: int


def open_source(path: Path) -> BinaryIO:
    # Opening a pipe would wait for its writer.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise mismatch("src", repr(os.fspath(path)), "a regular file")
    return open(path, "rb", buffering=0)


def read_raw(file: BinaryIO, raw: Raw) -> Stored:
    if raw.shape is None or raw.dtype is None:
        raise mismatch("src", "a Raw without a shape or a dtype", "both")
    if raw.order not in ("C", "F"):
        raise mismatch("order", shown(raw.order), "'C' or 'F'")
    shape, offset = as_integers(raw.shape, "shape", 0), as_integer(raw.offset, "offset", 0)
    return _checked(file, Stored(shape, as_dtype(raw.dtype), raw.order == "F", offset), exact=True)


def read_header(file: BinaryIO) -> Stored:
    start = file.read(len(npy.MAGIC_PREFIX))
    if start != npy.MAGIC_PREFIX:
        known = (what for prefix, what in _OTHER_FORMATS.items() if start.startswith(prefix))
        what = next(known, "not a .npy file; a raw one needs its shape and dtype given")
        raise ValidationError(f"{file.name!r} is {what if start else 'empty'}")
    try:
        file.seek(0)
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
        raise ValidationError(f"{file.name!r} has a bad .npy header: {str(error)[:200]}") from None
    return _checked(file, Stored(shape, as_dtype(dtype), is_fortran, file.tell()), exact=False)


def _checked(file: BinaryIO, stored: Stored, exact: bool) -> Stored:
    shape, dtype, _, offset = stored
    if dtype.hasobject:
        raise ValidationError(f"{file.name!r} holds pickled objects, which are never loaded")
    require_allocatable(shape, dtype, repr(file.name))
    size, needed = os.fstat(file.fileno()).st_size, offset + prod(shape) * dtype.itemsize
    if size < needed or (exact and size > needed):
        cause = (
            "the shape or dtype is wrong"
            if size > needed
            else "it is truncated, or the shape is wrong"
        )
        raise ValidationError(
            f"{file.name!r} has {size:,} bytes, expected {needed:,} for {shape} {dtype}: {cause}"
        )
    return stored


class _InAscii:
    """Field names in any script then fit the versions that every reader has."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __repr__(self) -> str:
        return ascii(self._value)


def _has_a_name(dtype: DType) -> bool:
    fields = [field.base for field, *_ in (dtype.fields or {}).values()]
    return dtype.type.__module__ == "numpy" and all(map(_has_a_name, fields))


def header_for(dst: Path | Raw, shape: Shape, dtype: DType) -> bytes:
    if isinstance(dst, Raw):
        given = (
            shape if dst.shape is None else as_integers(dst.shape, "shape"),
            dtype if dst.dtype is None else as_dtype(dst.dtype),
        )
        if (*given, dst.offset, dst.order) != (shape, dtype, 0, "C"):
            raise mismatch("dst", dst, f"only a path, as the result is {shape} {dtype} in C order")
        return b""
    if not _has_a_name(dtype):
        raise mismatch("dtype", dtype, "one that .npy can name; write a raw file instead")
    fields: Any = {
        "descr": _InAscii(npy.dtype_to_descr(dtype)),
        "fortran_order": False,
        "shape": shape,
    }
    header = io.BytesIO()
    try:
        npy.write_array_header_1_0(header, fields)
    except ValueError:  # It is too long for version 1.
        npy.write_array_header_2_0(header, fields)
    return header.getvalue()
