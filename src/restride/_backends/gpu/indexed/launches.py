"""Writes the launches of an indexed move. Its arrays are the output, the input, the indices and,
for indices that are checked on the device, a flag.
"""

from collections.abc import Sequence
from math import gcd

from restride._backends.gpu.device_move import ARRAY, EXTRA, Alignments, DeviceMove
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.direct import contiguous_width
from restride._backends.gpu.elements import converted
from restride._backends.gpu.points import Points
from restride._backends.gpu.source import Launch, Odometer, Source, Words, joined, moved, separated
from restride._ir.indexed import INDEX, IndexedMove
from restride._ir.move import DST, SRC, Lookup, Loop, Move
from restride._ir.view import split_address
from restride._support.integers import ceil_div

FLAG = INDEX + 1
# A thread loads this many chunks before it stores any, to keep several loads in flight.
CHUNKS_PER_THREAD = 4
# A chunk of single elements has at most this many, as each needs a register for its offset.
MAX_GATHERED_ELEMENTS = 8
INDICES_PER_CHECKING_THREAD = 8


def _on_device(move: IndexedMove, alignments: Alignments, buffers: tuple[int, ...]) -> DeviceMove:
    """The operands are those of any `DeviceMove`, and `EXTRA` is the offset of the index."""
    loops = [Loop(n, (*s[:INDEX], 0, 0, s[INDEX])) for n, s in (*move.loops, move.run) if n > 1]
    dst, src, index = (split_address(address)[1] for address in move.origin)
    plain = Move(
        tuple(loops), (dst, src, DST, SRC, index), move.itemsize, conversion=move.conversion
    )
    whole = DeviceMove(plain, buffers, alignments, move.lookup.digits)
    unit = gcd(move.itemsize, whole.alignment_in(DST), whole.alignment_in(SRC))
    if move.conversion or unit == move.itemsize:
        return whole
    loops.append(Loop(move.itemsize // unit, (unit, unit, 0, 0, 0)))
    return whole._replace(move=plain._replace(loops=tuple(loops), itemsize=unit))


class _Indices:
    """Emits the loads of indices, and the arithmetic that makes offsets of them."""

    def __init__(self, source: Source, lookup: Lookup) -> None:
        self._source, self._lookup = source, lookup
        self._is_signed = lookup.dtype.kind == "i"
        self._type = "i64" if self._is_signed else "u64"
        self._extent = source.value(lookup.extent, self._type)
        self._place_type = source.counter_type(lookup.extent)
        self._odometer = Odometer(source, [d.extent for d in lookup.digits], self._place_type)
        self._strides = [[source.number(digit.stride)] for digit in lookup.digits]

    def load(self, offset: str, count: int, alignment: int) -> list[str]:
        """Emits `count` contiguous indices, which take 16 bytes at most."""
        source, dtype = self._source, self._lookup.dtype
        size, values = dtype.itemsize, []
        words = source.load(f"ARRAY({INDEX}) + ({offset})", count * size, alignment=alignment)
        for own in separated(words, size, count):
            bits = source.let("u64", f"(u64)({own[1]}) << 32 | ({own[0]})" if size == 8 else own[0])
            if not dtype.isnative:
                parts = [
                    f"({bits} >> {8 * at} & 255) << {8 * (size - 1 - at)}" for at in range(size)
                ]
                bits = source.let("u64", " | ".join(parts))
            narrow = {1: "(signed char)", 2: "(short)", 4: "(int)", 8: ""}[size] * self._is_signed
            values.append(source.let(self._type, f"({self._type}){narrow}{bits}"))
        return values

    def is_bad(self, index: str) -> str:
        return f"({index} >= {self._extent})" + f" | ({index} < -{self._extent})" * self._is_signed

    def offset(self, index: str) -> str:
        source, extent, mode = self._source, self._extent, self._lookup.mode
        place = source.let(self._type, index)
        if mode == "wrap":  # A division is slow, and only an index beyond both ends needs one.
            source.line(f"if ({self.is_bad(place)}) {place} %= {extent};")
        if self._is_signed:
            source.line(
                f"if ({place} < 0) {place} = {0 if mode == 'clip' else f'{place} + {extent}'};"
            )
        inside = f"({self._place_type})((u64){place} < (u64){extent} ? {place} : {extent} - 1)"
        digits = self._odometer.indices(source.let(self._place_type, inside))
        return source.let("offset", moved(["0"], digits, self._strides)[0])


class _Grid:
    """Numbers the points of some loops, and gives each thread `turns` of them."""

    def __init__(self, source: Source, loops: Sequence[Loop], turns: int) -> None:
        self._threads, self._per_group = source.threads, source.threads * turns
        self._points, self._origin = Points(source, loops, self._per_group), source.origin()
        self.groups = ceil_div(self._points.count, self._per_group)

    def point(self, turn: int) -> tuple[str, list[str], list[str]]:
        """Emits whether a point exists, its position on each loop, and its operands."""
        first = self._points.first_of_group(self._per_group)
        exists, number = self._points.clamped(f"{first} + thread + {turn * self._threads}")
        return exists, *self._points.at(self._origin, number)


def check_launches(moves: Sequence[Move], alignments: Alignments, limits: Limits) -> list[Launch]:
    """For a bad index, it sets the flag, and a second one that is given as its output."""
    move = IndexedMove.of(moves[0]).over_indices()
    device_move = _on_device(move._replace(itemsize=1), alignments, (DST, SRC, INDEX, FLAG))
    source = Source(device_move, limits)
    indices, alignment = _Indices(source, move.lookup), device_move.alignment_in(EXTRA)
    grid = _Grid(source, device_move.move.loops, INDICES_PER_CHECKING_THREAD)
    tests = [
        indices.is_bad(*indices.load(grid.point(turn)[2][EXTRA], 1, alignment))
        for turn in range(INDICES_PER_CHECKING_THREAD)
    ]
    with source.block(f"if ({' | '.join(tests)})"):
        for flag in (DST, FLAG):
            source.store(f"ARRAY({flag})", ["1"], 4)
    return [source.finish(grid.groups, "a check of the indices")]


def move_launches(moves: Sequence[Move], alignments: Alignments, limits: Limits) -> list[Launch]:
    """If `alignments` has an entry for a flag, nothing is written when that flag is set."""
    move, is_guarded = IndexedMove.of(moves[0]), len(alignments) > FLAG
    device_move = _on_device(move, alignments, (DST, SRC, INDEX, *[FLAG] * is_guarded))
    source = Source(device_move, limits)
    *outer, inner = device_move.move.loops or [Loop(1, (0,) * (EXTRA + 1))]
    chunk = _Chunk(source, move.lookup, inner)
    loops = [*outer, inner.scaled(inner.extent // chunk.count, chunk.count)]
    allowed = f"!{source.load(f'ARRAY({FLAG})', 4)[0]} && " if is_guarded else ""

    # Where rows have the same indices, a thread's chunks come from several rows and share offsets.
    rows = [
        at
        for at, loop in enumerate(outer)
        if not loop.strides[EXTRA] and loop.extent >= CHUNKS_PER_THREAD
    ]
    pending = []
    if rows and inner.strides[EXTRA]:
        along = loops[rows[-1]]
        loops[rows[-1]] = along.scaled(ceil_div(along.extent, CHUNKS_PER_THREAD), CHUNKS_PER_THREAD)
        grid, strides = _Grid(source, loops, 1), [source.strides(along)]
        exists, places, start = grid.point(0)
        offsets, extent = chunk.offsets(start), source.value(along.extent, "i64")
        for turn in range(CHUNKS_PER_THREAD):
            is_row = source.let(
                "int", f"(i64){places[rows[-1]]} * {CHUNKS_PER_THREAD} + {turn} < {extent}"
            )
            operands = source.named(moved(start, [f"{is_row} ? {turn} : 0"], strides))
            pending.append((f"{exists} && {is_row}", operands, chunk.read(operands, offsets)))
    else:
        grid = _Grid(source, loops, CHUNKS_PER_THREAD)
        points = [grid.point(turn) for turn in range(CHUNKS_PER_THREAD)]
        found = [chunk.offsets(operands) for _, _, operands in points]
        for (exists, _, operands), offsets in zip(points, found, strict=True):
            pending.append((exists, operands, chunk.read(operands, offsets)))
    for exists, operands, words in pending:
        with source.block(f"if ({allowed}{exists})"):
            chunk.write(operands, words)
    return [source.finish(grid.groups, f"indexed, {chunk.store_bytes}-byte stores")]


class _Chunk:
    """Up to 16 contiguous bytes of the output: a part of one row, or several single elements."""

    def __init__(self, source: Source, lookup: Lookup, inner: Loop) -> None:
        device_move, move = source.device_move, source.device_move.move
        self._source, self._move, self._indices = source, move, _Indices(source, lookup)
        self._width, self._size = contiguous_width(device_move, DST), move.src_itemsize
        self._strides, self._is_row = [source.strides(inner)], not inner.strides[EXTRA]
        self.count = max(self._width // move.itemsize, 1)
        self._alignment = gcd(self._size, device_move.alignment_in(SRC))
        self._per_load = self._per_index_load = 1
        self._index_alignment = device_move.alignment_in(EXTRA)
        if self._is_row:
            strides = [digit.stride for digit in lookup.digits]
            self._alignment = gcd(contiguous_width(device_move, SRC), *strides)
            self._per_load = max(gcd(self._alignment, self.count * self._size) // self._size, 1)
        else:
            self.count, size = min(self.count, MAX_GATHERED_ELEMENTS), lookup.dtype.itemsize
            if inner.strides[EXTRA] == size:
                strides = [loop.strides[EXTRA] for loop in move.loops[:-1]]
                own = device_move.alignments[INDEX]
                self._index_alignment = gcd(own, move.origin[EXTRA], self.count * size, *strides)
                self._per_index_load = max(self._index_alignment // size, 1)
        self.store_bytes = min(self._width, self.count * move.itemsize)

    def _at(self, operands: Sequence[str], element: int) -> list[str]:
        return moved(operands, [str(element)], self._strides)

    def offsets(self, operands: Sequence[str]) -> list[str]:
        """Emits what each element's index adds to its place in the source."""
        indices, step = self._indices, self._per_index_load
        loaded = [
            index
            for at in range(0, 1 if self._is_row else self.count, step)
            for index in indices.load(self._at(operands, at)[EXTRA], step, self._index_alignment)
        ]
        return list(map(indices.offset, loaded)) * (self.count if self._is_row else 1)

    def read(self, operands: Sequence[str], offsets: Sequence[str]) -> Words:
        source, width, loads = self._source, self._per_load * self._size, []
        for at in range(0, self.count, self._per_load):
            address = (
                f"ARRAY({operands[ARRAY + SRC]}) + ({self._at(operands, at)[SRC]} + {offsets[at]})"
            )
            loads.append(source.load(address, width, alignment=self._alignment))
        return joined(loads, width)

    def write(self, operands: Sequence[str], words: Words) -> None:
        source, size = self._source, self._move.itemsize
        if self._move.conversion:
            elements = separated(words, self._size, self.count)
            words = joined([converted(source, bits, operands) for bits in elements], size)
        source.store(source.address(DST, operands), words, self.count * size, alignment=self._width)
