"""The loops around every microkernel's body.

A microkernel has exactly two loops, whatever the rank of the move. The inner one is a `TiledLoop`,
and each of its iterations is a *turn*. The outer one walks the *rows* of a table, which lists each
operand's offset for every combination of the remaining loops. The table also tells a microkernel
what it will touch a few rows later, in this block or the next, so that it can prefetch that.

`runtime/driver.py` writes a pass's loops as 64-bit words, and `LoopFrame` emits their reader.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from restride._backends.cpu.llvm.builder import Builder, Value, ValueLike
from restride._backends.cpu.sizes import WORD_BYTES
from restride._backends.cpu.specs.words import ArrayWords, FrameHeader, Slots


def resolve(b: Builder, arrays: Value, shift: Value, address: Value) -> Value:
    """Emits the real address for one that holds a buffer number above bit `shift` and an offset."""
    buffer = buffer_of(b, shift, address)
    return b.field(arrays, buffer) + (address - (buffer << shift))


def buffer_of(b: Builder, shift: Value, address: Value) -> Value:
    """Emits the buffer number of an address. It rounds to nearest, since offsets are signed."""
    return (address + (b.word(1) << (shift - 1))).apply("ashr", shift)


class LoopFrame:
    """Emits a microkernel's two loops. The body goes inside `places`, or `rows` and `turns`.

    A microkernel takes four pointers: to its `FrameHeader`, to its operands' addresses in this
    block, to those in the next block, and to the addresses of the call's arrays.
    """

    starts: list[Value]  # Inside `rows`: each operand's address at the start of the row.
    ahead: list[Value]  # Inside `rows`: each operand's distance to the row to prefetch.
    turn: Value  # Inside `turns`: its number in the row.
    _position: Value

    def __init__(self, unresolved: tuple[bool, ...]) -> None:
        self.b = b = Builder(4)
        self._words, self.here, self.next, self.arrays = b.arguments
        self._unresolved = unresolved
        self._operands = range(len(unresolved))
        self._shift = b.field(self.arrays, ArrayWords.BUFFER_SHIFT)
        self._header = FrameHeader(
            *(b.field(self._words, at) for at in range(len(FrameHeader._fields)))
        )
        self._strides = [
            b.field(self._words, len(FrameHeader._fields) + at) for at in self._operands
        ]

    def scratch(self) -> Value:
        return self.b.field(self.here, Slots.SCRATCH)

    def constant(self, index: ValueLike) -> Value:
        return self.b.field(self._words, index + (len(FrameHeader._fields) + len(self._operands)))

    def address_of_constant(self, index: int) -> Value:
        return self._words + (index + len(FrameHeader._fields) + len(self._operands)) * WORD_BYTES

    def real(self, operand: int, address: Value) -> Value:
        """Returns the real address, looking up its buffer if the operand spans several arrays."""
        if self._unresolved[operand]:
            return resolve(self.b, self.arrays, self._shift, address)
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
            self.starts = starts(self.here, row)
            later = row + self._header.rows_ahead
            wraps = later >= rows
            coming = starts(
                b.select(wraps, self.next, self.here), b.select(wraps, later - rows, later)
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
