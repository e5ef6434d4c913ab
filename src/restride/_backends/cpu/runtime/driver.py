"""Packs a schedule into 64-bit words, and emits the *driver*, which runs any packed schedule.

Blocks are numbered through all the nests, and each thread claims chunks of those numbers. For each
block, the driver finds its nest and turns its number into a position on each of the nest's loops.
It then calls each pass's microkernel with the operands' addresses in this block and in the next
one, which the microkernel may prefetch.

The words are a series of records, whose fields the enums below name. A nest's record contains its
loops and then its passes. A pass's record contains its cursors and then the words of `frame.pack`.
Both begin with their own length, so the driver can skip to the next.
"""

from array import array
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from itertools import chain
from typing import NamedTuple

from restride._backends.cpu.code.functions import Routine, function_for
from restride._backends.cpu.code.loader import Callee, Function
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.kernels import frame
from restride._backends.cpu.kernels.passes import SCRATCH, BlockedNest, Microkernel
from restride._backends.cpu.llvm.builder import WORD_BYTES, Builder, Value
from restride._backends.cpu.llvm.float_mode import default_float_mode
from restride._ir.operands import Arrays, InlineCall
from restride._ir.view import split_address
from restride._support.errors import mismatch
from restride._support.replay import opaque

from . import pool

_MAX_LOOPS = 64  # Each loop at least doubles the number of blocks, which fits in 63 bits.
_MAX_CURSORS = 8
_LIMIT = 1 << 63


class _Job(IntEnum):
    """The words of one run. From `ARRAYS` on, they are the addresses of the call's arrays.

    Microkernels read the two words before those through `frame.ArrayWords`. The blocks are divided
    into `SHARES` ranges, whose counters lie just before the first word. A thread starts with its
    own share, and then helps with the others.
    """

    SHARES, CHUNK, BLOCKS, NESTS, BUFFER_SHIFT, CONSTANTS, ARRAYS = range(7)


class _Nest(IntEnum):
    WORDS, BLOCKS, LOOP_COUNT, PASS_COUNT, LOOPS = range(5)


class _TiledLoop(IntEnum):
    VISITS, STEP, LAST, WORDS = range(4)


class _Pass(IntEnum):
    WORDS, MICROKERNEL, ONCE, CURSOR_COUNT, CURSORS = range(5)


class _Cursor(IntEnum):
    UNRESOLVED, ORIGIN, STRIDES = range(3)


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
        self, packed: PackedSchedule, shift: int, threads: int, shares: int, chunk: int
    ) -> None:
        self._packed, self._threads, self._driver = packed, threads, _driver()
        nests, constants = packed.words.buffer_info()[0], packed.constants.buffer_info()[0]
        fields = shares, chunk, packed.blocks, nests, shift, constants  # As in `_Job`.
        self._words = array("q", (0,) * shares + fields)
        self._start = shares * WORD_BYTES

    def inline_call(self) -> InlineCall:
        return InlineCall(self._driver.function.address, self._words.tobytes(), self._start)

    def run(self, operands: Sequence[Arrays]) -> None:
        words = self._words[:]
        for arrays in operands:
            words.extend(arrays.addresses)
        pool.run(self._driver, words.buffer_info()[0] + self._start, self._threads)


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
        head[_Nest.WORDS] = len(head)
        pieces.append(head)
        for pass_ in nest.passes:
            words = [0, address_of(pass_.microkernel), pass_.once, len(pass_.cursors)]
            for unresolved, cursor in zip(pass_.microkernel.unresolved, pass_.cursors, strict=True):
                words += (unresolved, *narrowed((cursor.origin, *reversed(cursor.strides))))
            packed = frame.pack(pass_, narrowed)
            words += packed.words
            words[_Pass.WORDS] = len(words) + packed.table_length
            head[_Nest.WORDS] += words[_Pass.WORDS]
            pieces += (words, packed.table)
    return _as_words(pieces)


@opaque
def _as_words(pieces: list[list[int]]) -> "array[int]":
    words = array("q")
    for piece in pieces:
        words.fromlist(piece)
    return words


def join(parts: Sequence[PackedSchedule]) -> PackedSchedule:
    """Returns the schedule that runs all of these. They must have no constants."""
    blocks, word_lists, constants, functions = zip(*parts, strict=True)
    words = array("q", b"".join(word_lists))
    return PackedSchedule(sum(blocks), words, constants[0], tuple(chain(*functions)))


def _narrow(address: int, shift: int) -> int:
    buffer, offset = split_address(address)
    return (buffer << shift) + offset


def require_addressable(offset: int, shift: int) -> None:
    if abs(offset) >= 1 << shift - 1:
        raise mismatch("an array's span", f"{abs(offset)} bytes", f"under 2**{shift - 1}")


def _after(record: Value, words: Value | int) -> Value:
    return record + words * WORD_BYTES


