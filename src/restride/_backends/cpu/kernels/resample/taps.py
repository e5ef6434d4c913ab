"""Emits the tables that say which elements a box sums along one axis, and with which weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.kernels.vectors import Vectors
from restride._backends.cpu.llvm.builder import Builder, Value, vector
from restride._backends.cpu.sizes import WORD_BYTES
from restride._backends.reals import Functions, Real
from restride._ir.filters import FILTERS, MAX_STEPPED, fixed_point, raw_weight, span_of
from restride._ir.resample import Axis

from .memory import Memory

_BOX = [own.name for own in FILTERS].index("box")  # At a scale of 1, it only copies.
# These take a byte to 16 bits, and 16-bit multiples of them make any weight up to 1.97. The largest
# real one is about 1.29.
PAIR_FACTORS = 127, 128


class Taps(NamedTuple):
    """For the part of the box that lies within the resized axis. All are IR values."""

    skipped: Value  # The box's entries before that part.
    entries: Value
    starts: Value  # The address of each entry's first source index.
    lengths: Value  # The address of each entry's number of terms.
    weights: Value  # The address of each entry's first weight. Later ones are `pitch` apart.
    pitch: Value
    longest: Value  # No entry has more terms.


def axis_at(b: Builder, address: Value) -> Any:
    """Loads an `Axis`, whose fields are then IR values."""
    return Axis._make([b.field(address, at) for at in range(len(Axis._fields))])


def emit_taps(
    b: Builder,
    cpu: Processor,
    memory: Memory,
    filter_: Value,
    places: tuple[Value, Value, Value],
    axes: int,
    weight: str | None,
    pairs_last: bool,
) -> list[Taps]:
    """`places` are the addresses of the `Axis` records, the box's origin and its extents.

    `weight` is the type of a weight, or None for the nearest element. One loop serves all axes.
    With `pairs_last`, the last axis's weights are multiples of `PAIR_FACTORS`.
    """
    fields = len(Taps._fields)
    records = b.buffer(axes * fields)
    with b.loop(axes) as at:
        axis = axis_at(b, places[0] + at * (len(Axis._fields) * WORD_BYTES))
        origin, extent = b.field(places[1], at), b.field(places[2], at)
        first = axis.first + origin * axis.step
        outside = b.select(axis.step > 0, -first, first - (axis.resized - 1))
        skipped = b.minimum(b.maximum(outside, 0), extent)
        count = b.maximum(b.minimum(outside + axis.resized, extent) - skipped, 0)
        axis = axis._replace(first=first + skipped * axis.step)
        padded = count + 16 & -8
        starts, lengths = (memory.take(padded * WORD_BYTES) for _ in range(2))
        if weight is None:
            _nearest(b, axis, count, starts, lengths)
            rest = b.word(0), b.word(0), b.word(1)
        else:
            own = b.select(axis.size.equals(axis.resized), b.word(_BOX), filter_)
            rest = _weights(b, cpu, memory, own, axis, (count, padded, starts, lengths), weight)
            if pairs_last:
                with b.when(at.equals(axes - 1)):
                    _pair(b, rest[0], rest[1] * rest[2])
        for field, value in enumerate((skipped, count, starts, lengths, *rest)):
            b.set_field(records, at * fields + field, value)
    return [
        Taps(*[b.field(records, at * fields + field) for field in range(fields)])
        for at in range(axes)
    ]


def _pair(b: Builder, weights: Value, nbytes: Value) -> None:
    """Rewrites each weight as the halves `low` and `high` that make it `127 * low + 128 * high`."""
    with b.loop(weights + nbytes, weights, 32) as place:
        weight = b.load(vector(8, "i32"), place)
        near = weight.apply("ashr", 8)
        low = near + (-weight - near & 127)
        b.store((weight - low * 127) << 9 | low & 0xFFFF, place)


def _double(number: Value) -> Value:
    return number.cast("sitofp", "double")


def _nearest(b: Builder, axis: Any, count: Value, starts: Value, lengths: Value) -> None:
    scale = _double(axis.size).apply("fdiv", _double(axis.resized))
    half, is_stepped = b.constant("0.5", "double"), axis.resized < MAX_STEPPED + 1
    lowest = b.select(axis.step > 0, axis.first, axis.first - (count - 1))
    center = b.variable(scale * half)
    with b.loop(b.select(is_stepped & (count > 0), lowest, 0)):
        center.set(center.get() + scale)
    with b.loop(lowest + count, lowest) as index:
        place = b.select(is_stepped, center.get(), (_double(index) + half) * scale)
        entry = (index - axis.first) * axis.step
        b.set_field(starts, entry, b.minimum(place.cast("fptosi", "i64"), axis.size - 1))
        b.set_field(lengths, entry, 1)
        center.set(center.get() + scale)


def _chosen(b: Builder, number: Value, options: Sequence[int]) -> Value:
    value = b.word(options[0])
    for at, option in enumerate(options[1:], 1):
        value = b.select(number.equals(at), b.word(option), value)
    return value


def _weights(
    b: Builder,
    cpu: Processor,
    memory: Memory,
    filter_: Value,
    axis: Any,
    entries: tuple[Value, Value, Value, Value],
    weight: str,
) -> tuple[Value, Value, Value]:
    """Each lane works out one entry, so that its weights are added up in their order."""
    count, padded, starts, lengths = entries
    lanes, vectors = cpu.isa.vector_bytes // 8, Vectors(b, cpu)
    doubles, words = vector(lanes, "double"), vector(lanes, "i64")
    diameter = _chosen(b, filter_, [int(2 * own.support) for own in FILTERS])
    widens = _chosen(b, filter_, [int(own.widens) for own in FILTERS])
    longest = b.maximum(diameter * widens * axis.size // axis.resized, diameter) + 2
    longest, size = b.minimum(longest, axis.size), 8 if weight == "double" else 4
    weights, pitch = memory.take(longest * padded * size), padded * size
    raw = memory.take(longest * (8 * lanes))

    def real(value: Value) -> Real:
        return Real(
            vectors.number(value if value.type == doubles else b.splat(_double(value), lanes))
        )

    m, source_size = Functions(zero := real(b.word(0))), real(axis.size)
    lane_numbers = real(vectors.listed("i32", [*range(lanes)]).cast("sitofp", doubles))
    with b.loop(count, 0, lanes) as entry:
        index = m.minimum(lane_numbers + real(entry), real(count - 1))
        index = index * real(axis.step) + real(axis.first)
        radius = real(diameter) * 0.5
        span = span_of(m, index, source_size, real(axis.resized), radius, real(widens))
        b.store(span.start.number.value.cast("fptosi", words), starts + entry * WORD_BYTES)
        own_lengths = span.count.number.value.cast("fptosi", words)
        b.store(own_lengths, lengths + entry * WORD_BYTES)
        terms = b.intrinsic("i64", f"llvm.vector.reduce.smax.v{lanes}i64", own_lengths)
        total = b.variable(zero.number.value)
        for number, own in enumerate(FILTERS):
            with b.when(filter_.equals(number)), b.loop(terms) as term:
                value = raw_weight(m, own, span.start + real(term), span, source_size)
                value = m.where(real(term) < span.count, value, 0.0)
                b.store(value.number.value, raw + term * (8 * lanes))
                total.set(total.get() + value.number.value)
        divisor = m.where(m.abs(real(total.get())) > 0.0, real(total.get()), 1.0)
        with b.loop(terms) as term:
            value = real(b.load(doubles, raw + term * (8 * lanes))) / divisor
            if weight == "i32":
                result = fixed_point(m, value).number.cast("fptosi", weight)
            else:
                result = value.number.cast("fptrunc", weight)
            b.store(result.value, weights + term * pitch + entry * size)
    return weights, pitch, longest
