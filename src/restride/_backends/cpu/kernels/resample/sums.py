"""Emits the weighted sums of vectors, and the transposes that line a row's terms up as vectors."""

from collections.abc import Callable, Sequence

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.kernels.vectors import Vectors
from restride._backends.cpu.llvm.builder import Builder, Value, lanes_of, vector
from restride._backends.cpu.sizes import LANE
from restride._backends.cpu.specs.resample import ResampleKernel
from restride._ir.conversion import Conversion
from restride._ir.filters import FILTERS, FRACTION_BITS, NEAREST
from restride._ir.resample import UINT8, stored
from restride._ir.view import DType

from .taps import PAIR_FACTORS, Taps

# For each number of lanes, x86's sum of a pair's products, and its two saturating packs.
_X86 = {
    4: ("sse2.pmadd.wd", "sse2.packssdw.128", "sse2.packuswb.128"),
    8: ("avx2.pmadd.wd", "avx2.packssdw", "avx2.packuswb"),
    16: ("avx512.pmaddw.d.512", "avx512.packssdw.512", "avx512.packuswb.512"),
}


class Sums:
    """A vector has `lanes` numbers. Those of a complete sum are `size` bytes of type `stored`."""

    def __init__(self, b: Builder, cpu: Processor, kernel: ResampleKernel) -> None:
        self._b, self._vectors = b, Vectors(b, cpu)
        self.stored = stored(kernel.dtype, NEAREST if kernel.is_nearest else FILTERS[0])
        self.size = self.stored.itemsize
        self.lanes = cpu.isa.vector_bytes // max(kernel.dtype.itemsize, 4)
        floats = "double" if self.size == 8 else "float"
        self.weight = None if kernel.is_nearest else "i32" if self.stored == UINT8 else floats
        # x86 multiplies pairs of halves in half the time of words. There, a strip holds each byte
        # as the pair of its products with `PAIR_FACTORS`.
        self.is_paired = self.weight == "i32" and cpu.is_x86
        self.column_bytes = self.lanes * (4 if self.is_paired else self.size)

    def as_columns(self, rows: Sequence[Value], dtype: DType) -> list[Value]:
        """Transposes a vector of each row into vectors of the strip."""
        b, lanes = self._b, self.lanes
        if not self.is_paired:
            return [
                self.as_stored(bits, dtype) for bits in _rows_to_columns(b, rows, dtype.itemsize)
            ]
        octets, halves = vector(4 * lanes, "i8"), vector(2 * lanes, "i16")
        factors = self._vectors.listed("i16", [*PAIR_FACTORS] * lanes)
        picks = [
            [at for row in range(lanes) for at in (4 * row + column, 4 * lanes) * 2]
            for column in range(4)
        ]
        return [
            b.shuffle(words.viewed(octets), b.constant(0, octets), own).viewed(halves) * factors
            for words in _transposed(b, rows)
            for own in picks
        ]

    def as_stored(self, bits: Value, dtype: DType) -> Value:
        conversion = None if dtype == self.stored else Conversion(dtype, self.stored)
        return self._vectors.converted(conversion, bits)

    def of(
        self,
        taps: Taps,
        entry: Value,
        address_of: Callable[[Value], Value],
        offsets: Sequence[Value | int],
        dtype: DType,
        is_paired: bool = False,
    ) -> list[Value]:
        """Emits one sum for each offset from the address of each term. `store` completes them."""
        b, lanes, weight = self._b, self.lanes, self.weight
        loaded = vector(lanes, f"i{8 * dtype.itemsize}")
        if weight is None:
            address = address_of(b.word(0))
            return [b.load(loaded, address + offset) for offset in offsets]
        kind = vector(lanes, weight)
        start = b.constant(1 << FRACTION_BITS - 1 if weight == "i32" else "-0.0", kind)
        totals = [b.variable(start) for _ in offsets]
        place = b.variable(taps.weights + entry * (8 if weight == "double" else 4))
        with b.loop(b.field(taps.lengths, entry)) as term:
            address, factor = address_of(term), b.splat(b.load(weight, place.get()), lanes)
            place.set(place.get() + taps.pitch)
            for total, offset in zip(totals, offsets, strict=True):
                if is_paired:
                    halves = vector(2 * lanes, "i16")
                    pairs = b.load(halves, address + offset), factor.viewed(halves)
                    total.set(total.get() + b.intrinsic(kind, f"llvm.x86.{_X86[lanes][0]}", *pairs))
                    continue
                bits = self.as_stored(b.load(loaded, address + offset), dtype)
                value = bits.cast("zext" if weight == "i32" else "bitcast", kind)
                total.set(total.get() + value * factor)
        return [total.get() for total in totals]

    def store(self, totals: Sequence[Value], address: Value) -> None:
        """Stores up to four sums one after another, and may overwrite the room of all four."""
        b, lanes = self._b, self.lanes
        if self.weight == "i32":
            totals = [total.apply("ashr", FRACTION_BITS) for total in totals]
            if self.is_paired and len(totals) > 1:
                totals = [self._packed([*totals, *totals][:4])]
            else:
                totals = [b.minimum(b.maximum(level, 0), 255) for level in totals]
                totals = [level.cast("trunc", vector(lanes, "i8")) for level in totals]
        for at, total in enumerate(totals):
            b.store(total, address + at * lanes * self.size)

    def _packed(self, levels: Sequence[Value]) -> Value:
        b, lanes = self._b, self.lanes
        to_halves, to_bytes = (f"llvm.x86.{name}" for name in _X86[lanes][1:])
        halves = [
            b.intrinsic(vector(2 * lanes, "i16"), to_halves, *levels[at : at + 2]) for at in (0, 2)
        ]
        words = b.intrinsic(vector(4 * lanes, "i8"), to_bytes, *halves).viewed(levels[0].type)
        return b.shuffle(words, None, [at for own in range(4) for at in range(own, lanes, 4)])


