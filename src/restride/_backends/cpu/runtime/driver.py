"""A schedule as words in memory (`pack`), and the one native function that runs any of them.

Each thread claims chunks of block numbers. For a block it finds the task, turns the number into a
position on each sweep, and calls each step's kernel with its operands' addresses in this block
and the next. Records follow each other, and each gives its own length in words.
"""

from array import array
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from restride._backends.cpu.kernels import nest
from restride._backends.cpu.kernels.steps import SCRATCH, Kernel, Task
from restride._backends.cpu.llvm.builder import WORD_BYTES, Builder, Value
from restride._backends.cpu.llvm.compiler import Callee, Function, function_for
from restride._backends.cpu.llvm.processor import Processor
from restride._ir.operands import Arrays
from restride._ir.view import split_address
from restride._support.errors import mismatch

from . import pool

_MAX_SWEEPS = 64  # Each has two blocks or more, and a size has 63 bits.
_MAX_OPERANDS = 8


class _Job(IntEnum):
    """One run. The arrays' addresses follow, and `nest.ArrayWords` counts back from them.

    The blocks are cut into `SHARES`, each with a counter before the job's first word. A thread
    starts with its own share, and then helps with the others.
    """

    SHARES, CHUNK, BLOCKS, TASKS, SLOT_SHIFT, CONSTANTS, ARRAYS = range(7)


class _Task(IntEnum):
    WORDS, BLOCKS, SWEEP_COUNT, STEP_COUNT, SWEEPS = range(5)


class _Sweep(IntEnum):
    VISITS, STEP, LAST, WORDS = range(4)


class _Step(IntEnum):
    WORDS, KERNEL, ONCE, OPERAND_COUNT, OPERANDS = range(5)


class _Operand(IntEnum):
    UNRESOLVED, ORIGIN, STRIDES = range(3)


class Code(NamedTuple):
    """A packed schedule, and all that its words point to."""

    tasks: Sequence[Task]
    blocks: int
    words: "array[int]"
    constants: "array[int]"
    functions: dict[Kernel, Function]


class Job:
    """Runs code on a number of threads. Each `run` has its own copy of the words."""

    def __init__(self, code: Code, shift: int, threads: int, shares: int, chunk: int) -> None:
        self._code, self._threads, self._driver = code, threads, _driver()
        tasks, constants = code.words.buffer_info()[0], code.constants.buffer_info()[0]
        fields = shares, chunk, code.blocks, tasks, shift, constants  # As in `_Job`.
        self._words = array("q", (0,) * shares + fields)
        self._start = shares * WORD_BYTES

    def run(self, operands: Sequence[Arrays]) -> None:
        words = self._words[:]
        for arrays in operands:
            words.extend(arrays.addresses)
        pool.run(self._driver, words.buffer_info()[0] + self._start, self._threads)


def slot_shift(array_count: int) -> int:
    """A native address has 64 bits: the slot gets those that it needs, the offset the rest."""
    return 61 - array_count.bit_length()


def pack(tasks: Sequence[Task], shift: int, address_of: Callable[[Kernel], int]) -> "array[int]":
    words: list[int] = []
    for task in tasks:
        task_start = len(words)
        words += (0, task.blocks, len(task.sweeps), len(task.steps))
        for sweep in reversed(task.sweeps):
            words += (sweep.visits, sweep.step, sweep.last)
        for step in task.steps:
            step_start = len(words)
            words += (0, address_of(step.kernel), step.once, len(step.operands))
            for unresolved, operand in zip(step.kernel.unresolved, step.operands, strict=True):
                words += (unresolved, operand.origin, *reversed(operand.strides))
            words += nest.pack(step)
            words[step_start] = len(words) - step_start
        words[task_start] = len(words) - task_start
    return _narrowed(words, shift)


def repack(words: "array[int]", task: Task, shift: int) -> "array[int]":
    """The words of a lone stretchable task, after `stretch.py` has changed it."""
    (sweep,), (step,) = task
    words = words[:]
    words[_Task.BLOCKS] = words[_Task.SWEEPS + _Sweep.VISITS] = sweep.visits
    words[_Task.SWEEPS + _Sweep.LAST] = sweep.last
    table = len(words) - len(step.operands)  # It has one row, and the constants come before it.
    words[table - len(step.constants) : table] = _narrowed(step.constants, shift)
    return words


def _narrowed(words: Sequence[int], shift: int) -> "array[int]":
    limit = 1 << 63
    return array("q", [word if -limit < word < limit else _narrow(word, shift) for word in words])


