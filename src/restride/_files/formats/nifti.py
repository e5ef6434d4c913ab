"""NIfTI volumes, through nibabel."""

import gzip
import io
from contextlib import ExitStack
from typing import Any

import nibabel
import numpy as np
from nibabel.volumeutils import apply_read_scaling

from ..boxes import c_order
from ..faults import damaged, reading, wrong_format
from ..metadata import Compression
from ..stores.dense import DenseFile, fill_from, require_size
from ..stores.stream import DenseStream
from .adapter import UNNAMED, Source

# CIFTI is NIfTI-2 with a shape of its own, so it is tried before that.
_IMAGES: tuple[Any, ...] = (nibabel.Nifti1Image, nibabel.Cifti2Image, nibabel.Nifti2Image)
_LONGEST_HEADER_BYTES = 540
_SCALED_AT_ONCE = 1 << 15


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path = path

    def names(self) -> list[str]:
        return [UNNAMED]

    def open(self, name: str, stack: ExitStack) -> Source | None:
        if name != UNNAMED:
            return None
        # `nibabel.load` would look for another file if the suffix is in mixed case.
        with reading(self._path), _opened(self._path) as file:
            start = file.read(_LONGEST_HEADER_BYTES)
            kinds = [kind for kind in _IMAGES if kind.header_class.may_contain_header(start)]
            if not kinds and len(start) < _LONGEST_HEADER_BYTES:
                raise damaged(self._path, "it has no whole header")
            if not kinds:
                raise wrong_format(self._path, "a NIfTI file")
            file.seek(0)
            proxy = kinds[0].from_stream(file).dataobj
        return source_of(proxy, self._path, stack)


def _opened(path: str) -> Any:
    return gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb", buffering=0)


def source_of(proxy: Any, path: str, stack: ExitStack) -> Source:
    """The proxy says where the elements are. Slicing it would decode from the start each time."""
    file, shape = stack.enter_context(_opened(path)), tuple(map(int, proxy.shape))
    order = range(len(shape)) if proxy.order == "F" else c_order(len(shape))
    if isinstance(file, io.FileIO):
        require_size(file, proxy.offset, shape, proxy.dtype)
        array, compression = DenseFile(file, proxy.offset, shape, proxy.dtype, order), None
    else:
        array = DenseStream(file, path, proxy.offset, shape, proxy.dtype, order)
        compression = Compression("gzip")
    if (proxy.slope, proxy.inter) != (1, 0):
        with reading(path):
            scaled = _Scaled(array.file, proxy)
        array.file, array.offset, array.dtype = scaled, 0, scaled.dtype
    return Source(array, (path,), compression=compression)


class _Scaled:
    """A file of the scaled elements, made as they are read."""

    def __init__(self, file: Any, proxy: Any) -> None:
        self._file, self._proxy = file, proxy
        self._stored = np.empty(_SCALED_AT_ONCE, proxy.dtype)
        self.dtype = self._scale(np.zeros(1, proxy.dtype)).dtype

    def _scale(self, stored: Any) -> Any:
        slope, intercept = np.asarray(self._proxy.slope), np.asarray(self._proxy.inter)
        return apply_read_scaling(stored, slope, intercept)  # type: ignore[arg-type]

    def seek(self, offset: int) -> None:
        self._file.seek(self._proxy.offset + offset // self.dtype.itemsize * self._stored.itemsize)

    def readinto(self, memory: memoryview) -> int:
        place = np.frombuffer(memory, self.dtype)[:_SCALED_AT_ONCE]
        stored = self._stored[: len(place)]
        fill_from(self._file, stored.view(np.uint8).data)
        place[...] = self._scale(stored)
        return place.nbytes
