"""Weights in safetensors files.

The library checks a file and lists its tensors. It cannot give NumPy a slice of every dtype, nor
write a tensor in parts, so the elements take the raw path.
"""

import json
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from math import prod
from typing import Any

import safetensors

from restride._ir.view import DType, Shape
from restride._support.arguments import as_dtype, as_numpy_dtype
from restride._support.errors import ValidationError, mismatch

from ..description import Part
from ..disk import open_for_reading, reserve, write_all
from ..draft import file_draft
from ..faults import damaged, one_line, wrong_format
from ..metadata import Codecs, as_json, as_json_text
from ..stores.base import StoredArray
from ..stores.dense import DenseFile
from .adapter import (
    UNNAMED,
    Archive,
    Create,
    Result,
    Source,
    cannot_hold,
    listed,
    require_no_others,
)

CODECS = Codecs()
KEEPS = Part.ATTRIBUTES | Part.GROUPS
_METADATA = "__metadata__"
# The library refuses to read a longer one.
_MAX_HEADER_BYTES = 100_000_000
_DTYPES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_CODES = {name: code for code, name in _DTYPES.items()}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path, self._file = path, open_for_reading(path, stack)
        library: Any = safetensors
        try:
            with library.safe_open(path, "numpy") as opened:
                slices = {name: opened.get_slice(name) for name in opened.offset_keys()}
                self._tensors = {
                    n: (tuple(s.get_shape()), s.get_dtype()) for n, s in slices.items()
                }
                self._metadata = opened.metadata() or {}
        except safetensors.SafetensorError as error:
            if self._file.read(9)[8:] == b"{":
                raise damaged(path, error) from error
            raise wrong_format(path, f"a safetensors file ({one_line(error)})") from error
        # The library has checked that the tensors follow each other, and end with the file.
        self._offsets, offset = {}, os.fstat(self._file.fileno()).st_size
        for name, (shape, code) in reversed(self._tensors.items()):
            self._offsets[name] = offset = offset - prod(shape) * self._bits(code) // 8

    def _bits(self, code: str) -> int:
        if code not in _DTYPES and code not in _PACKED_BITS:
            raise ValidationError(f"{self._path!r} has the unknown dtype {code}; update restride")
        return _PACKED_BITS.get(code) or as_dtype(_DTYPES[code]).itemsize * 8

    def names(self) -> list[str]:
        return sorted(self._tensors)

    def places(self) -> dict[str, tuple[int, Shape, DType]]:
        """Each tensor's offset, shape and dtype, in the order of the file."""
        return {name: self._place(name) for name in self._tensors}

    def _place(self, name: str) -> tuple[int, Shape, DType]:
        shape, code = self._tensors[name]
        if code in _PACKED_BITS:
            raise mismatch(f"the dtype of {name!r}", code, "one of a byte or more; unpack it first")
        return self._offsets[name], shape, as_dtype(_DTYPES[code])

    def open(self, name: str, stack: ExitStack) -> Source | None:
        if name not in self._tensors:
            return None
        offset, shape, dtype = self._place(name)
        array = DenseFile(self._file, offset, shape, as_numpy_dtype(dtype))
        return Source(array, (self._path,), name, attributes=self._metadata)

    def groups(self) -> dict[str, dict[str, Any]]:
        return {UNNAMED: self._metadata}

    def unread(self) -> list[str]:
        return []


@contextmanager
def create(result: Result) -> Iterator[StoredArray]:
    layouts = {result.name: (result.shape, result.dtype)}
    groups = {**result.groups, UNNAMED: {**result.attributes, **result.groups.get(UNNAMED, {})}}
    archive = Archive(result.target, frozenset(layouts), groups, result.lose, layouts=layouts)
    with create_several(archive) as add, add(result) as array:
        yield array


@contextmanager
def create_several(archive: Archive) -> Iterator[Create]:
    """The file has one set of metadata, which is that of the root group."""
    metadata = _as_metadata(archive.groups.get(UNNAMED, {}))
    for group, attributes in archive.groups.items():
        if group and attributes:
            archive.lose(f"the attributes of the group {group!r}")
    header, offsets, size = lay_out(archive.layouts, metadata)
    with file_draft(archive.target) as draft:
        write_all(draft.file, memoryview(header))
        reserve(draft.file, size, draft.folder)

        def add(result: Result) -> AbstractContextManager[StoredArray]:
            own = _as_metadata(result.attributes)
            if lost := [key for key, value in own.items() if metadata.get(key) != value]:
                result.lose(f"the attributes {listed(lost)} of {result.name!r}")
            offset = offsets[result.name]
            little_endian = as_numpy_dtype(result.dtype.name)
            return nullcontext(draft.reserved_array(offset, result.shape, little_endian))

        yield add


def _as_metadata(attributes: Mapping[str, Any]) -> dict[str, str]:
    return {key: as_json_text(value) for key, value in as_json(dict(attributes)).items()}


def lay_out(
    layouts: Mapping[str, tuple[Shape, DType]], metadata: Mapping[str, str]
) -> tuple[bytes, dict[str, int], int]:
    """A file's header, its tensors' offsets and its size. The widest come first, to be aligned."""
    tensors: dict[str, Any] = {}
    end = 0
    for name, (shape, dtype) in sorted(layouts.items(), key=lambda at: -at[1][1].itemsize):
        if dtype.name not in _CODES:
            raise cannot_hold("safetensors", dtype)
        if name == _METADATA:
            raise mismatch("dst_name", repr(_METADATA), "a name that the format has not reserved")
        start, end = end, end + prod(shape) * dtype.itemsize
        tensors[name] = {"dtype": _CODES[dtype.name], "shape": shape, "data_offsets": [start, end]}
    entries = ({_METADATA: metadata} if metadata else {}) | tensors
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER_BYTES:
        cure = "write HDF5 or Zarr instead"
        raise ValidationError(f"safetensors cannot hold {len(text):,} bytes of attributes; {cure}")
    header = struct.pack("<Q", len(text)) + text
    offsets = {name: len(header) + entry["data_offsets"][0] for name, entry in tensors.items()}
    return header, offsets, len(header) + end


def require_replaceable(path: str, *names: str) -> None:
    with ExitStack() as stack:
        require_no_others(path, Reader(path, stack).names(), *names)
