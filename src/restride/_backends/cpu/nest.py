"""The loops around every kernel's body, as data (`pack`) and as the code that reads it (`Nest`).

A kernel has two loops, whatever the rank. The inner one is a sweep. The outer one walks a table
of *rows*, the offsets of all other loops worked out beforehand. A table also tells a kernel what
it will touch a few rows on, in this block or the next, so that it can prefetch it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from restride._backends.powers import floor_power_of_two
from restride._core.moves import SRC, Loop
from restride._jit.builder import WORD_BYTES, Builder, Operand, Value

from .steps import LINE, Step, Sweep

# How far ahead to prefetch. On TTC-57 it gains 25%, and 1 KiB and 16 KiB were both 3% slower.
LEAD_BYTES = 4096
# Within a row of the source: 128 bytes lost 10% on float32 matrices, and 1,024 lost 4%.
_MIN_LEAD_IN_ROW = 256


class _Field(IntEnum):
    ROWS, LEAD, TABLE, TURNS, STEP, LAST, PREFETCH_MASK, SKIP, STRIDES = range(9)


class Arrays(IntEnum):
    """Words around the address of a call's first array, which kernels get as `arrays`."""

    SLOT_SHIFT, CONSTANTS, FIRST = range(-2, 1)


def pack(step: Step) -> list[int]:
    """The words that `Nest` reads. The inner strides, the constants and the table come last."""
    count = len(step.operands)
    *outer, (inner, loop) = list(zip(step.sweeps(), step.loops, strict=True)) or [
        (Sweep(1, 1), Loop(1, (0,) * count))
    ]
    table = [[0] for _ in range(count)]
    for sweep, (_, strides) in outer:
        turns = [*range(0, sweep.last, sweep.step), sweep.last]
        table = [
            [offset + turn * stride for offset in column for turn in turns]
            for column, stride in zip(table, strides, strict=True)
        ]
    rows = len(table[0])
    advance = abs(inner.step * loop.strides[SRC]) or 1
    lead = min(-(-LEAD_BYTES // (step.body_bytes * inner.visits)), rows)
    turns_ahead = max(-(-LEAD_BYTES // step.body_bytes), -(-_MIN_LEAD_IN_ROW // advance))
    skip = min(turns_ahead * inner.step, inner.extent) if lead == 1 else inner.extent
    turns_per_line = floor_power_of_two(max(LINE // advance, 1))
    words = [rows, lead, 0, inner.visits, inner.step, inner.last, turns_per_line - 1, skip]
    words += loop.strides
    words += step.constants
    words[_Field.TABLE] = len(words)
    for column in table:
        words += column
    return words


def resolve(b: Builder, arrays: Value, shift: Value, address: Value) -> Value:
    """The real address of one that is given as a slot and an offset."""
    slot = slot_of(b, shift, address)
    return b.field(arrays, slot) + (address - (slot << shift))


def slot_of(b: Builder, shift: Value, address: Value) -> Value:
    return (address + (b.word(1) << (shift - 1))).apply("ashr", shift)


class Nest:
    """A kernel's frame. `places`, or `rows` and `turns`, enclose its body."""

    def __init__(self, unresolved: tuple[bool, ...]) -> None:
        self.b = b = Builder(4)
        self._words, self._here, self._next, self._arrays = b.arguments
        self._unresolved = unresolved
        self._operands = range(len(unresolved))
        self._shift = b.field(self._arrays, Arrays.SLOT_SHIFT)
        self._fields = {field: b.field(self._words, field) for field in _Field}
        self._strides = [b.field(self._words, _Field.STRIDES + at) for at in self._operands]

    def constant(self, index: Operand) -> Value:
        return self.b.field(self._words, index + (_Field.STRIDES + len(self._operands)))

    def real(self, operand: int, address: Value) -> Value:
        """Looks an address up if the operand's loops run over several arrays."""
        if self._unresolved[operand]:
            return resolve(self.b, self._arrays, self._shift, address)
        return address

    @contextmanager
    def rows(self) -> Iterator[None]:
        """Sets, for each operand, `starts` and `ahead`: the distance to a row that comes later."""
        b, rows = self.b, self._fields[_Field.ROWS]
        table = self._words + self._fields[_Field.TABLE] * WORD_BYTES
        columns = [table + rows * (operand * WORD_BYTES) for operand in self._operands]

        def starts(block: Value, row: Value) -> list[Value]:
            return [b.field(block, at) + b.field(columns[at], row) for at in self._operands]

        with b.loop(rows) as row:
            self.starts = starts(self._here, row)
            later = row + self._fields[_Field.LEAD]
            wraps = later >= rows
            coming = starts(
                b.select(wraps, self._next, self._here), b.select(wraps, later - rows, later)
            )
            self.ahead = [there - here for there, here in zip(coming, self.starts, strict=True)]
            yield

    @contextmanager
    def turns(self) -> Iterator[list[Value]]:
        """Gives each operand's distance from its start at each visit of the inner sweep."""
        b, position = self.b, self.b.variable(0)
        with b.loop(self._fields[_Field.TURNS]) as self._turn:
            self._position = here = position.get()
            position.set(b.minimum(here + self._fields[_Field.STEP], self._fields[_Field.LAST]))
            yield self._distances(here)

    def enters_line(self) -> Value:
        """Whether this turn is one of those that lie a cache line of the source apart."""
        return (self._turn & self._fields[_Field.PREFETCH_MASK]).equals(0)

    def lead(self) -> Value:
        """The distance in the source from this turn to a later one, in this row or a later one."""
        skip, extent = (
            self._fields[_Field.SKIP],
            self._fields[_Field.LAST] + self._fields[_Field.STEP],
        )
        stride = self._strides[SRC]
        within = self._position + skip < extent
        return self.b.select(within, skip * stride, self.ahead[SRC] + (skip - extent) * stride)

    def last_distances(self) -> list[Value]:
        return self._distances(self._fields[_Field.LAST])

    def _distances(self, position: Value) -> list[Value]:
        return [position * stride for stride in self._strides]

    @contextmanager
    def places(self) -> Iterator[list[Value]]:
        """Both loops at once. Gives each operand's address."""
        with self.rows(), self.turns() as distances:
            yield [start + d for start, d in zip(self.starts, distances, strict=True)]
