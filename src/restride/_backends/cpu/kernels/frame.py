"""The loops around every microkernel's body.

A microkernel has exactly two loops, whatever the rank of the move. The inner one is a `TiledLoop`,
and each of its iterations is a *turn*. The outer one walks the *rows* of a table, which lists each
operand's offset for every combination of the remaining loops. The table also tells a microkernel
what it will touch a few rows later, in this block or the next, so that it can prefetch that.

`pack` writes a pass's loops as 64-bit words, and `LoopFrame` emits the code that reads them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

from restride._backends.cpu import tuning
from restride._backends.cpu.llvm.builder import WORD_BYTES, Builder, Value, ValueLike
from restride._backends.cpu.sizes import LINE
from restride._ir.move import SRC, Loop
from restride._support.integers import ceil_div, floor_power_of_two
from restride._support.replay import larger, opaque, smaller

from .passes import Pass, TiledLoop


class _Header(NamedTuple):
    """The first words of a packed pass. They are integers in `pack` and IR values in `LoopFrame`.

    After them come the inner loop's strides, the microkernel's constants, and the table.
    """

    rows: Any
    rows_ahead: Any  # How many rows ahead to prefetch.
    table: Any  # The index of the table's first word.
    turns: Any  # `turns`, `step` and `last` describe the inner loop.
    step: Any
    last: Any
    prefetch_mask: Any  # Turns whose number has none of these bits set reach a new source line.
    skip: Any  # How far along the inner loop to prefetch. Past its end, that is in the coming row.


class ArrayWords(IntEnum):
    """Word indices relative to `arrays`, a microkernel's pointer to the call's array addresses."""

    BUFFER_SHIFT, CONSTANTS, FIRST = range(-2, 1)


def listed_one_by_one(loops: list[Loop], operand_count: int) -> list[Loop]:
    """Adds an inner loop of one turn, so that the table lists all the loops, if they fit in it."""
    if prod([loop.extent for loop in loops]) > tuning.MAX_LISTED_ROWS:
        return loops
    return [*loops, Loop(1, (0,) * operand_count)]


class PackedPass(NamedTuple):
    """The words that describe a pass's loops and constants to `LoopFrame`. The table follows."""

    words: list[int]
    table: list[int]
    table_length: int


