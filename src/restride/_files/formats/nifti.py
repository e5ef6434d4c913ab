"""NIfTI volumes, through nibabel."""

import gzip
import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

import nibabel

from ..boxes import c_order
from ..description import Part
from ..disk import reserve, write_all
from ..draft import Draft, file_draft, temporary_file
from ..faults import WrongFormatError, damaged, reading, wrong_format
from ..metadata import Codecs, Compression
from ..signatures import NIFTI_PAIR, content_of_start
from ..stores.base import StoredArray
from ..stores.dense import DenseFile, require_size
from ..stores.stream import DenseStream
from .adapter import UNNAMED, Result, Source
from .nifti_header import describe, header_for, scaling_of

# The suffix chooses the compression.
CODECS = Codecs()
_OF_AXES = Part.NAMES | Part.SPACING | Part.ORIGIN | Part.COORDINATES | Part.LABELS
# What the header holds of an axis depends on its place, so `header_for` reports the rest.
KEEPS = _OF_AXES | Part.AFFINE | Part.SCALE | Part.ATTRIBUTES
# CIFTI is NIfTI-2 with a shape of its own, so it is tried before that.
_IMAGES: tuple[Any, ...] = (nibabel.Nifti1Image, nibabel.Cifti2Image, nibabel.Nifti2Image)
_LONGEST_HEADER_BYTES = 540
_COMPRESSED_AT_ONCE = 1 << 15
# As nibabel has it.
_GZIP_LEVEL = 1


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
            image = kinds[0].from_stream(file)
            description, attributes = describe(image)
        source = source_of(image.dataobj, self._path, stack)
        return source._replace(description=description, attributes=attributes)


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
    return Source(array, (path,), compression=compression, description=scaling_of(proxy))


@contextmanager
def create(result: Result) -> Iterator[StoredArray]:
    header, start = header_for(result), io.BytesIO()
    header.write_to(start)
    padded = start.getvalue().ljust(header.get_data_offset(), b"\0")
    result = result._replace(dtype=header.get_data_dtype())
    with file_draft(result.target) as draft:
        if not result.target.path.lower().endswith(".gz"):
            yield _volume(draft, padded, result)
            return
        # A stream is written only in order, so the result waits in a plain file.
        result.tally.passes += 1
        with temporary_file(result.target) as plain:
            yield _volume(plain, padded, result)
            _compress(plain, draft, padded, result)


def _volume(draft: Draft, header: bytes, result: Result) -> StoredArray:
    shape, dtype = result.shape, result.dtype
    reserve(draft.file, len(header) + prod(shape) * dtype.itemsize, draft.folder)
    write_all(draft.file, memoryview(header))
    return DenseFile(draft.file, len(header), shape, dtype, range(len(shape)))


def _compress(plain: Draft, draft: Draft, header: bytes, result: Result) -> None:
    itemsize = result.dtype.itemsize
    with (
        open(plain.path, "rb") as elements,
        open(draft.path, "r+b") as file,
        gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) as stream,
    ):
        stream.write(elements.read(len(header)))
        while portion := elements.read(_COMPRESSED_AT_ONCE * itemsize):
            stream.write(portion)
            result.tally.advance(len(portion) // itemsize)


def require_replaceable(path: str, *names: str) -> None:
    """A NIfTI file holds one array, but a file of another format may hold more."""
    with open(path, "rb") as file:
        start = file.read(_LONGEST_HEADER_BYTES)
    if not any(kind.header_class.may_contain_header(start) for kind in _IMAGES):
        raise wrong_format(path, "a NIfTI file")
