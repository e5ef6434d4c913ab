"""Slices a TIFF series whose elements are not in one run, a strip or a tile at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from math import prod
from operator import add
from threading import Lock
from typing import Any

import numpy as np

from restride._ir.view import NDArray, Shape
from restride._support.errors import ValidationError
from restride._support.integers import ceil_div

from ..boxes import Box, cut, extents_of, within
from ..stores.dense import DenseFile, fill_from


class Pages:
    """The series' first axes count pages, and the rest are a page's.

    tifffile gives every page five axes: planes, depth, rows, columns and interleaved samples. Those
    of extent 1 are missing from the series, or are in other places. `models` describe the pages of
    each file, which may differ in their strips, tiles, compression and byte order.
    """

    def __init__(self, series: Any, models: list[Any], path: str) -> None:
        self._series, self._lock, model = series, Lock(), series.keyframe
        self.shape, self.dtype = tuple(series.shape), np.dtype(series.dtype)
        long_axes = [axis for axis, extent in enumerate(self.shape) if extent > 1]
        # For each of a page's axes, the series' axis.
        self._axes: list[int | None] = []
        for extent in reversed(model.shaped):
            self._axes.insert(0, long_axes.pop() if extent > 1 and long_axes else None)
        self._counting = long_axes
        if tuple(1 if at is None else self.shape[at] for at in self._axes) != model.shaped or prod(
            self.shape[axis] for axis in long_axes
        ) != len(series):
            raise ValidationError(
                f"{path!r} has {len(series)} pages of {model.shape}, which do not make its series "
                f"of {self.shape}: it is truncated or damaged, so copy or save it again"
            )
        # An uncompressed page can be read in any parts.
        segments = [_segment_of(model) for model in models if not model.is_final]
        self.chunks: Shape | None = None
        if segments:
            largest = dict(zip(self._axes, map(max, zip(*segments, strict=True)), strict=True))
            self.chunks = tuple(largest.get(axis, 1) for axis in range(len(self.shape)))

    def __getitem__(self, slices: tuple[slice, ...]) -> NDArray:
        box = tuple(range(side.start, side.stop) for side in slices)
        inner = tuple(range(1) if axis is None else box[axis] for axis in self._axes)
        places = list(product(*(box[axis] for axis in self._counting)))
        values = np.empty((len(places), *extents_of(inner)), self.dtype)
        for place, out in zip(places, values, strict=True):
            number = 0
            for index, axis in zip(place, self._counting, strict=True):
                number = number * self.shape[axis] + index
            with self._lock:
                page = self._series[number]
            if page.is_final and _is_one_run(page):
                self._read_plain(page, inner, out)
            else:
                for part in product(*map(cut, inner, _segment_of(page.keyframe))):
                    out[within(part, inner)] = self._decode(page, part)
        transform = self._series.transform or np.asarray
        return np.asarray(transform(values)).reshape(extents_of(box))

    @contextmanager
    def _file_of(self, page: Any) -> Iterator[Any]:
        """tifffile closes the other files of a series, of which there may be thousands."""
        file = page.parent.filehandle
        with self._lock:
            was_closed = file.closed
            file.open()
            try:
                yield file
            finally:
                if was_closed:
                    file.close()

    def _read_plain(self, page: Any, box: Box, out: NDArray) -> None:
        dtype = page.keyframe.dtype.newbyteorder(page.parent.byteorder)
        buffer = np.empty(out.size * dtype.itemsize, np.uint8)
        with self._file_of(page) as file:
            (piece,) = DenseFile(file, page.dataoffsets[0], page.shaped, dtype).read(box, buffer)
        out[...] = piece.values

    def _decode(self, page: Any, part: Box) -> Any:
        """A part of one strip or tile."""
        model = page.keyframe
        segment = _segment_of(model)
        place = [side.start // step for side, step in zip(part, segment, strict=True)]
        number = int(np.ravel_multi_index(place, tuple(map(ceil_div, model.shaped, segment))))
        offset, encoded = page.dataoffsets[number], bytearray(page.databytecounts[number])
        if not offset or not encoded:
            return model.nodata
        with self._file_of(page) as file:
            decode = model.decode  # Its first use may read the file.
            file.seek(offset)
            fill_from(file, memoryview(encoded))
        values, _, _ = decode(
            encoded, number, jpegtables=page.jpegtables, jpegheader=model.jpegheader
        )
        origin = tuple(range(at * n, (at + 1) * n) for at, n in zip(place, segment, strict=True))
        return values[within(part, origin)[1:]]


def _segment_of(model: Any) -> Shape:
    """The extents of a strip or a tile."""
    tile = model.tiledepth, model.tilelength, model.tilewidth
    strip = 1, min(model.rowsperstrip, model.imagelength), model.imagewidth
    return (1, *(tile if model.is_tiled else strip), model.shaped[-1])


def _is_one_run(page: Any) -> bool:
    """tifffile tests only the first page. A strip that was never written lies at offset 0."""
    if not all(page.dataoffsets):
        return False
    ends = map(add, page.dataoffsets, page.databytecounts)
    return all(end == start for end, start in zip(ends, page.dataoffsets[1:], strict=False))
