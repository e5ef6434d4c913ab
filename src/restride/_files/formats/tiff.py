"""TIFF, BigTIFF and OME-TIFF files, through tifffile."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from restride._ir.view import NDArray, Shape
from restride._support.errors import ValidationError, mismatch
from restride._support.thread_count import get_num_threads

from ..boxes import boxes, c_order
from ..budget import default_chunk_bytes
from ..disk import open_for_reading, require_space
from ..draft import Draft, file_draft, temporary_file
from ..faults import damaged, one_line, reading, require_local, wrong_format
from ..metadata import Compression, codec_name
from ..stores.base import StoredArray
from ..stores.dense import DenseFile, require_size
from ..stores.sliced import SlicedArray
from .adapter import UNNAMED, Result, Source, cannot_hold, is_numpy_dtype
from .tiff_pages import Pages

_LIBRARY: Any = tifffile
# Only those that keep every value.
_LOSSLESS = {"gzip": "ADOBE_DEFLATE", **{n: n.upper() for n in ("lzma", "lzw", "packbits", "zstd")}}
CODECS = {
    codec
    for codec, name in _LOSSLESS.items()
    if _LIBRARY.COMPRESSION[name] in _LIBRARY.TIFF.COMPRESSORS
}
# Offsets have 32 bits, and a codec may make its input half as large again.
_MAX_CLASSIC_BYTES = (4 << 30) - (32 << 20)
_PAGE_HEADER_BYTES = 512
_TILE_SIDE, _TILE_MULTIPLE = 256, 16
# The description, which holds a stack's shape, and the places and sizes of strips and tiles.
_TAG_OF_LAYOUT = re.compile(r"TiffTag (270|273|279|324|325) ")


@contextmanager
def _refusing_damage(path: str) -> Iterator[None]:
    """tifffile only logs that a file is cut short, and goes on with the pages that it has."""
    logger, thread, errors = logging.getLogger("tifffile"), threading.get_ident(), []

    def is_shown(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.thread != thread or record.levelno < logging.ERROR:
            return True
        # Any other bad tag is skipped, and harms no pixel.
        if "TiffTag" not in message or _TAG_OF_LAYOUT.search(message):
            errors.append(message.partition("> ")[2])
        return False

    logger.addFilter(is_shown)
    try:
        with reading(path):
            yield
    finally:
        logger.removeFilter(is_shown)
    if errors:
        raise damaged(path, errors[0])


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path = path
        with open(path, "rb") as file:
            if file.read(2) not in (b"II", b"MM"):
                raise wrong_format(path, "a TIFF file")
        with _refusing_damage(path):
            opened = stack.enter_context(_LIBRARY.TiffFile(path))
            if opened.is_ome:
                for element in ElementTree.fromstring(opened.ome_metadata).iterfind(".//{*}UUID"):
                    require_local(element.get("FileName", ""), path)
            self.series = opened.series
        if not self.series:
            raise damaged(path, "it has no image")

    def names(self) -> list[str]:
        return [UNNAMED]

    def open(self, name: str, stack: ExitStack) -> Source | None:
        if name != UNNAMED:
            return None
        series, path = self.series[0], self._path
        if len(self.series) > 1 and self.series[1].shape == series.shape:
            # Frames that were appended one by one are a series each.
            count = f"{len(self.series):,} series"
            warnings.warn(f"{path!r} holds {count}, and only the first is read", stacklevel=1)
        with _refusing_damage(path):
            model = series.keyframe
            if model.dtype is None or model.compression not in _LIBRARY.TIFF.DECOMPRESSORS:
                raise ValidationError(
                    f"{path!r} has pixels or a compression ({model.compression!r}) that tifffile "
                    "cannot decode here; install imagecodecs, or save it in another form"
                )
            pages = series if series.is_multifile else [model]
            paths = tuple({page.parent.filehandle.path for page in pages if page is not None})
            array = self._array(series, paths, stack)
        codec = codec_name(getattr(model.compression, "name", ""))
        return Source(array, (path, *paths), compression=Compression(codec))

    def _array(self, series: Any, paths: tuple[str, ...], stack: ExitStack) -> StoredArray:
        if series.dataoffset is None or series.transform or len(paths) > 1:
            pages, guard = Pages(series, self._path), partial(_refusing_damage, self._path)
            return SlicedArray(
                pages, pages.shape, pages.dtype, pages.chunks, get_num_threads(), guard
            )
        file = open_for_reading(paths[0], stack)
        shape, dtype = tuple(series.shape), series.dtype.newbyteorder(series.parent.byteorder)
        require_size(file, series.dataoffset, shape, dtype)
        return DenseFile(file, series.dataoffset, shape, dtype)


@contextmanager
def create(result: Result) -> Iterator[StoredArray]:
    shape, dtype = result.shape, result.dtype
    if not is_numpy_dtype(dtype) or dtype.kind not in "biufc" or dtype.char in "gG":
        raise cannot_hold("TIFF", dtype)
    if not shape or 0 in shape:
        raise mismatch("the result's shape", shape, "an image, for TIFF; write .npy instead")
    if dtype.kind == "b" and (len(shape) == 1 or shape[-1] == 1):  # tifffile packs these wrongly.
        raise ValidationError(f"TIFF cannot hold booleans of shape {shape}; convert them to uint8")
    result = result._replace(dtype=dtype.newbyteorder("="))
    with file_draft(result.target) as draft:
        if not result.compression and dtype.kind != "b":
            require_space(prod(shape) * dtype.itemsize, draft.folder)
            offset, _ = _write(draft, result, None, returnoffset=True)
            yield draft.dense_array(offset, shape, result.dtype)
            return
        # tifffile encodes only a whole series in order, so the result waits in a plain file.
        result.tally.passes += 1
        with temporary_file(result.target) as plain:
            yield plain.dense_array(0, shape, result.dtype, is_final=False)
            _encode(plain, draft, result)


def _page_shape(result: Result) -> Shape:
    """Rows, columns and samples. Three or four bytes or words in the last axis are a colour."""
    shape = result.shape
    if len(shape) > 2 and shape[-1] in (3, 4) and result.dtype.char in "BH":
        return shape[-3:]
    while len(shape) > 2 and shape[-1] == 1:  # As tifffile does.
        shape = shape[:-1]
    return (*(1, *shape)[-2:], 1)


def _write(draft: Draft, result: Result, data: Any, **options: Any) -> Any:
    name, page = result.target.path.lower(), _page_shape(result)
    size = prod(result.shape) * result.dtype.itemsize * (2 if result.compression else 1)
    size += prod(result.shape) // prod(page) * _PAGE_HEADER_BYTES
    photometric = "minisblack" if page[-1] == 1 else "rgb"
    with open(draft.path, "r+b") as file:
        try:
            return _LIBRARY.imwrite(
                file,
                data,
                shape=result.shape,
                dtype=result.dtype,
                photometric=photometric if len(result.shape) > 1 else None,
                bigtiff=name.endswith(".btf") or size > _MAX_CLASSIC_BYTES,
                ome=name.rpartition(".")[0].endswith(".ome"),
                **options,
            )
        except (ValueError, _LIBRARY.OmeXmlError) as error:
            if isinstance(error, ValidationError):
                raise
            cure = "write another format"
            raise ValidationError(
                f"TIFF cannot hold this array ({one_line(error)}); {cure}"
            ) from error


def _encode(plain: Draft, draft: Draft, result: Result) -> None:
    """A page goes in strips, which every reader takes, unless it is too large to hold whole."""
    page, itemsize = _page_shape(result), result.dtype.itemsize
    shape, part, tile = (prod(result.shape) // prod(page), *page), (1, *page), None
    if prod(page) * itemsize > max(result.memory // 8, 1 << 20):
        tile = tuple(min(_TILE_SIDE, n + -n % _TILE_MULTIPLE) for n in page[:2])
        part = (1, *tile, page[-1])
    elements = DenseFile(plain.file, 0, shape, result.dtype)

    def parts() -> Iterator[NDArray]:
        for box in boxes(shape, part, c_order(len(shape))):
            (piece,) = elements.read(box, np.empty(prod(part) * itemsize, np.uint8))
            result.tally.advance(piece.values.size)
            yield piece.values[0, ..., 0] if page[-1] == 1 else piece.values[0]

    _write(
        draft,
        result,
        parts(),
        tile=tile,
        compression=result.compression and _LOSSLESS[result.compression.codec],
        maxworkers=get_num_threads(),
        buffersize=default_chunk_bytes(result.memory),
    )


def require_replaceable(path: str, name: str) -> None:
    with ExitStack() as stack:
        if (count := len(Reader(path, stack).series)) > 1:
            cure = "write to a new path"
            raise ValidationError(
                f"{path!r} holds {count} series, which replacing it would drop; {cure}"
            )
