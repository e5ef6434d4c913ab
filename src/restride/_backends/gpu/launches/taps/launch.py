"""The launch that writes a move's entries and weights to the scratch buffer.

It reads every size and stride from a *table* of 64-bit words: a `Header`, a `Column` for each axis,
and then the `Axis` records of each image. The table lies among the arguments, which a graph can
capture, if the device can index those. Otherwise it is array 1.
"""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from restride._backends.gpu.device_move import SCRATCH, TABLE, DeviceMove
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.elements import ScalarMachine
from restride._backends.gpu.source import Launch, Source
from restride._backends.number import Number
from restride._backends.reals import Functions, Real
from restride._ir.filters import MAX_STEPPED, NEAREST, Filter, fixed_point, raw_weight, span_of
from restride._ir.move import Move
from restride._ir.resample import Axis, Resample, weight_name
from restride._support.integers import ceil_div

from .layout import WORD, Entry, Layout

# A thread adds up steps from an axis's start to find a nearest element, so it finds this many.
_NEAREST_PER_THREAD = 32
_WEIGHT_TYPES = {"int32": "int", "float32": "float", "float64": "double"}


class Header(NamedTuple):
    images: Any
    threads: Any  # For each axis of each image.
    row_bytes: Any


class Column(NamedTuple):
    """What all images share on one axis."""

    lowest: Any  # Of its coordinates.
    extent: Any
    first_entry: Any
    weights: Any


