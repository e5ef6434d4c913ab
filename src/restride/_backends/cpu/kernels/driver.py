"""Emits the *driver*, which runs any packed schedule.

Blocks are numbered through all the nests, and each thread claims chunks of those numbers. For each
block, the driver finds its nest and turns its number into a position on each of the nest's loops.
It then calls each pass's microkernel with the operands' addresses in this block and in the next
one, which the microkernel may prefetch.
"""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value
from restride._backends.cpu.llvm.float_mode import default_float_mode
from restride._backends.cpu.sizes import WORD_BYTES
from restride._backends.cpu.specs.words import (
    PICKED,
    SCRATCH,
    CursorWords,
    JobWords,
    LoopWords,
    NestWords,
    PassWords,
    Slots,
)
from restride._ir.operands import REFUSED
from restride._ir.view import split_address

from . import frame, pool

_MAX_LOOPS = 64  # Each loop at least doubles the number of blocks, which fits in 63 bits.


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
    chunk, blocks = b.field(job, JobWords.CHUNK), b.field(job, JobWords.BLOCKS)
    shares = b.field(job, JobWords.SHARES)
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
        nest, nest_start = b.variable(b.field(job, JobWords.NESTS)), b.variable(0)
        with b.repeat() as all_claimed:
            claimed = b.variable(0)
            with b.when(is_shared):
                claimed.set(b.atomic("add", counter, chunk))
            first = start + claimed.get()
            b.jump_if(first >= stop, all_claimed)
            with b.loop(b.minimum(first + chunk, stop), first) as block:
                with b.repeat() as found:
                    nest_end = nest_start.get() + b.field(nest.get(), NestWords.BLOCKS)
                    b.jump_if(block < nest_end, found)
                    with b.when(b.field(job, JobWords.FAILED).differs(0)):
                        # Only an inline call has a nest after one that can fail.
                        b.set_field(job, JobWords.ARRAYS, REFUSED)
                        b.jump(all_claimed)
                    nest.set(_after(nest.get(), b.field(nest.get(), NestWords.WORDS)))
                    nest_start.set(nest_end)
                number = block - nest_start.get()
                is_first = number.equals(0) | block.equals(first)
                _emit_block(b, job, scratch, nest.get(), number, is_first)
            b.jump_if(is_shared.equals(0), all_claimed)


def _emit_block(
    b: Builder, job: Value, scratch: Value, nest: Value, block: Value, is_first: Value
) -> None:
    """Emits one block's passes. `positions` and `addresses` hold this block's, then the next's."""
    positions, addresses = b.buffer(2 * _MAX_LOOPS), b.buffer(2 * Slots.COUNT)
    b.set_field(addresses, Slots.SCRATCH, scratch)
    loop_count, tiled_loops = b.field(nest, NestWords.LOOP_COUNT), _after(nest, NestWords.LOOPS)
    with b.loop(2) as half:
        rest = b.variable(block + half)
        with b.loop(loop_count) as at:
            tiled = _after(tiled_loops, at * LoopWords.WORDS)
            visits, step, last = (b.field(tiled, field) for field in range(LoopWords.WORDS))
            b.set_field(
                positions, half * _MAX_LOOPS + at, b.minimum(rest.get() % visits * step, last)
            )
            rest.set(rest.get() // visits)

    arrays, shift = _after(job, JobWords.ARRAYS), b.field(job, JobWords.BUFFER_SHIFT)
    next_pass = b.variable(_after(tiled_loops, loop_count * LoopWords.WORDS))
    with b.loop(b.field(nest, NestWords.PASS_COUNT)):
        pass_ = next_pass.get()
        cursor_count, cursor_words = (
            b.field(pass_, PassWords.CURSOR_COUNT),
            loop_count + CursorWords.STRIDES,
        )
        cursors = _after(pass_, PassWords.CURSORS)
        with b.loop(cursor_count * 2) as index:
            half, number = index & 1, index >> 1
            cursor = _after(cursors, number * cursor_words)
            address = b.variable(b.field(cursor, CursorWords.ORIGIN))
            with b.loop(loop_count) as at:
                position = b.field(positions, half * _MAX_LOOPS + at)
                address.set(address.get() + position * b.field(cursor, at + CursorWords.STRIDES))
            with b.when(b.field(cursor, CursorWords.UNRESOLVED).equals(0)):
                buffer = frame.buffer_of(b, shift, address.get())
                in_scratch = buffer.equals(split_address(SCRATCH)[0])
                base = b.select(in_scratch, scratch, b.field(arrays, buffer))
                picked = b.field(addresses, half * Slots.COUNT + Slots.PICKED)
                base = b.select(buffer.equals(split_address(PICKED)[0]), picked, base)
                address.set(base + (address.get() - (buffer << shift)))
            b.set_field(addresses, half * Slots.COUNT + number, address.get())
        frame_words = _after(cursors, cursor_count * cursor_words)
        with b.when(is_first | b.field(pass_, PassWords.ONCE).equals(0)):
            coming = _after(addresses, Slots.COUNT)
            b.call(b.field(pass_, PassWords.MICROKERNEL), frame_words, addresses, coming, arrays)
        next_pass.set(_after(pass_, b.field(pass_, PassWords.WORDS)))