def pack(pass_: Pass, narrowed: Callable[[Sequence[int]], list[int]]) -> PackedPass:
    """`narrowed` makes words of addresses and strides, which may hold buffer numbers."""
    count = len(pass_.cursors)
    *outer, (inner, loop) = list(zip(pass_.tiled_loops(), pass_.loops, strict=True)) or [
        (TiledLoop(1, 1), Loop(1, (0,) * count))
    ]
    listed = [(tiled.step, tiled.last, narrowed(strides)) for tiled, (_, strides) in outer]
    rows = prod([tiled.visits for tiled, _ in outer])
    advance = smaller(larger(inner.step * abs(loop.strides[SRC]), 1), tuning.MIN_PREFETCH_IN_ROW)
    ahead = tuning.CACHED_PREFETCH_BYTES if pass_.is_cached else tuning.PREFETCH_BYTES
    rows_ahead = smaller(ceil_div(ahead, pass_.body_bytes * inner.visits), rows)
    turns_ahead = larger(
        ceil_div(ahead, pass_.body_bytes),
        ceil_div(tuning.MIN_PREFETCH_IN_ROW, advance),
    )
    header = _Header(
        rows=rows,
        rows_ahead=rows_ahead,
        table=len(_Header._fields) + count + len(pass_.constants),
        turns=inner.visits,
        step=inner.step,
        last=inner.last,
        prefetch_mask=floor_power_of_two(larger(LINE // advance, 1)) - 1,
        # Looking more than one row ahead, it prefetches the same place in that row.
        skip=smaller(turns_ahead * inner.step + (rows_ahead - 1) * inner.extent, inner.extent),
    )
    words = [*header, *narrowed((*loop.strides, *pass_.constants))]
    return PackedPass(words, _offsets(listed) if listed else [0] * count, rows * count)


@opaque
def _offsets(loops: list[tuple[int, int, list[int]]]) -> list[int]:
    """Returns the table for loops given as step, last position and strides: operand by operand."""
    step, last, strides = loops[0]
    turns = [*range(0, last, step), last]
    table = [turn * stride for stride in strides for turn in turns]
    for step, last, strides in loops[1:]:
        turns, rows = [*range(0, last, step), last], len(table) // len(strides)
        table = [
            offset + turn * strides[at // rows] for at, offset in enumerate(table) for turn in turns
        ]
    return table


def resolve(b: Builder, arrays: Value, shift: Value, address: Value) -> Value:
    """Emits the real address for one that holds a buffer number above bit `shift` and an offset."""
    buffer = buffer_of(b, shift, address)
    return b.field(arrays, buffer) + (address - (buffer << shift))


def buffer_of(b: Builder, shift: Value, address: Value) -> Value:
    """Emits the buffer number of an address. It rounds to nearest, since offsets are signed."""
    return (address + (b.word(1) << (shift - 1))).apply("ashr", shift)


class LoopFrame:
    """Emits a microkernel's two loops. The body goes inside `places`, or `rows` and `turns`.

    A microkernel takes four pointers: to the words from `pack`, to its operands' addresses in this
    block, to those in the next block, and to the addresses of the call's arrays.
    """

    starts: list[Value]  # Inside `rows`: each operand's address at the start of the row.
    ahead: list[Value]  # Inside `rows`: each operand's distance to the row to prefetch.
    turn: Value  # Inside `turns`: its number in the row.
    _position: Value

    def __init__(self, unresolved: tuple[bool, ...]) -> None:
        self.b = b = Builder(4)
        self._words, self._here, self._next, self._arrays = b.arguments
        self._unresolved = unresolved
        self._operands = range(len(unresolved))
        self._shift = b.field(self._arrays, ArrayWords.BUFFER_SHIFT)
        self._header = _Header(*(b.field(self._words, at) for at in range(len(_Header._fields))))
        self._strides = [b.field(self._words, len(_Header._fields) + at) for at in self._operands]

    def constant(self, index: ValueLike) -> Value:
        return self.b.field(self._words, index + (len(_Header._fields) + len(self._operands)))

    def real(self, operand: int, address: Value) -> Value:
        """Returns the real address, looking up its buffer if the operand spans several arrays."""
        if self._unresolved[operand]:
            return resolve(self.b, self._arrays, self._shift, address)
        return address

    @contextmanager
    def rows(self) -> Iterator[None]:
        """Emits the outer loop, and sets `starts` and `ahead` for its body."""
        b, rows = self.b, self._header.rows
        table = self._words + self._header.table * WORD_BYTES
        tables = [table + rows * (operand * WORD_BYTES) for operand in self._operands]

        def starts(block: Value, row: Value) -> list[Value]:
            return [b.field(block, at) + b.field(tables[at], row) for at in self._operands]

        with b.loop(rows) as row:
            self.starts = starts(self._here, row)
            later = row + self._header.rows_ahead
            wraps = later >= rows
            coming = starts(
                b.select(wraps, self._next, self._here), b.select(wraps, later - rows, later)
            )
            self.ahead = [there - here for there, here in zip(coming, self.starts, strict=True)]
            yield

    @contextmanager
    def turns(self) -> Iterator[list[Value]]:
        """Emits the inner loop, and yields each operand's distance from the start of the row."""
        b, position = self.b, self.b.variable(0)
        with b.loop(self._header.turns) as self.turn:
            self._position = here = position.get()
            position.set(b.minimum(here + self._header.step, self._header.last))
            yield self._distances(here)

    def extent(self) -> Value:
        """Emits the number of indices of the inner loop."""
        return self.b.word(self._header.last + self._header.step)

    def enters_line(self) -> Value:
        """Whether this turn should prefetch, which is true about once per line of the source."""
        return self.turn.apply("and", self._header.prefetch_mask).equals(0)

    def prefetch_distance(self, side: int) -> Value:
        """Emits the distance on one side from this turn to the one that it prefetches."""
        skip, extent = self._header.skip, self.extent()
        stride = self._strides[side]
        within = self._position + skip < extent
        return self.b.select(within, skip * stride, self.ahead[side] + (skip - extent) * stride)

    def claim(self, address: Value, is_far: bool) -> None:
        self.b.prefetch(address, write=not is_far, level=1 + is_far)

    def last_distances(self) -> list[Value]:
        return self._distances(self._header.last)

    def _distances(self, position: Value) -> list[Value]:
        return [position * stride for stride in self._strides]

    @contextmanager
    def places(self) -> Iterator[list[Value]]:
        """Emits both loops, and yields each operand's address."""
        with self.rows(), self.turns() as distances:
            yield [start + d for start, d in zip(self.starts, distances, strict=True)]
