"""The operands and the constants of the microkernels that read indices."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from restride._backends.cpu.kernels.frame import LoopFrame
from restride._backends.cpu.llvm.builder import Builder, Value
from restride._backends.cpu.specs.lookup import Words
from restride._backends.cpu.specs.words import ArrayWords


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


class Frame(LoopFrame):
    table: Value  # Inside `blocks`.

    def __init__(self, unresolved: tuple[bool, ...], digit_count: int) -> None:
        super().__init__(unresolved)
        # Constants are loaded once, since the compiler cannot know that no store changes them.
        self._constants = map(self.constant, count())
        self.words = Words(*self.take(len(Words._fields)))
        self.digits = [self.take(2) for _ in range(digit_count)]

    def take(self, number: int) -> list[Value]:
        """Loads the next constants."""
        return [next(self._constants) for _ in range(number)]

    def fail(self) -> None:
        self.b.set_field(self.arrays, ArrayWords.FAILED, 1)

    @contextmanager
    def blocks(self) -> Iterator[Block]:
        with self.places() as places:
            origin, self.table, ranges = places[:3], places[3], []
            for start in places[4:]:
                extent, step, *strides = self.take(5)
                origin = [at - start * stride for at, stride in zip(origin, strides, strict=True)]
                ranges.append(Range(start, self.b.minimum(start + step, extent), extent, strides))
            yield Block(origin, *ranges)


def in_vectors(b: Builder, start: Value, stop: Value, lanes: int) -> Iterator[tuple[Value, int]]:
    """Emits a loop over whole vectors and one over the rest. Yields each one's index and lanes."""
    whole = start if lanes == 1 else stop - ((stop - start) & (lanes - 1))
    if lanes > 1:
        with b.loop(whole, start, lanes) as at:
            yield at, lanes
    with b.loop(stop, whole) as at:
        yield at, 1