def _narrow(address: int, shift: int) -> int:
    slot, offset = split_address(address)
    return (slot << shift) + offset


def require_addressable(offset: int, shift: int) -> None:
    if abs(offset) >= 1 << shift - 1:
        raise mismatch("an array's span", f"{abs(offset)} bytes", f"under 2**{shift - 1}")


def _after(record: Value, words: Value | int) -> Value:
    return record + words * WORD_BYTES


def _emit(_: None, target: Processor) -> str:
    b = Builder(2)
    job, scratch = b.arguments
    chunk, blocks = b.field(job, _Job.CHUNK), b.field(job, _Job.BLOCKS)
    shares = b.field(job, _Job.SHARES)
    counters = _after(job, -shares)
    with b.loop(shares) as turn:
        share = (pool.thread_index(b, scratch) + turn) % shares
        start, stop = blocks * share // shares, blocks * (share + 1) // shares
        task, task_start = b.variable(b.field(job, _Job.TASKS)), b.variable(0)
        with b.repeat() as all_claimed:
            first = start + b.atomic("add", _after(counters, share), chunk)
            b.jump_if(first >= stop, all_claimed)
            with b.loop(b.minimum(first + chunk, stop), first) as block:
                with b.repeat() as found:
                    task_end = task_start.get() + b.field(task.get(), _Task.BLOCKS)
                    b.jump_if(block < task_end, found)
                    task.set(_after(task.get(), b.field(task.get(), _Task.WORDS)))
                    task_start.set(task_end)
                number = block - task_start.get()
                is_first = number.equals(0) | block.equals(first)
                _emit_block(b, job, scratch, task.get(), number, is_first)
    if target.is_x86:  # Streaming stores are not ordered with the others.
        b.intrinsic("void", "llvm.x86.sse.sfence")
    return b.finish()


def _emit_block(
    b: Builder, job: Value, scratch: Value, task: Value, block: Value, is_first: Value
) -> None:
    """`positions` and `addresses` each have two halves: for this block and for the next."""
    positions, addresses = b.buffer(2 * _MAX_SWEEPS), b.buffer(2 * _MAX_OPERANDS)
    sweep_count, sweeps = b.field(task, _Task.SWEEP_COUNT), _after(task, _Task.SWEEPS)
    with b.loop(2) as half:
        rest = b.variable(block + half)
        with b.loop(sweep_count) as at:
            sweep = _after(sweeps, at * _Sweep.WORDS)
            visits, step, last = (b.field(sweep, field) for field in range(_Sweep.WORDS))
            b.set_field(
                positions, half * _MAX_SWEEPS + at, b.minimum(rest.get() % visits * step, last)
            )
            rest.set(rest.get() // visits)

    arrays, shift = _after(job, _Job.ARRAYS), b.field(job, _Job.SLOT_SHIFT)
    next_step = b.variable(_after(sweeps, sweep_count * _Sweep.WORDS))
    with b.loop(b.field(task, _Task.STEP_COUNT)):
        step = next_step.get()
        operand_count, operand_words = (
            b.field(step, _Step.OPERAND_COUNT),
            sweep_count + _Operand.STRIDES,
        )
        operands = _after(step, _Step.OPERANDS)
        with b.loop(operand_count * 2) as index:
            half, number = index & 1, index >> 1
            operand = _after(operands, number * operand_words)
            address = b.variable(b.field(operand, _Operand.ORIGIN))
            with b.loop(sweep_count) as at:
                position = b.field(positions, half * _MAX_SWEEPS + at)
                address.set(address.get() + position * b.field(operand, at + _Operand.STRIDES))
            with b.when(b.field(operand, _Operand.UNRESOLVED).equals(0)):
                slot = nest.slot_of(b, shift, address.get())
                in_scratch = slot.equals(split_address(SCRATCH)[0])
                base = b.select(in_scratch, scratch, b.field(arrays, slot))
                address.set(base + (address.get() - (slot << shift)))
            b.set_field(addresses, half * _MAX_OPERANDS + number, address.get())
        loops = _after(operands, operand_count * operand_words)
        with b.when(is_first | b.field(step, _Step.ONCE).equals(0)):
            coming = _after(addresses, _MAX_OPERANDS)
            b.call(b.field(step, _Step.KERNEL), loops, addresses, coming, arrays)
        next_step.set(_after(step, b.field(step, _Step.WORDS)))


@cache
def _driver() -> Callee:
    return Callee(function_for(_emit, None), 2)