def most_images(axes: int, limits: Limits) -> int:
    """How many images one pair of launches can take."""
    if "indexed arguments" not in limits.abilities:
        return limits.arrays
    room = limits.room(1) - len(Header._fields) - axes * len(Column._fields)
    return max(min(limits.arrays, room // (axes * len(Axis._fields))), 1)


def taps_launch(read: Resample, layout: Layout, capacity: int, limits: Limits) -> Launch:
    """The arguments are padded for `capacity` images, so that shorter batches share the code."""
    images, weight = read.images[layout.images.start : layout.images.stop], _weight_of(read)
    columns, end = list[int](), len(Entry._fields) * layout.row_bytes
    for at, wanted in enumerate(layout.coordinates):
        columns += Column(wanted.start, len(wanted), layout.starts[at], end)
        if weight:
            longest = _most_terms(read.filter, [image[at] for image in images])
            end += longest * len(images) * len(wanted) * np.dtype(weight).itemsize
    axes = len(layout.coordinates)
    threads = ceil_div(max(map(len, layout.coordinates)), 1 if weight else _NEAREST_PER_THREAD)
    records = chain.from_iterable(chain.from_iterable(images))
    words = (*Header(len(images), threads, layout.row_bytes), *columns, *records)
    buffers: tuple[int, ...]
    if "indexed arguments" in limits.abilities:
        padding = (0,) * ((capacity - len(images)) * axes * len(Axis._fields))
        values, buffers, table = words + padding, (SCRATCH,), b""
    else:
        values, buffers, table = (0,), (SCRATCH, TABLE), array("q", words).tobytes()
    return Launch(
        _text(read.filter, weight, axes, buffers, len(values), limits),
        values,
        ceil_div(len(images) * axes * threads, limits.threads),
        limits.threads,
        buffers,
        f"the taps of {len(images)} images" if len(images) > 1 else "the taps of an image",
        table=table,
        scratch_bytes=end,
    )


def _weight_of(read: Resample) -> str | None:
    return None if read.filter == NEAREST else weight_name(read.stored)


def _most_terms(filter_: Filter, axes: Sequence[Axis]) -> int:
    diameter = int(2 * filter_.support)
    widened = diameter * filter_.widens
    return max(
        [
            1 if size == resized else min(max(widened * size // resized, diameter) + 2, size)
            for size, _, resized, _, _ in axes
        ]
    )


@lru_cache(maxsize=64)
def _text(
    filter_: Filter,
    weight: str | None,
    axes: int,
    buffers: tuple[int, ...],
    values: int,
    limits: Limits,
) -> str:
    source = Source(DeviceMove(Move((), (0, 0), 1), buffers), limits)
    _Writer(source, axes).write(filter_, weight)
    return source.finish(0, "").body.text(limits, len(buffers), values)


class _Writer:
    """Emits a thread's work, which is some neighbouring entries of one axis of one image."""

    def __init__(self, source: Source, axes: int) -> None:
        self._source, let = source, source.let
        source.require(source.limits.dialect.doubles)
        self._header = header = Header(*self._words("0", len(Header._fields)))
        number = let("i64", f"(a.first + GROUP) * {source.threads} + thread")
        self._share = let("i64", f"{number} % {header.threads}")
        at = let("i64", f"{number} / {header.threads} % {axes}")
        self._image = image = let("i64", f"{number} / {header.threads} / {axes}")
        source.line(f"if ({image} >= {header.images}) return;")
        start, fields = len(header), len(Column._fields)
        self._column = Column(*self._words(f"{start} + {at} * {fields}", fields))

        def axis(which: str) -> Any:
            first = f"{start + axes * fields} + ({image} * {axes} + {which}) * {len(Axis._fields)}"
            return Axis._make(self._words(first, len(Axis._fields)))

        self._axis, self._is_forward = axis(at), "0"
        if axes == 3:  # This is `goes_first`.
            first, second = (f"({own.size} - {own.resized})" for own in map(axis, "01"))
            self._is_forward = let("int", f"{first} > 0 && {first} > 2 * {second}")

    def _words(self, first: str, count: int) -> list[Any]:
        is_array = TABLE in self._source.device_move.buffers
        table = "((GLOBAL const i64 *)ARRAY(1))" if is_array else "a.v"
        return [self._source.let("i64", f"{table}[{first} + {at}]") for at in range(count)]

    def _real(self, value: str) -> Real:
        name = self._source.let("double", f"(double)({value})")
        return Real(Number(ScalarMachine(self._source), "double", name))

    def write(self, filter_: Filter, weight: str | None) -> None:
        source, let, axis, column = self._source, self._source.let, self._axis, self._column
        count, size = (1, np.dtype(weight).itemsize) if weight else (_NEAREST_PER_THREAD, 0)
        pitch = let("i64", f"{self._header.images} * {column.extent} * {size}")
        scale = let("double", f"(double){axis.size} / (double){axis.resized}")
        center, steps = let("double", f"{scale} * 0.5"), let("i64", "0")
        with source.loop(count, 1) as turn:
            rank = let("i64", f"{self._share} * {count} + {turn}")
            source.line(f"if ({rank} >= {column.extent}) return;")
            # A thread takes its entries in the order of their indices, so that steps only add up.
            place = let("i64", f"{axis.step} > 0 ? {rank} : {column.extent} - 1 - {rank}")
            index = let("i64", f"{axis.first} + ({column.lowest} + {place}) * {axis.step}")
            entry = let("i64", f"{self._image} * {column.extent} + {place}")
            weights = let("i64", f"{column.weights} + {entry} * {size}")
            is_inside = f"{index} >= 0 && {index} < {axis.resized}"
            terms = let("i64", is_inside)
            start = let("i64", f"{terms} ? {index} : 0")
            with source.block(f"if ({terms})"):
                if weight:
                    self._weigh(filter_, weight, (start, terms), f"ARRAY(0) + {weights}", pitch)
                else:
                    self._find_nearest(start, scale, center, steps)
            offset = f"{start} * {axis.stride}"
            fields = Entry(offset, terms, axis.stride, weights, pitch, self._is_forward)
            for row, value in enumerate(fields):
                at = f"{row} * {self._header.row_bytes} + ({column.first_entry} + {entry}) * {WORD}"
                source.line(f"*(GLOBAL i64 *)(ARRAY(0) + {at}) = {value};")

    def _find_nearest(self, index: str, scale: str, center: str, steps: str) -> None:
        """Replaces `index` with the source's. `center` is the result of adding up `steps` steps."""
        line, axis = self._source.line, self._axis
        line(f"if ({axis.resized} > {MAX_STEPPED}) {center} = ((double){index} + 0.5) * {scale};")
        line(f"else for (; {steps} < {index}; {steps}++) {center} += {scale};")
        line(f"{index} = (i64){center} < {axis.size} ? (i64){center} : {axis.size} - 1;")

    def _weigh(
        self, filter_: Filter, weight: str, span_names: tuple[str, str], address: str, pitch: str
    ) -> None:
        """`span_names` hold the index and 1, and get the source's first index and the terms."""
        source, axis, (start, terms) = self._source, self._axis, span_names
        size = self._real(axis.size)
        m, kind = Functions(size), _WEIGHT_TYPES[weight]

        def store(term: str, value: Real) -> None:
            number = (fixed_point(m, value) if kind == "int" else value).number.value
            source.line(f"*(GLOBAL {kind} *)({address} + {term} * {pitch}) = ({kind}){number};")

        with source.block(f"if ({axis.size} == {axis.resized})"):
            store("0", self._real("1"))
        with source.block("else"):
            given = self._real(start), size, self._real(axis.resized)
            span = span_of(m, *given, filter_.support, filter_.widens)
            source.assign([start, terms], [f"(i64){own.number.value}" for own in span[:2]])
            total, term = self._real("0"), source.name()
            each_term = f"for (i64 {term} = 0; {term} < {terms}; {term}++)"

            def raw() -> Any:
                return raw_weight(m, filter_, span.start + self._real(term), span, size)

            with source.block(each_term):
                source.assign([total.number.value], [(total + raw()).number.value])
            divisor = m.where(m.abs(total) > 0.0, total, 1.0)
            with source.block(each_term):
                store(term, raw() / divisor)