def per_word(size: int) -> int:
    """Transposes move words of at least 4 bytes. This many numbers of `size` share one."""
    return max(4 // size, 1)


def _rows_to_columns(b: Builder, rows: Sequence[Value], size: int) -> list[Value]:
    """Each result has `per_word(size)` columns of the rows' numbers, one after another."""
    columns = _transposed(b, rows)
    return [_regrouped(b, column, size, True) for column in columns]


def columns_to_rows(b: Builder, columns: Sequence[Value], size: int) -> list[Value]:
    return _transposed(b, [_regrouped(b, column, size, False) for column in columns])


def _regrouped(b: Builder, words: Value, size: int, to_columns: bool) -> Value:
    """Goes between a word of each row and whole columns: within lanes, and then across them."""
    count, rows = per_word(size), lanes_of(words.type)[0]
    numbers = vector(rows * count, f"i{8 * size}")
    if count == 1:
        return words
    parts = max(rows // 4, 1)  # Each lane has four rows, and so four numbers of each column.
    group = rows // parts
    within = [
        (part * group + row) * count + column
        for part in range(parts)
        for column in range(count)
        for row in range(group)
    ]
    across = [part * count + column for column in range(count) for part in range(parts)]
    pieces = vector(parts * count, f"i{8 * size * group}")
    if to_columns:
        inner = b.shuffle(words.viewed(numbers), None, within)
        return b.shuffle(inner.viewed(pieces), None, across).viewed(numbers)
    inner = b.shuffle(words.viewed(pieces), None, _inverse(across))
    return b.shuffle(inner.viewed(numbers), None, _inverse(within)).viewed(words.type)


def _inverse(picks: list[int]) -> list[int]:
    return sorted(range(len(picks)), key=picks.__getitem__)


def _transposed(b: Builder, rows: Sequence[Value]) -> list[Value]:
    """Of a square of words. It interleaves words within lanes, and then deals out whole lanes."""
    count, kind = lanes_of(rows[0].type)
    per_lane = min(8 * LANE // int(kind[1:]), count)
    lanes, half, vectors = count // per_lane, per_lane // 2, list(rows)
    zips = [
        [
            side * count + lane * per_lane + start + at
            for lane in range(lanes)
            for at in range(half)
            for side in (0, 1)
        ]
        for start in (0, half)
    ]
    for _ in range(per_lane.bit_length() - 1):
        vectors = [
            b.shuffle(vectors[first + at], vectors[first + at + half], picks)
            for first in range(0, count, per_lane)
            for at in range(half)
            for picks in zips
        ]
    deals = [
        [lane * per_lane + at for lane in range(parity, 2 * lanes, 2) for at in range(per_lane)]
        for parity in (0, 1)
    ]
    for _ in range(lanes.bit_length() - 1):
        vectors = [
            b.shuffle(vectors[first + at], vectors[first + per_lane + at], picks)
            for picks in deals
            for first in range(0, count, 2 * per_lane)
            for at in range(per_lane)
        ]
    return vectors
