"""The loop in which threads claim the blocks of one run."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from restride._backends.cpu.llvm.builder import Builder, Value, ValueLike
from restride._backends.cpu.sizes import WORD_BYTES
from restride._backends.cpu.specs.indexed import Job


class _Loop(IntEnum):
    EXTENT, STEP, STRIDES = range(3)
    WORDS = 5


class Range(NamedTuple):
    """A block's part of one loop."""

    start: Value
    stop: Value
    extent: Value
    strides: list[Value]


class Block(NamedTuple):
    origin: list[Value]  # Each operand's address where the three ranges would all be at 0.
    run: Range
    inner: Range
    middle: Range


class Frame:
    """Emits a function that the pool can run on any number of threads."""

    def __init__(self, digit_count: int) -> None:
        self.b = b = Builder(2)
        self.job, self.scratch = b.arguments
        # These are loaded once, since the compiler cannot know that no store changes them.
        self._fields = [b.field(self.job, at) for at in range(Job.UNSHUFFLED_ROWS + 1)]
        self.digits = [
            (b.field(self.job, Job.DIGITS + 2 * at), b.field(self.job, Job.DIGITS + 2 * at + 1))
            for at in range(digit_count)
        ]
        self._loops = self.job + (Job.DIGITS + 2 * digit_count) * WORD_BYTES

    def __getitem__(self, field: int) -> Value:
        return self._fields[field]

    @contextmanager
    def blocks(self) -> Iterator[Block]:
        b, count, chunk = self.b, self[Job.BLOCKS], self[Job.CHUNK]
        with b.repeat() as all_claimed:
            first = b.atomic("add", self.job + Job.CLAIMED * WORD_BYTES, chunk)
            b.jump_if(first >= count, all_claimed)
            with b.loop(b.minimum(first + chunk, count), first) as number:
                yield self._block(number)

    def _block(self, number: Value) -> Block:
        b, rest = self.b, self.b.variable(number)

        def range_of(at: ValueLike) -> Range:
            loop = self._loops + at * (_Loop.WORDS * WORD_BYTES)
            extent, step = b.field(loop, _Loop.EXTENT), b.field(loop, _Loop.STEP)
            start = b.variable(0)
            with b.when(step < extent):
                visits = (extent + step - 1) // step
                start.set(rest.get() % visits * step)
                rest.set(rest.get() // visits)
            strides = [b.field(loop, _Loop.STRIDES + operand) for operand in range(3)]
            return Range(start.get(), b.minimum(start.get() + step, extent), extent, strides)

        ranges = [range_of(at) for at in range(3)]
        origin = [b.variable(self[field]) for field in (Job.DST, Job.SRC, Job.INDEX)]
        with b.loop(self[Job.LOOP_COUNT], 3) as at:
            outer = range_of(at)
            for address, stride in zip(origin, outer.strides, strict=True):
                address.set(address.get() + outer.start * stride)
        return Block([address.get() for address in origin], *ranges)


def in_vectors(b: Builder, start: Value, stop: Value, lanes: int) -> Iterator[tuple[Value, int]]:
    """Emits a loop over whole vectors and one over the rest. Yields each one's index and lanes."""
    whole = start if lanes == 1 else stop - ((stop - start) & (lanes - 1))
    if lanes > 1:
        with b.loop(whole, start, lanes) as at:
            yield at, lanes
    with b.loop(stop, whole) as at:
        yield at, 1
