"""The direct launch, in which each thread gathers *chunks* of the output and stores them whole.

A chunk is up to 16 contiguous bytes. This launch uses no shared memory. It can do any move, and it
is the fastest when the source and the destination have the same innermost loop.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from math import gcd, prod

import numpy as np

from restride._backends.convert import add_term
from restride._backends.gpu.device_move import INDEX, VECTOR, DeviceMove, fill_of
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.elements import as_number, as_words, converted
from restride._backends.gpu.points import Points
from restride._backends.gpu.source import Launch, Source, Words, joined, moved, separated
from restride._ir.move import DST, SRC, Loop, Unravel
from restride._ir.resample import Resample
from restride._support.integers import ceil_div

from .lookup import Digits, Indices
from .taps.sums import Sums

# A thread loads this many chunks before it stores any, to keep several loads in flight. A sum has
# enough loads in a single chunk.
CHUNKS_PER_THREAD = 4
# Elements that are tested or looked up one by one each need registers, so their chunks are shorter.
MAX_SINGLE_ELEMENTS = 8
MAX_SUMMED_ELEMENTS = 4
_MAX_UNROLLED_TERMS = 32

# Whether a chunk exists, its operands, and what an index adds to the place of each of its elements.
_Chunk = tuple[str, list[str], Sequence[str]]


def direct_launch(device_move: DeviceMove, limits: Limits) -> Launch:
    move, source = device_move.move, Source(device_move, limits)
    *outer, inner = move.loops or [Loop(1, (0,) * len(move.origin))]
    width = device_move.contiguous_width(DST, move.itemsize)
    gathers = bool(device_move.lookup and inner.strides[INDEX])
    most = MAX_SINGLE_ELEMENTS if move.limits or gathers else VECTOR
    count = max(min(width // move.itemsize, MAX_SUMMED_ELEMENTS if move.reduce_loops else most), 1)
    turns, row = 1 if move.reduce_loops else CHUNKS_PER_THREAD, None
    if type(move.read) is Resample:  # Neighbouring threads then read neighbouring taps.
        count = turns = 1
    loops = [*outer, inner.scaled(inner.extent // count, count)]
    # Where rows have the same indices, a thread's chunks come from several rows and share offsets.
    alike = [at for at, (n, strides) in enumerate(outer) if n >= turns and not strides[INDEX]]
    if gathers and alike:
        row = loops[alike[-1]]
        loops[alike[-1]] = row.scaled(ceil_div(row.extent, turns), turns)

    points = Points(source, loops, source.threads * (1 if row else turns))
    reader, allowed = _Reader(source, inner, count, gathers), source.permissions()
    chunks: Iterable[_Chunk]
    if row:
        chunks = _across_rows(source, points, reader, row, alike[-1])
    else:
        chunks = ((exists, at, reader.offsets(at)) for exists, _, at in points.of_thread())
    if device_move.lookup:  # All the indices are in flight before any load waits for one.
        chunks = list(chunks)
    pending = [(exists, at, reader.read(at, offsets)) for exists, at, offsets in chunks]
    size = count * move.itemsize
    for exists, at, words in pending:
        with source.block(f"if ({' && '.join([*allowed, exists])})"):
            source.store(source.address(DST, at), reader.convert(words, at), size, alignment=width)
    kind = "indexed" if device_move.lookup else "direct"
    return source.finish(points.groups, f"{kind}, {min(width, size)}-byte stores")


def _across_rows(
    source: Source, points: Points, reader: "_Reader", row: Loop, position: int
) -> Iterator[_Chunk]:
    ((exists, places, start),) = points.of_thread()
    offsets, extent = reader.offsets(start), source.value(row.extent, "i64")
    first, strides = f"(i64){places[position]} * {CHUNKS_PER_THREAD}", [source.strides(row)]
    for turn in range(CHUNKS_PER_THREAD):
        is_row = source.let("int", f"{first} + {turn} < {extent}")
        operands = source.named(moved(start, [f"{is_row} ? {turn} : 0"], strides))
        yield f"{exists} && {is_row}", operands, offsets


class _Reader:
    """Emits the loads of one chunk, and separately the conversion of its elements."""

    def __init__(self, source: Source, inner: Loop, count: int, gathers: bool) -> None:
        self._source, self._count, self._inner = source, count, inner
        device_move, move = source.device_move, source.device_move.move
        self._move, self._size, self._lookup = move, move.src_itemsize, device_move.lookup
        self._strides = [source.strides(inner)]
        self._coordinate_limits = [source.value(limit) for limit in move.limits]
        self._reduce_strides = [source.strides(loop) for loop in move.reduce_loops]
        self._digits = Digits(source) if type(move.read) is Unravel else None
        self._indices = self._lookup and Indices(source, self._lookup)
        self._alignment = device_move.contiguous_width(SRC, self._size)
        if move.limits or move.reduce_loops or self._digits or gathers:
            self._alignment = gcd(self._size, device_move.alignment_in(SRC))
        self._per_load = max(gcd(self._alignment, count * self._size) // self._size, 1)
        self._fill = ["0"] * 4
        if (fill := fill_of(move)) is not None:
            pattern = np.frombuffer(fill * (VECTOR // self._size), "<u4")
            self._fill = [source.value(int(word), "u32") for word in pattern]

    def _at(self, operands: Sequence[str], element: int) -> list[str]:
        return moved(operands, [str(element)], self._strides)

    def _elements(self, operand: int, operands: Sequence[str], size: int) -> list[Words]:
        """Emits the index or the parameter of each element, in the widest loads."""
        source, count = self._source, self._count
        if not self._inner.strides[operand]:
            return [source.element(operand, operands, size)] * count
        alignment = gcd(source.device_move.contiguous_width(operand, size), count * size)
        step, elements = max(alignment // size, 1), []
        for first in range(0, count, step):
            address = source.address(operand, self._at(operands, first))
            elements += separated(
                source.load(address, step * size, "GLOBAL", alignment), size, step
            )
        return elements

    def offsets(self, operands: Sequence[str]) -> list[str]:
        if not self._lookup or not self._indices:
            return []
        loaded = self._elements(INDEX, operands, self._lookup.dtype.itemsize)
        if not self._inner.strides[INDEX]:
            return [self._indices.offset(loaded[0])] * self._count
        return list(map(self._indices.offset, loaded))

    def read(self, operands: list[str], offsets: Sequence[str]) -> Words:
        if self._move.is_fill:
            return (self._fill * self._count)[: ceil_div(self._count * self._size, 4)]
        if self._move.reduce_loops:
            return self._sum(operands)
        if type(self._move.read) is Resample:
            return Sums(self._source, self._move.read).at(operands)
        loads = []
        for first in range(0, self._count, self._per_load):
            at = self._at(operands, first)
            at[SRC] += f" + {offsets[first]}" if offsets else ""
            loads.append(self._load(at))
        return joined(loads, self._per_load * self._size)

    def _load(self, at: list[str]) -> Words:
        source, width = self._source, self._per_load * self._size
        if self._digits:
            at[SRC] = self._digits.offset(at[SRC], at[-1])
        if not self._coordinate_limits:
            return source.load(source.address(SRC, at), width, alignment=self._alignment)
        words = [source.let("u32", word) for word in separated(self._fill, width, 1)[0]]
        coordinates = zip(at[-len(self._coordinate_limits) :], self._coordinate_limits, strict=True)
        inside = " && ".join(
            f"(uoffset)({value}) < (uoffset){limit}" for value, limit in coordinates
        )
        with source.block(f"if ({inside})"):
            source.assign(
                words, source.load(source.address(SRC, at), width, alignment=self._alignment)
            )
        return words

    def _sum(self, operands: list[str]) -> Words:
        """Emits the sums. An out-of-range term adds +0, which cannot change a sum begun at +0."""
        source, reduce_loops = self._source, self._move.reduce_loops
        assert self._move.conversion is not None
        dtype = self._move.conversion.dst
        totals = [
            [source.let("u32", "0") for _ in range(ceil_div(self._size, 4))]
            for _ in range(self._count)
        ]
        unrolled = prod(loop.extent for loop in reduce_loops) <= _MAX_UNROLLED_TERMS
        with ExitStack() as stack:
            turns = [
                stack.enter_context(source.loop(loop.extent, loop.extent if unrolled else 1))
                for loop in reduce_loops
            ]
            start = moved(operands, turns, self._reduce_strides)
            for element, total in enumerate(totals):
                term = self._load(self._at(start, element))
                numbers = [as_number(source, words, self._size) for words in (total, term)]
                source.assign(total, as_words(add_term(dtype, *numbers)))
        return joined(totals, self._size)

    def convert(self, words: Words, operands: list[str]) -> Words:
        if self._move.reduce_loops or not self._move.conversion:
            return words
        source, values = self._source, separated(words, self._size, self._count)
        sizes = source.device_move.parameter_sizes
        parameters = [self._elements(operand, operands, size) for operand, size in sizes]
        elements = zip(values, *parameters, strict=True)
        results = [converted(source, value, others) for value, *others in elements]
        return joined(results, self._move.itemsize)