def emit(cpu: Processor) -> str:
    b = Builder(2)
    with default_float_mode(b, cpu):
        _emit_claims(b, *b.arguments)
    if cpu.is_x86:  # On x86, streaming stores need a fence before other threads rely on them.
        b.intrinsic("void", "llvm.x86.sse.sfence")
    return b.finish()


def _emit_claims(b: Builder, job: Value, scratch: Value) -> None:
    chunk, blocks = b.field(job, _Job.CHUNK), b.field(job, _Job.BLOCKS)
    shares = b.field(job, _Job.SHARES)
    counters = _after(job, -shares)
    # A job of one chunk has one thread, and is so short that a division or an atomic would show.
    is_shared = chunk < blocks
    with b.loop(b.select(is_shared, shares, 1)) as turn:
        own_share, own_start, own_stop = b.variable(0), b.variable(0), b.variable(blocks)
        with b.when(is_shared):
            own_share.set((pool.thread_index(b, scratch) + turn) % shares)
            own_start.set(blocks * own_share.get() // shares)
            own_stop.set(blocks * (own_share.get() + 1) // shares)
        counter, start, stop = _after(counters, own_share.get()), own_start.get(), own_stop.get()
        nest, nest_start = b.variable(b.field(job, _Job.NESTS)), b.variable(0)
        with b.repeat() as all_claimed:
            claimed = b.variable(0)
            with b.when(is_shared):
                claimed.set(b.atomic("add", counter, chunk))
            first = start + claimed.get()
            b.jump_if(first >= stop, all_claimed)
            with b.loop(b.minimum(first + chunk, stop), first) as block:
                with b.repeat() as found:
                    nest_end = nest_start.get() + b.field(nest.get(), _Nest.BLOCKS)
                    b.jump_if(block < nest_end, found)
                    nest.set(_after(nest.get(), b.field(nest.get(), _Nest.WORDS)))
                    nest_start.set(nest_end)
                number = block - nest_start.get()
                is_first = number.equals(0) | block.equals(first)
                _emit_block(b, job, scratch, nest.get(), number, is_first)
            b.jump_if(is_shared.equals(0), all_claimed)


def _emit_block(
    b: Builder, job: Value, scratch: Value, nest: Value, block: Value, is_first: Value
) -> None:
    """Emits one block's passes. `positions` and `addresses` hold this block's, then the next's."""
    positions, addresses = b.buffer(2 * _MAX_LOOPS), b.buffer(2 * _MAX_CURSORS)
    loop_count, tiled_loops = b.field(nest, _Nest.LOOP_COUNT), _after(nest, _Nest.LOOPS)
    with b.loop(2) as half:
        rest = b.variable(block + half)
        with b.loop(loop_count) as at:
            tiled = _after(tiled_loops, at * _TiledLoop.WORDS)
            visits, step, last = (b.field(tiled, field) for field in range(_TiledLoop.WORDS))
            b.set_field(
                positions, half * _MAX_LOOPS + at, b.minimum(rest.get() % visits * step, last)
            )
            rest.set(rest.get() // visits)

    arrays, shift = _after(job, _Job.ARRAYS), b.field(job, _Job.BUFFER_SHIFT)
    next_pass = b.variable(_after(tiled_loops, loop_count * _TiledLoop.WORDS))
    with b.loop(b.field(nest, _Nest.PASS_COUNT)):
        pass_ = next_pass.get()
        cursor_count, cursor_words = (
            b.field(pass_, _Pass.CURSOR_COUNT),
            loop_count + _Cursor.STRIDES,
        )
        cursors = _after(pass_, _Pass.CURSORS)
        with b.loop(cursor_count * 2) as index:
            half, number = index & 1, index >> 1
            cursor = _after(cursors, number * cursor_words)
            address = b.variable(b.field(cursor, _Cursor.ORIGIN))
            with b.loop(loop_count) as at:
                position = b.field(positions, half * _MAX_LOOPS + at)
                address.set(address.get() + position * b.field(cursor, at + _Cursor.STRIDES))
            with b.when(b.field(cursor, _Cursor.UNRESOLVED).equals(0)):
                buffer = frame.buffer_of(b, shift, address.get())
                in_scratch = buffer.equals(split_address(SCRATCH)[0])
                base = b.select(in_scratch, scratch, b.field(arrays, buffer))
                address.set(base + (address.get() - (buffer << shift)))
            b.set_field(addresses, half * _MAX_CURSORS + number, address.get())
        frame_words = _after(cursors, cursor_count * cursor_words)
        with b.when(is_first | b.field(pass_, _Pass.ONCE).equals(0)):
            coming = _after(addresses, _MAX_CURSORS)
            b.call(b.field(pass_, _Pass.MICROKERNEL), frame_words, addresses, coming, arrays)
        next_pass.set(_after(pass_, b.field(pass_, _Pass.WORDS)))


@cache
def _driver() -> Callee:
    return Callee(function_for(Routine(__name__)), 2)
