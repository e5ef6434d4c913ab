"""Packs a schedule into the words of `specs/words.py`, and has the driver run them."""

from array import array
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from math import prod

from restride._backends.cpu import tuning
from restride._backends.cpu.code.functions import function_for
from restride._backends.cpu.code.loader import Callee, Function
from restride._backends.cpu.schedule.passes import BlockedNest, Microkernel, Pass, TiledLoop
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._backends.cpu.specs import emitter
from restride._backends.cpu.specs.words import (
    MAX_CURSORS,
    FrameHeader,
    JobWords,
    NestWords,
    PassWords,
)
from restride._ir.move import SRC, Loop
from restride._ir.operands import Arrays, InlineCall
from restride._ir.view import split_address
from restride._support.errors import mismatch
from restride._support.integers import ceil_div, floor_power_of_two
from restride._support.named_tuple import NamedTuple
from restride._support.replay import larger, opaque, smaller

from . import pool

_LIMIT = 1 << 63


class PackedSchedule(NamedTuple):
    """A schedule in the form that the driver reads. It keeps alive all that its words point to."""

    blocks: int
    words: "array[int]"
    constants: "array[int]"
    functions: Sequence[Function]


class Job:
    """The words of one run: a packed schedule, and how threads share its blocks.

    `run` copies the words before it adds the addresses, so several threads can use one job at once.
    """

    def __init__(
        self, packed: PackedSchedule, shift: int, threads: int, shares: int, chunk: int = 0
    ) -> None:
        chunks = threads * tuning.CHUNKS_PER_THREAD if threads > 1 else 1
        chunk = chunk or packed.blocks // chunks or 1
        self._packed, self._threads, self._driver = packed, threads, _driver()
        nests, constants = packed.words.buffer_info()[0], packed.constants.buffer_info()[0]
        fields = shares, chunk, packed.blocks, nests, 0, shift, constants  # As in `JobWords`.
        self._words = array("q", (0,) * shares + fields)
        self._start, self._failed = shares * WORD_BYTES, shares + JobWords.FAILED

    def inline_call(self) -> InlineCall:
        return InlineCall(self._driver.function.address, self._words.tobytes(), self._start)

    def run(self, operands: Sequence[Arrays]) -> int:
        """Returns 0 unless an index was out of range."""
        words = self._words[:]
        for arrays in operands:
            words.extend(arrays.addresses)
        pool.run(self._driver, words.buffer_info()[0] + self._start, self._threads)
        return words[self._failed]


def buffer_shift(array_count: int) -> int:
    """Returns how many bits of a packed address hold the offset. The buffer number is above."""
    return 61 - array_count.bit_length()


def pack(
    nests: Sequence[BlockedNest], shift: int, address_of: Callable[[Microkernel], int]
) -> "array[int]":
    def narrowed(words: Sequence[int]) -> list[int]:
        """Moves any buffer number down from `BUFFER` to bit `shift`."""
        return [word if -_LIMIT < word < _LIMIT else _narrow(word, shift) for word in words]

    pieces = []
    for nest in nests:
        head = [0, nest.blocks, len(nest.tiled_loops), len(nest.passes)]
        for tiled in reversed(nest.tiled_loops):
            head += (tiled.visits, tiled.step, tiled.last)
        head[NestWords.WORDS] = len(head)
        pieces.append(head)
        for pass_ in nest.passes:
            if len(pass_.cursors) > MAX_CURSORS:
                raise mismatch(
                    "a move's count of arrays", len(pass_.cursors), f"at most {MAX_CURSORS}"
                )
            words = [0, address_of(pass_.microkernel), pass_.once, len(pass_.cursors)]
            for unresolved, cursor in zip(pass_.microkernel.unresolved, pass_.cursors, strict=True):
                words += (unresolved, *narrowed((cursor.origin, *reversed(cursor.strides))))
            frame, table, table_length = _pack_frame(pass_, narrowed)
            words += frame
            words[PassWords.WORDS] = len(words) + table_length
            head[NestWords.WORDS] += words[PassWords.WORDS]
            pieces += (words, table)
    return _as_words(pieces)


def _pack_frame(
    pass_: Pass, narrowed: Callable[[Sequence[int]], list[int]]
) -> tuple[list[int], list[int], int]:
    """Returns the words for a microkernel's loops and constants, their table, and its length.

    `narrowed` makes words of addresses and strides, which may hold buffer numbers.
    """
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
    header = FrameHeader(
        rows=rows,
        rows_ahead=rows_ahead,
        table=len(FrameHeader._fields) + count + len(pass_.constants),
        turns=inner.visits,
        step=inner.step,
        last=inner.last,
        prefetch_mask=floor_power_of_two(larger(LINE // advance, 1)) - 1,
        # Looking more than one row ahead, it prefetches the same place in that row.
        skip=smaller(turns_ahead * inner.step + (rows_ahead - 1) * inner.extent, inner.extent),
    )
    # Constants hold buffer numbers only if the destination or the source spans arrays.
    constants = (
        narrowed(pass_.constants) if any(pass_.microkernel.unresolved[:2]) else pass_.constants
    )
    words = [*header, *narrowed(loop.strides), *constants]
    return words, _offsets(listed) if listed else [0] * count, rows * count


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


@opaque
def _as_words(pieces: list[list[int]]) -> "array[int]":
    words = array("q")
    for piece in pieces:
        words.fromlist(piece)
    return words


def join(parts: Sequence[PackedSchedule]) -> PackedSchedule:
    """Returns the schedule that runs all of these. They must have the same constants."""
    blocks, word_lists, constants, functions = zip(*parts, strict=True)
    words = array("q", b"".join(word_lists))
    return PackedSchedule(sum(blocks), words, constants[0], tuple(chain(*functions)))


def _narrow(address: int, shift: int) -> int:
    buffer, offset = split_address(address)
    return (buffer << shift) + offset


def require_addressable(offset: int, shift: int) -> None:
    if abs(offset) >= 1 << shift - 1:
        raise mismatch("an array's span", f"{abs(offset)} bytes", f"under 2**{shift - 1}")


@cache
def _driver() -> Callee:
    return Callee(function_for(emitter("driver")), 2)
