"""The kernel with no shared memory: a thread gathers a *chunk* of the output and stores it whole.

It is the fastest where both sides run the same way, and it can do any move.
"""

from math import gcd, prod

import numpy as np

from restride._core.moves import DST, SRC, Loop

from .dialect import Target
from .source import Kernel, Odometer, Source, Words, joined, moved
from .work import COUNT, VECTOR, Work, alignment_of

# Loads in flight for each thread.
CHUNKS_PER_THREAD = 4


def contiguous_width(work: Work, side: int) -> int:
    """The widest aligned access that the innermost loop allows on one side."""
    move = work.move
    if not move.loops or move.loops[-1].strides[side] != move.itemsize:
        return move.itemsize
    *outer, inner = move.loops
    strides = [loop.strides[side] for loop in outer]
    return alignment_of(
        work.alignments[side], move.origin[side], inner.extent * move.itemsize, *strides
    )


def direct_kernel(work: Work, target: Target) -> Kernel:
    move, source = work.move, Source(work, target)
    *outer, inner = move.loops or [Loop(1, (0,) * len(move.origin))]
    width = contiguous_width(work, DST)
    per_chunk = width // move.itemsize
    loops = [*outer, inner.scaled(inner.extent // per_chunk, per_chunk)]
    chunks = prod(loop.extent for loop in loops)
    per_group = source.threads * CHUNKS_PER_THREAD

    kind = source.counter_type(chunks + per_group)
    total, origin = source.value(chunks, kind), source.origin()
    odometer = Odometer(source, [loop.extent for loop in loops], kind)
    strides = [source.strides(loop) for loop in loops]
    reader = _Reader(source, inner, per_chunk)
    first = source.let(kind, f"(({kind})a.first + GROUP) * {per_group} + thread")
    pending = []
    for turn in range(CHUNKS_PER_THREAD):
        number = source.let(kind, f"{first} + {turn * source.threads}")
        # A thread past the end reads the last chunk, so that no load waits for a branch.
        inside = source.let(kind, f"{number} < {total} ? {number} : {total} - 1")
        columns = source.named(moved(origin, odometer.indices(inside), strides))
        pending.append((number, columns, reader.read(columns)))
    for number, columns, words in pending:
        with source.block(f"if ({number} < {total})"):
            source.store(source.address(DST, columns), words, width)
    return source.finish(-(-chunks // per_group), f"direct, {width}-byte stores")


class _Reader:
    """Reads the elements of one chunk."""

    def __init__(self, source: Source, inner: Loop, count: int) -> None:
        self._source, self._count = source, count
        work = source.work
        self._size = work.move.itemsize
        self._strides = [source.strides(inner)]
        self._width = gcd(contiguous_width(work, SRC), count * self._size)
        if work.digits:
            kind = source.counter_type(prod(digit.extent for digit in work.digits))
            self._odometer = Odometer(source, [digit.extent for digit in work.digits], kind)
            self._digit_strides = [[source.number(digit.stride)] for digit in work.digits]
            self._count_type, self._width = kind, self._size
        if work.move.fill is not None:
            pattern = np.frombuffer(work.move.fill * (VECTOR // self._size), "<u4")
            self._fill = [source.value(int(word), "u32") for word in pattern]

    def read(self, columns: list[str]) -> Words:
        source, width = self._source, self._width
        if source.work.move.fill is not None:
            return self._fill[: -(-self._count * self._size // 4)]
        parts = []
        for element in range(0, self._count, width // self._size):
            at = moved(columns, [str(element)], self._strides)
            if source.work.digits:
                indices = self._odometer.indices(source.let(self._count_type, at[COUNT]))
                (at[SRC],) = moved([at[SRC]], indices, self._digit_strides)
            parts.append(source.load(source.address(SRC, at), width))
        return joined(parts, width)
