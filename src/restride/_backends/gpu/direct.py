"""The direct launch, in which each thread gathers *chunks* of the output and stores them whole.

A chunk is up to 16 contiguous bytes. This launch uses no shared memory. It can do any move, and it
is the fastest when the source and the destination have the same innermost loop.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from math import gcd, prod

import numpy as np

from restride._ir.move import DST, SRC, Loop
from restride._support.integers import ceil_div

from .device_move import VECTOR, DeviceMove, alignment_of, fill_of
from .dialect import Limits
from .elements import converted, summed
from .source import Launch, Odometer, Source, Words, joined, moved, separated

# A thread loads this many chunks before it stores any, to keep several loads in flight. A sum has
# enough loads in a single chunk.
CHUNKS_PER_THREAD = 4
# Elements with coordinate limits are tested and loaded one by one, so their chunks are shorter.
MAX_TESTED_ELEMENTS = 8
MAX_SUMMED_ELEMENTS = 4
_MAX_UNROLLED_TERMS = 32


def contiguous_width(device_move: DeviceMove, side: int) -> int:
    """Returns the widest aligned access, in bytes, that the innermost loop allows on one side."""
    move = device_move.move
    size = move.itemsize if side == DST else move.src_itemsize
    if not move.loops or move.loops[-1].strides[side] != size:
        return gcd(size, device_move.alignment_in(side))
    *outer, inner = move.loops
    strides = [loop.strides[side] for loop in (*outer, *move.reduce_loops)]
    return alignment_of(
        device_move.alignments[side], move.origin[side], inner.extent * size, *strides
    )


def direct_launch(device_move: DeviceMove, limits: Limits) -> Launch:
    move, source = device_move.move, Source(device_move, limits)
    *outer, inner = move.loops or [Loop(1, (0,) * len(move.origin))]
    width = contiguous_width(device_move, DST)
    most = (
        MAX_SUMMED_ELEMENTS if move.reduce_loops else MAX_TESTED_ELEMENTS if move.limits else VECTOR
    )
    per_chunk = max(min(width // move.itemsize, most), 1)
    loops = [*outer, inner.scaled(inner.extent // per_chunk, per_chunk)]
    chunks, turns = (
        prod(loop.extent for loop in loops),
        1 if move.reduce_loops else CHUNKS_PER_THREAD,
    )
    per_group = source.threads * turns

    kind = source.counter_type(chunks + per_group)
    total, origin = source.value(chunks, kind), source.origin()
    odometer = Odometer(source, [loop.extent for loop in loops], kind)
    strides = [source.strides(loop) for loop in loops]
    reader = _Reader(source, inner, per_chunk)
    first = source.let(kind, f"(({kind})a.first + GROUP) * {per_group} + thread")
    pending = []
    for turn in range(turns):
        number = source.let(kind, f"{first} + {turn * source.threads}")
        # A thread past the end reads the last chunk again, so that no load waits for a branch.
        inside = source.let(kind, f"{number} < {total} ? {number} : {total} - 1")
        operands = source.named(moved(origin, odometer.indices(inside), strides))
        pending.append((number, operands, reader.read(operands)))
    chunk_bytes = per_chunk * move.itemsize
    for number, operands, words in pending:
        with source.block(f"if ({number} < {total})"):
            address = source.address(DST, operands)
            source.store(address, reader.convert(words, operands), chunk_bytes, alignment=width)
    return source.finish(
        ceil_div(chunks, per_group), f"direct, {min(width, chunk_bytes)}-byte stores"
    )


class _Reader:
    """Emits the loads of one chunk, and separately the conversion of its elements."""

    def __init__(self, source: Source, inner: Loop, count: int) -> None:
        self._source, self._count = source, count
        device_move, move = source.device_move, source.device_move.move
        self._move, self._size = move, move.src_itemsize
        self._strides = [source.strides(inner)]
        self._coordinate_limits = [source.value(limit) for limit in move.limits]
        self._reduce_strides = [source.strides(loop) for loop in move.reduce_loops]
        one_by_one = move.limits or move.reduce_loops or device_move.digits
        self._alignment = (
            gcd(self._size, device_move.alignment_in(SRC))
            if one_by_one
            else contiguous_width(device_move, SRC)
        )
        self._per_load = max(gcd(self._alignment, count * self._size) // self._size, 1)
        if device_move.digits:
            extents = [digit.extent for digit in device_move.digits]
            self._count_type = source.counter_type(prod(extents))
            self._odometer = Odometer(source, extents, self._count_type)
            self._digit_strides = [[source.number(digit.stride)] for digit in device_move.digits]
        self._fill = ["0"] * 4
        if (fill := fill_of(move)) is not None:
            pattern = np.frombuffer(fill * (VECTOR // self._size), "<u4")
            self._fill = [source.value(int(word), "u32") for word in pattern]

    def _at(self, operands: Sequence[str], element: int) -> list[str]:
        return moved(operands, [str(element)], self._strides)

    def read(self, operands: list[str]) -> Words:
        if self._move.is_fill:
            return self._fill[: ceil_div(self._count * self._size, 4)]
        if self._move.reduce_loops:
            return self._sum(operands)
        loads = [self._load(self._at(operands, at)) for at in range(0, self._count, self._per_load)]
        return joined(loads, self._per_load * self._size)

    def _load(self, at: list[str]) -> Words:
        source, width = self._source, self._per_load * self._size
        if source.device_move.digits:
            indices = self._odometer.indices(source.let(self._count_type, at[-1]))
            (at[SRC],) = moved([at[SRC]], indices, self._digit_strides)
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
                source.assign(total, summed(source, total, self._load(self._at(start, element))))
        return joined(totals, self._size)

    def convert(self, words: Words, operands: list[str]) -> Words:
        if self._move.reduce_loops or not self._move.conversion:
            return words
        elements = separated(words, self._size, self._count)
        results = [
            converted(self._source, bits, self._at(operands, at))
            for at, bits in enumerate(elements)
        ]
        return joined(results, self._move.itemsize)
