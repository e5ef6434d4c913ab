"""Adds a border to each axis."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from restride._ir.move import Move
from restride._ir.view import DType, Shape, View
from restride._support.arguments import MAX_RANK, as_integer, shown
from restride._support.errors import mismatch

from .borders import border_copies, constant_border, padded, repeating_border
from .fill_value import ZERO, FillValue
from .namespace import Namespace
from .operation import Call, Operation, Outline, UnaryOperation

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


class _Pairs(NamedTuple):
    """An argument that broadcasts, as NumPy's do, to (before, after) for each axis."""

    name: str
    shape: Shape
    values: tuple[Any, ...]

    @staticmethod
    def parse(
        given: Any, name: str, convert: Callable[[Any, str], Any], depth: int = 0
    ) -> "_Pairs":
        if isinstance(given, (np.ndarray, np.generic)) or getattr(given, "ndim", False):
            table = np.asarray(given)  # Its elements keep their bits.
            return _Pairs(name, table.shape, tuple([convert(value, name) for value in table.flat]))
        if not isinstance(given, (list, tuple, range)):
            return _Pairs(name, (), (convert(given, name),))
        if len(given) > MAX_RANK or depth == 2:
            raise mismatch(name, shown(given), "numbers in pairs")
        rows = [_Pairs.parse(row, name, convert, depth + 1) for row in given]
        if len({row.shape for row in rows}) > 1:
            raise mismatch(name, shown(given), "numbers in pairs")
        values = tuple([value for row in rows for value in row.values])
        return _Pairs(name, (len(rows), *(rows[0].shape if rows else ())), values)

    def per_axis(self, rank: int) -> list[tuple[Any, Any]]:
        values = self.values
        if self.shape in ((), (1,), (2,), (1, 1), (1, 2)):
            return [(values[0], values[-1])] * rank
        if self.shape == (rank, 2):
            return list(zip(values[::2], values[1::2], strict=True))
        if self.shape == (rank, 1):
            return list(zip(values, values, strict=True))
        expected = f"one value, one pair, or a pair for each of {rank} axes"
        raise mismatch(f"the shape of {self.name}", self.shape, expected)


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
    name = "pad"

    def __init__(self, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> None:
        if not isinstance(mode, str) or mode not in _MODES:
            raise mismatch("mode", shown(mode), f"one of {', '.join(_MODES)}")
        self.mode = mode
        self.widths = _Pairs.parse(pad_width, "pad_width", lambda n, name: as_integer(n, name, 0))
        self.fills = _Pairs.parse(constant_values, "constant_values", FillValue)
        if mode != "constant" and self.fills.values != (ZERO,):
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

    def growth(self) -> int:
        return 1 + max(self.widths.values, default=0) // 16

    def outline(self, sources: Sequence[View], dst: View) -> Outline:
        src, inside, borders = sources[0], dst, []
        for axis, pair in enumerate(self.widths.per_axis(len(src.shape))):
            inside = inside.narrow(axis, pair[0], src.shape[axis])
            borders.append(len(list(filter(None, pair))))
        count = 1 + sum(borders) if self.mode == "constant" else prod(1 + n for n in borders)
        typical = Move.between(inside, src) if src.nbytes else Move.filling(dst, b"\0")
        return Outline(typical, count, 2 + sum(borders) * (1 if self.mode == "constant" else 2))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        widths, fills = self.widths.per_axis(x.ndim), self.fills.per_axis(x.ndim)
        if self.mode != "constant":
            return repeating_border(xp, x, widths, self.mode, out)
        if len(self.fills.values) == 1:
            return padded(xp, x, widths, self.fills.values[0], out)
        values = {fill: xp.constant(fill, x) for fill in self.fills.values}
        return constant_border(xp, x, widths, [(values[a], values[b]) for a, b in fills], out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        widths = self.widths.per_axis(len(shape))
        for axis, (extent, (before, after)) in enumerate(zip(shape, widths, strict=True)):
            whole = (slice(None),) * axis
            if self.mode != "constant" and (before or after):
                gradient = xp.dense(gradient, None, None)
                for border, source in reversed(
                    list(border_copies(self.mode, extent, before, after))
                ):
                    part = gradient[(*whole, border)]
                    if self.mode == "edge" or extent == 1:
                        part = part.sum(axis, keepdims=True)
                    elif self.mode != "wrap":
                        part = xp.reverse(part, (axis,))
                    gradient = xp.add(gradient, (*whole, source), part)
            gradient = gradient[(*whole, slice(before, before + extent))]
        return gradient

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
