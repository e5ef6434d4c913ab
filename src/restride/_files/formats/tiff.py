"""TIFF, BigTIFF and OME-TIFF files, through tifffile."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from typing import Any

import numpy as np
import tifffile

from restride._ir.view import NDArray, Shape
from restride._support.errors import ValidationError, mismatch
from restride._support.thread_count import get_num_threads

from ..boxes import boxes, c_order
from ..budget import default_chunk_bytes
from ..description import Axis, Part
from ..disk import open_for_reading, require_space
from ..draft import Draft, file_draft, temporary_file
from ..faults import one_line, wrong_format
from ..metadata import Codecs, Compression, codec_name
from ..stores.base import StoredArray
from ..stores.dense import DenseFile, require_size
from ..stores.joined import Joined, Member
from ..stores.sliced import SlicedArray
from .adapter import UNNAMED, Result, Source, cannot_hold, is_numpy_dtype
from .tiff_damage import refusing_damage, require_planes, series_of
from .tiff_pages import Pages
from .tiff_reading import Describer
from .tiff_terms import GDAL_NODATA, PALETTE
from .tiff_writing import Layout, Page

_LIBRARY: Any = tifffile
# Only those that keep every value.
_LOSSLESS = {"gzip": "ADOBE_DEFLATE", **{n: n.upper() for n in ("lzma", "lzw", "packbits", "zstd")}}
# Offsets have 32 bits, and a codec may make its input half as large again.
_MAX_CLASSIC_BYTES = (4 << 30) - (32 << 20)
_PAGE_HEADER_BYTES = 512
_TILE_SIDE, _TILE_MULTIPLE = 256, 16
_MAX_SIDE = (1 << 32) - 1


def _encodes(codec: str) -> bool:
    """Without imagecodecs, tifffile lists encoders that fail only when they are called."""
    try:
        _LIBRARY.TIFF.COMPRESSORS[_LIBRARY.COMPRESSION[_LOSSLESS[codec]]](np.zeros(8, np.uint8))
    except (KeyError, ImportError):
        return False
    return True


_USABLE = set(filter(_encodes, _LOSSLESS))
CODECS = Codecs(_USABLE, _LOSSLESS.keys() - _USABLE, "imagecodecs")
# Which of these a file holds depends on its axes, so `Layout` reports the rest.
KEEPS = ~(Part.AFFINE | Part.UNIT | Part.SCALE | Part.ENUMERATION | Part.GROUPS)


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path = path
        with open(path, "rb") as file:
            if file.read(2) not in (b"II", b"MM"):
                raise wrong_format(path, "a TIFF file")
        with refusing_damage(path):
            opened = stack.enter_context(_LIBRARY.TiffFile(path))
        self.series = series_of(opened, path)
        with refusing_damage(path):
            self._describer = Describer(opened)
            self._frame = self._frame_of_stack()
        names = [series.name for series in self.series]
        if not all(names) or len(set(names)) < len(names):
            names = list(map(str, range(len(names))))
        self._numbers = {str(at): at for at in range(len(names))}
        self._numbers |= {name: at for at, name in enumerate(names)}
        self._names = [UNNAMED] if len(names) == 1 or self._frame else names

    def names(self) -> list[str]:
        return self._names

    def open(self, name: str, stack: ExitStack) -> Source | None:
        if name in self._numbers:
            return self._source(self._numbers[name], stack)._replace(name=name)
        if self._names != [name]:
            return None
        return self._stack(self._frame, stack) if self._frame else self._source(0, stack)

    def _frame_of_stack(self) -> Shape | None:
        """The shape of a frame, if the series are frames or runs of them that were appended."""
        if len(self.series) == 1:
            return None
        kinds, pages = set(), 0
        for series in self.series:
            page = series.keyframe
            # tifffile sorts plain pages into series by their form, whatever their order.
            is_in_turn = series.kind == "generic" and page.index == pages
            if series.name or not (series.kind == "shaped" or is_in_turn):
                return None
            pages += len(series)
            is_run = series.ndim > page.ndim and series.axes[0] in "QIT"
            palette = page.colormap.tobytes() if page.photometric == PALETTE else None
            marker = page.tags.valueof(GDAL_NODATA)
            look = page.photometric, palette, page.extrasamples, page.resolution, marker
            kinds.add((series.shape[is_run:], series.axes[is_run:], series.dtype, look))
        return tuple(kinds.pop()[0]) if len(kinds) == 1 else None

    def _stack(self, frame: Shape, stack: ExitStack) -> Source:
        members = []
        for series in self.series:
            with ExitStack() as own:
                reopen = partial(self._array, series)
                members.append(Member.of(reopen(own), self._path, reopen))
        first = self._source(0, stack)
        stated = first.description
        axes = (Axis(), *stated.axes)[-len(frame) - 1 :]
        attributes = dict(first.attributes)
        for number, series in enumerate(self.series if attributes else ()):
            others = self._describer.describe(series, number)[1]
            attributes = {key: own for key, own in attributes.items() if others.get(key) == own}
        unread = [f"each frame's {key!r}" for key in first.attributes if key not in attributes]
        return first._replace(
            # The series share one open file, and so its position.
            array=Joined(members, 0, frame, first.array.dtype, stack, threads=1),
            attributes=attributes,
            description=stated._replace(axes=axes, unread=(*stated.unread, *unread)),
        )

    def _source(self, number: int, stack: ExitStack) -> Source:
        series = self.series[number]
        array, paths = self._array(series, stack), list(_models(series))
        with refusing_damage(self._path):
            description, attributes = self._describer.describe(series, number)
        return Source(
            array,
            (self._path, *paths),
            compression=Compression(codec_name(getattr(series.keyframe.compression, "name", ""))),
            attributes=attributes,
            description=description,
        )

    def _array(self, series: Any, stack: ExitStack) -> StoredArray:
        with refusing_damage(self._path):
            require_planes(series, self._path)
            models = _models(series)
            for other, model in models.items():
                _require_like(model, series.keyframe, other if len(models) > 1 else self._path)
            return self._stored(series, list(models.values()), stack)

    def _stored(self, series: Any, models: list[Any], stack: ExitStack) -> StoredArray:
        if not series.dataoffset or series.transform or len(models) > 1:
            pages, guard = Pages(series, models, self._path), partial(refusing_damage, self._path)
            return SlicedArray(
                pages, pages.shape, pages.dtype, pages.chunks, get_num_threads(), guard
            )
        owner = models[0].parent
        file = open_for_reading(owner.filehandle.path, stack)
        shape, dtype = tuple(series.shape), series.dtype.newbyteorder(owner.byteorder)
        require_size(file, series.dataoffset, shape, dtype)
        return DenseFile(file, series.dataoffset, shape, dtype)


def _models(series: Any) -> dict[str, Any]:
    """Each file of a series has a first page, which describes its others."""
    pages = series if series.is_multifile else [series.keyframe]
    return {page.parent.filehandle.path: page.keyframe for page in pages}


def _require_like(model: Any, first: Any, path: str) -> None:
    if model.dtype is None or model.compression not in _LIBRARY.TIFF.DECOMPRESSORS:
        raise ValidationError(
            f"{path!r} has pixels or a compression ({model.compression!r}) that tifffile "
            "cannot decode here; install imagecodecs, or save it in another form"
        )
    if model.shaped != first.shaped or not np.can_cast(model.dtype, first.dtype):
        raise ValidationError(
            f"{path!r} has pages of {model.shape} {model.dtype}, in a series whose pages are "
            f"{first.shape} {first.dtype}; put the right file back"
        )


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
    layout = Layout(result, partial(_is_big, result))
    if max(layout.page) > _MAX_SIDE:
        raise mismatch("the result's shape", shape, "rows and columns under 2**32, for TIFF")
    with file_draft(result.target) as draft:
        if not result.compression and dtype.kind != "b":
            require_space(prod(shape) * dtype.itemsize, draft.folder)
            offset, _ = _write(draft, result, None, returnoffset=True, **layout.options)
            yield draft.dense_array(offset, shape, result.dtype)
            return
        # tifffile encodes only a whole series in order, so the result waits in a plain file.
        result.tally.passes += 1
        with temporary_file(result.target) as plain:
            yield plain.dense_array(0, shape, result.dtype, is_final=False)
            _encode(plain, draft, result, layout)


def _is_big(result: Result, page: Page) -> bool:
    size = prod(result.shape) * result.dtype.itemsize * (2 if result.compression else 1)
    size += prod(result.shape) // prod(page) * _PAGE_HEADER_BYTES
    return result.target.path.lower().endswith(".btf") or size > _MAX_CLASSIC_BYTES


def _write(draft: Draft, result: Result, data: Any, **options: Any) -> Any:
    with open(draft.path, "r+b") as file:
        try:
            return _LIBRARY.imwrite(file, data, shape=result.shape, dtype=result.dtype, **options)
        except ValueError as error:
            if isinstance(error, ValidationError):
                raise
            cure = "write another format"
            raise ValidationError(
                f"TIFF cannot hold this array ({one_line(error)}); {cure}"
            ) from error


def _encode(plain: Draft, draft: Draft, result: Result, layout: Layout) -> None:
    """A page goes in strips, which every reader takes, unless it is too large to hold whole."""
    page, itemsize = layout.page, result.dtype.itemsize
    shape, part, tile = (prod(result.shape) // prod(page), *page), (1, *page), None
    if prod(page) * itemsize > max(result.memory // 8, 1 << 20):
        rows, columns = (min(_TILE_SIDE, n + -n % _TILE_MULTIPLE) for n in page[1:3])
        part, tile = (1, 1, rows, columns, page.samples), (rows, columns)
    elements = DenseFile(plain.file, 0, shape, result.dtype)

    def parts() -> Iterator[NDArray]:
        for box in boxes(shape, part, c_order(len(shape))):
            (piece,) = elements.read(box, np.empty(prod(part) * itemsize, np.uint8))
            result.tally.advance(piece.values.size)
            values = piece.values[0, 0] if part[1] == 1 else piece.values[0]
            yield values[..., 0] if page.samples == 1 else values

    _write(
        draft,
        result,
        parts(),
        tile=tile,
        compression=result.compression and _LOSSLESS[result.compression.codec],
        maxworkers=get_num_threads(),
        buffersize=default_chunk_bytes(result.memory),
        **layout.options,
    )


def require_replaceable(path: str, *names: str) -> None:
    with ExitStack() as stack:
        if (count := len(Reader(path, stack).series)) > 1:
            cure = "write to a new path"
            raise ValidationError(
                f"{path!r} holds {count} series, which replacing it would drop; {cure}"
            )
