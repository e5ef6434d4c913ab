"""Adds a border to each axis."""

from collections.abc import Callable, Iterator
from copy import copy
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from restride._ir.arguments import as_integer, shown
from restride._ir.move import Move
from restride._ir.view import DType, Shape, View
from restride._support.errors import mismatch

from .fill_value import FillValue
from .operation import Operation, UnaryOperation

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


class _Pairs(NamedTuple):
    """An argument that broadcasts, as NumPy's do, to (before, after) for each axis."""

    name: str
    shape: Shape
    values: tuple[Any, ...]

    @staticmethod
    def parse(given: Any, name: str, convert: Callable[[Any, str], Any]) -> "_Pairs":
        if isinstance(given, (np.ndarray, np.generic)):  # Its elements keep their bits.
            table = np.asarray(given)
        else:
            try:
                table = np.array(given, object)
            except ValueError:
                raise mismatch(name, shown(given), "numbers in pairs") from None
        return _Pairs(name, table.shape, tuple(convert(value, name) for value in table.flat))

    def per_axis(self, rank: int) -> list[tuple[Any, Any]]:
        try:
            places = np.broadcast_to(np.arange(len(self.values)).reshape(self.shape), (rank, 2))
        except ValueError:
            expected = f"one value, one pair, or a pair for each of {rank} axes"
            raise mismatch(f"the shape of {self.name}", self.shape, expected) from None
        return [(self.values[before], self.values[after]) for before, after in places]


class _Segment(NamedTuple):
    """`size` outputs from `start`, read from `source` on by `step`; and again each `period`."""

    start: int
    size: int
    source: int
    step: int
    repeats: int = 1
    period: int = 0


def _segments(mode: str, extent: int, before: int, after: int) -> Iterator[_Segment]:
    if mode == "edge" or extent == 1:
        yield from (_Segment(0, before, 0, 0), _Segment(before, extent, 0, 1))
        yield _Segment(before + extent, after, extent - 1, 0)
        return
    way_back = {"wrap": 0, "reflect": extent - 2, "symmetric": extent}[mode]
    period, end = extent + way_back, before + extent + after
    pieces = [(0, extent, 0, 1), (extent, way_back, extent - 1 - (mode == "reflect"), -1)]
    for phase, length, source, step in pieces:
        first = (before + phase) % period
        whole = max((end - length - first) // period + 1, 0)
        yield _Segment(first, length, source, step, whole, period)
        for start in (first - period, first + whole * period):  # Those that an end cuts.
            low, high = max(start, 0), min(start + length, end)
            yield _Segment(low, high - low, source + (low - start) * step, step)


class Pad(UnaryOperation):
    def __init__(self, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> None:
        if not isinstance(mode, str) or mode not in _MODES:
            raise mismatch("mode", shown(mode), f"one of {', '.join(_MODES)}")
        self.mode = mode
        self.widths = _Pairs.parse(pad_width, "pad_width", lambda n, name: as_integer(n, name, 0))
        self.fills = _Pairs.parse(constant_values, "constant_values", FillValue)
        if mode != "constant" and self.fills.values != (FillValue(0, ""),):
            raise mismatch("constant_values", shown(constant_values), f"none in mode {mode}")

    def check_dtypes(self, src: DType, dst: DType) -> None:
        if not dst.hasobject:
            for fill in self.fills.values:
                fill.as_bytes(dst)

    def on_positions(self, itemsize: int, position_of: Callable[[Any], int]) -> Operation:
        twin = copy(self)
        if self.mode == "constant":
            places = tuple(FillValue(position_of(fill.value), "") for fill in self.fills.values)
            twin.fills = self.fills._replace(values=places)
        return twin

    def infer(self, shape: Shape) -> Shape:
        widths = self.widths.per_axis(len(shape))
        self.fills.per_axis(len(shape))
        for axis, (extent, pair) in enumerate(zip(shape, widths, strict=True)):
            if self.mode != "constant" and not extent and any(pair):
                raise mismatch(
                    f"axis {axis} of x", "empty", f"elements to repeat in mode {self.mode}"
                )
        return tuple(extent + sum(pair) for extent, pair in zip(shape, widths, strict=True))

    def lower(self, src: View, dst: View) -> list[Move]:
        widths = self.widths.per_axis(len(src.shape))
        if self.mode == "constant":
            pairs = self.fills.per_axis(len(src.shape))
            fills = [[fill.as_bytes(dst.dtype) for fill in pair] for pair in pairs]
            return list(_constant_moves(src, dst, widths, fills, 0, None))
        per_axis = [
            [s for s in _segments(self.mode, extent, *pair) if s.size > 0 and s.repeats]
            for extent, pair in zip(src.shape, widths, strict=True)
        ]
        return [_segment_move(src, dst, segments) for segments in product(*per_axis)]

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return None if any(self.widths.per_axis(len(shape))[axis]) else axis


def _segment_move(src: View, dst: View, segments: tuple[_Segment, ...]) -> Move:
    for axis, segment in reversed(list(enumerate(segments))):
        extents, read, write = (
            (segment.repeats, segment.size),
            src.strides[axis],
            dst.strides[axis],
        )
        dst = dst.replace_axis(
            axis, extents, (segment.period * write, write), segment.start * write
        )
        src = src.replace_axis(axis, extents, (0, segment.step * read), segment.source * read)
    return Move.between(dst, src)


def _constant_moves(
    src: View,
    dst: View,
    widths: list[tuple[int, int]],
    fills: list[list[bytes]],
    axis: int,
    fill: bytes | None,
) -> Iterator[Move]:
    """Cuts `dst` along each axis in turn. In a corner, the later axis's constant wins."""
    padded = [other for other in range(axis, len(widths)) if any(widths[other])]
    if fill is not None and all(fills[other] == [fill, fill] for other in padded):
        yield Move.filling(dst, fill)
    elif not padded:
        yield Move.between(dst, src)
    else:
        axis, start = padded[0], 0
        counts = widths[axis][0], src.shape[axis], widths[axis][1]
        for count, value in zip(counts, (fills[axis][0], fill, fills[axis][1]), strict=True):
            if count:
                part = dst.narrow(axis, start, count)
                yield from _constant_moves(src, part, widths, fills, axis + 1, value)
            start += count
