"""NIfTI volumes, through nibabel."""

import gzip
import io
from contextlib import ExitStack
from copy import copy
from math import prod
from typing import Any, Self

import nibabel
import numpy as np
from nibabel.volumeutils import apply_read_scaling

from restride._ir.view import NDArray

from ..boxes import Box, c_order, extents_of
from ..factors import Factors
from ..faults import WrongFormatError, damaged, reading, wrong_format
from ..metadata import Compression
from ..signatures import NIFTI_PAIR, content_of_start
from ..stores.base import Allowance, Piece, Store, StoredArray
from ..stores.dense import DenseFile, require_size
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
            if content_of_start(start) is NIFTI_PAIR:
                raise WrongFormatError(
                    f"{self._path!r} is {NIFTI_PAIR.description}; {NIFTI_PAIR.cure}"
                )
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
    with reading(path):
        scaled = array if (proxy.slope, proxy.inter) == (1, 0) else _Scaled(array, proxy)
    return Source(scaled, (path,), compression=compression)


class _Scaled(StoredArray, Store):
    """The stored elements are read into the end of the buffer, and scaled from its start on."""

    def __init__(self, stored: DenseFile, proxy: Any) -> None:
        self._stored, self._factors = stored, (np.asarray(proxy.slope), np.asarray(proxy.inter))
        self.shape, self.order, self.access = stored.shape, stored.order, stored.access
        self.dtype = self._scale(np.zeros(1, stored.dtype)).dtype

    def _scale(self, stored: NDArray) -> Any:
        return apply_read_scaling(stored, *self._factors)  # type: ignore[arg-type]

    def by_factors(self, factors: Factors, allowance: Allowance) -> Self:
        factored = copy(self)
        factored._stored = stored = self._stored.by_factors(factors, allowance)
        factored.shape, factored.order = stored.shape, stored.order
        return factored

    def read(self, box: Box, buffer: NDArray) -> list[Piece]:
        count = prod(extents_of(box))
        whole = buffer[: count * self.dtype.itemsize]
        end = whole[-count * self._stored.dtype.itemsize :]
        self._stored.read(box, end)
        stored, scaled = end.view(self._stored.dtype), whole.view(self.dtype)
        for start in range(0, count, _SCALED_AT_ONCE):
            part = slice(start, start + _SCALED_AT_ONCE)
            scaled[part] = self._scale(stored[part])
        return self.arrange(box, buffer)
