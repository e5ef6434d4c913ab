"""Weights in safetensors files.

The library checks a file and lists its tensors. It cannot give NumPy a slice of every dtype, nor
write a tensor in parts, so the elements take the raw path.
"""

import json
import os
import struct
from contextlib import AbstractContextManager, ExitStack
from math import prod
from typing import Any

import safetensors

from restride._support.arguments import as_numpy_dtype
from restride._support.errors import ValidationError, mismatch

from ..description import Part
from ..disk import open_for_reading
from ..faults import damaged, one_line, wrong_format
from ..metadata import Codecs, as_json, as_json_text
from ..stores.base import StoredArray
from ..stores.dense import DenseFile
from .adapter import Result, Source, cannot_hold, create_after, require_no_others

CODECS = Codecs()
KEEPS = Part.ATTRIBUTES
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
        return _PACKED_BITS.get(code) or as_numpy_dtype(_DTYPES[code]).itemsize * 8

    def names(self) -> list[str]:
        return sorted(self._tensors)

    def open(self, name: str, stack: ExitStack) -> Source | None:
        if name not in self._tensors:
            return None
        shape, code = self._tensors[name]
        if code in _PACKED_BITS:
            raise mismatch(f"the dtype of {name!r}", code, "one of a byte or more; unpack it first")
        array = DenseFile(self._file, self._offsets[name], shape, as_numpy_dtype(_DTYPES[code]))
        return Source(array, (self._path,), name, attributes=self._metadata)


def create(result: Result) -> AbstractContextManager[StoredArray]:
    if result.dtype.name not in _CODES:
        raise cannot_hold("safetensors", result.dtype)
    if result.name == _METADATA:
        raise mismatch("dst_name", repr(_METADATA), "a name that the format has not reserved")
    ends = [0, prod(result.shape) * result.dtype.itemsize]
    tensor = {"dtype": _CODES[result.dtype.name], "shape": result.shape, "data_offsets": ends}
    metadata = {key: as_json_text(value) for key, value in as_json(dict(result.attributes)).items()}
    text = json.dumps({result.name: tensor} | ({_METADATA: metadata} if metadata else {})).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER_BYTES:
        cure = "write HDF5 or Zarr instead"
        raise ValidationError(f"safetensors cannot hold {len(text):,} bytes of attributes; {cure}")
    little_endian = result._replace(dtype=as_numpy_dtype(result.dtype.name))
    return create_after(struct.pack("<Q", len(text)) + text, little_endian)


def require_replaceable(path: str, name: str) -> None:
    with ExitStack() as stack:
        require_no_others(path, Reader(path, stack).names(), name)
