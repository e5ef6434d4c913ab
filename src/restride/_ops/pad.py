"""Adds a border to each axis."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import copy
from itertools import product
from math import prod
from typing import Any, NamedTuple

from restride._ir.move import Move, Program
from restride._ir.view import DType, Shape, View, array_count
from restride._support.arguments import shown
from restride._support.errors import mismatch

from .borders import border_copies, constant_border, padded, repeating_border
from .fill_value import ZERO, FillValue, fill_value
from .namespace import Namespace
from .operation import Call, Operation, UnaryOperation
from .pad_arguments import Pairs, WidthsByAxis, parse_widths

# Each padded axis triples the moves. From this many on, the outer axes are padded one by one.
_MAX_MOVES = 100
_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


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
        self.widths: Pairs | WidthsByAxis
        if isinstance(pad_width, Mapping):
            self.widths = WidthsByAxis.parse(pad_width)
        else:
            self.widths = parse_widths(pad_width)
        self.fills = Pairs.parse(constant_values, "constant_values", fill_value)
        if mode != "constant" and self.fills.values != (ZERO,):
            raise mismatch("constant_values", shown(constant_values), f"none in mode {mode}")

    def numbers(self) -> Shape:
        return self.widths.values

    def with_numbers(self, numbers: Shape) -> Operation:
        twin = copy(self)
        twin.widths = self.widths._replace(values=numbers)
        return twin

    def without_numbers(self) -> Hashable:
        return Pad, self.mode, self.fills, self.widths[:-1]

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
            return list(_constant_moves(src, dst, widths, fills))
        return [_segment_move(src, dst, parts) for parts in product(*self._segments(src.shape))]

    def _segments(self, shape: Shape) -> list[list[_Segment]]:
        return [
            [s for s in _segments(self.mode, extent, *pair) if s.size > 0 and s.repeats]
            for extent, pair in zip(shape, self.widths.per_axis(len(shape)), strict=True)
        ]

    def program(self, sources: Sequence[View], dst: View) -> Program:
        if self.mode == "constant":
            return super().program(sources, dst)
        (src,), outer = sources, 0
        segments, widths = self._segments(src.shape), self.widths.per_axis(len(src.shape))
        while prod(map(len, segments[outer:])) > _MAX_MOVES:
            outer += 1
        insides = [
            _Segment(before, n, 0, 1) for n, (before, _) in zip(src.shape, widths, strict=True)
        ]
        first = product(*[[inside] for inside in insides[:outer]], *segments[outer:])
        program = Program([_segment_move(src, dst, parts) for parts in first])
        for axis in reversed(range(outer)):
            part = dst
            for earlier in range(axis):
                part = part.narrow(earlier, insides[earlier].start, insides[earlier].size)
            written = part.narrow(axis, insides[axis].start, insides[axis].size).in_buffer(
                array_count(sources)
            )
            wholes = [_Segment(0, extent, 0, 1) for extent in part.shape]
            borders = _outside(segments[axis], insides[axis])
            parts = [(*wholes[:axis], border, *wholes[axis + 1 :]) for border in borders]
            if parts:
                program = Program([_segment_move(written, part, own) for own in parts], (program,))
        return program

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


def _outside(segments: list[_Segment], inside: _Segment) -> Iterator[_Segment]:
    """The segments without the one repeat that is the input itself."""
    for segment in segments:
        start, size, _, step, repeats, period = segment
        turn, rest = divmod(inside.start - start, period or 1 << 62)
        if rest or not 0 <= turn < repeats or size != inside.size or step != 1:
            yield segment
            continue
        if turn:
            yield segment._replace(repeats=turn)
        if turn + 1 < repeats:
            yield segment._replace(start=start + (turn + 1) * period, repeats=repeats - turn - 1)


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
    src: View, dst: View, widths: list[tuple[int, int]], fills: list[list[bytes]]
) -> Iterator[Move]:
    """Cuts the borders off one axis after another. In a corner, the later axis's constant wins."""
    # With one constant the outer axes go first, so that their borders are contiguous.
    is_uniform = len({fill for pair in fills for fill in pair}) <= 1
    for axis in range(len(widths))[:: 1 if is_uniform else -1]:
        (before, after), extent = widths[axis], src.shape[axis]
        yield Move.filling(dst.narrow(axis, 0, before), fills[axis][0])
        yield Move.filling(dst.narrow(axis, before + extent, after), fills[axis][1])
        dst = dst.narrow(axis, before, extent)
    yield Move.between(dst, src)
