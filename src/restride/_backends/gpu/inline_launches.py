"""Lets the native entry make CUDA launches with no Python.

One generated function serves all plans. Its header has the fields of `_Header`, then each launch
with its kernel's argument, and then the *patches*: the positions of the words in those arguments
that hold a buffer's number. It copies the header to its stack, and turns those into addresses.
"""

from array import array
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from restride._backends.cpu.code.functions import Routine, function_for
from restride._backends.cpu.code.loader import Function
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import WORD_BYTES, Builder, Value
from restride._backends.cpu.runtime.pool import python_address
from restride._ir.operands import MAX_INLINE_WORDS, REFUSED, InlineCall

from .launch import CompiledLaunch

LAUNCHER = Routine(__name__)


class DriverCalls(NamedTuple):
    """The addresses of the CUDA driver's functions of these names."""

    cuCtxGetCurrent: int
    cuCtxPushCurrent: int
    cuCtxPopCurrent: int
    cuLaunchKernel: int


class _Header(IntEnum):
    WORDS, PATCHES, CONTEXT, STREAM, RELEASE_GIL, TAKE_GIL = range(6)
    GET_CONTEXT, PUSH_CONTEXT, POP_CONTEXT, LAUNCH_KERNEL, LAUNCHES = range(6, 11)


class _Launch(IntEnum):
    WORDS, FUNCTION, GROUPS, THREADS, ARGUMENT = range(5)


def inline_launches(
    launches: Sequence[CompiledLaunch[int]],
    fixed: Mapping[int, int],
    driver: DriverCalls,
    context: int,
    stream: int,
) -> InlineCall | None:
    """`fixed` has the addresses of the buffers that are the same at every call."""
    gil = python_address("PyEval_SaveThread"), python_address("PyEval_RestoreThread")
    words, patches = array("q", (0, 0, context, stream, *gil, *driver)), []
    for function, buffers, groups, threads, numbers in launches:
        words.extend((_Launch.ARGUMENT + len(buffers) + len(numbers), function, groups, threads))
        patches += [len(words) + at for at, buffer in enumerate(buffers) if buffer not in fixed]
        words.extend([fixed.get(buffer, buffer) for buffer in buffers])
        words += numbers
    words[_Header.PATCHES] = len(words)
    words.extend(patches)
    words[_Header.WORDS] = len(words)
    if len(words) > MAX_INLINE_WORDS:
        return None
    return InlineCall(_function().address, words.tobytes(), 0)


@cache
def _function() -> Function:
    return function_for(LAUNCHER)


def _has_failed(status: Value) -> Value:
    return (status & 0xFFFF_FFFF).differs(0)


def emit(cpu: Processor) -> str:
    b = Builder(2)
    job, own = b.arguments[0], b.buffer(MAX_INLINE_WORDS)
    length, patches = b.field(job, _Header.WORDS), b.field(job, _Header.PATCHES)
    addresses = job + length * WORD_BYTES
    with b.loop(patches) as at:
        b.set_field(own, at, b.field(job, at))
    with b.loop(length, patches) as at:
        position = b.field(job, at)
        b.set_field(own, position, b.field(addresses, b.field(job, position)))

    # A launch waits when the stream's queue is full. Other threads may then use the job's memory.
    thread = b.call(b.field(own, _Header.RELEASE_GIL))
    outcome, done = b.variable(REFUSED), b.label()
    context, current = b.field(own, _Header.CONTEXT), b.buffer(1)
    b.jump_if(_has_failed(b.call(b.field(own, _Header.GET_CONTEXT), current)), done)
    must_switch = b.field(current, 0).differs(context)
    with b.when(must_switch):
        b.jump_if(_has_failed(b.call(b.field(own, _Header.PUSH_CONTEXT), context)), done)
    outcome.set(_emit_launches(b, own, own + patches * WORD_BYTES))
    with b.when(must_switch):
        b.call(b.field(own, _Header.POP_CONTEXT), current)
    b.place(done)
    b.call(b.field(own, _Header.TAKE_GIL), thread)
    b.set_field(addresses, 0, outcome.get())
    return b.finish()


def _emit_launches(b: Builder, header: Value, end: Value) -> Value:
    """Gives 0, or `REFUSED` as soon as a launch fails."""
    launch, outcome = b.variable(header + _Header.LAUNCHES * WORD_BYTES), b.variable(0)
    stream, pointers = b.field(header, _Header.STREAM), b.buffer(1)
    with b.repeat() as finished:
        b.jump_if(launch.get().equals(end) | outcome.get().differs(0), finished)
        words, function, groups, threads = (
            b.field(launch.get(), field) for field in range(_Launch.ARGUMENT)
        )
        b.set_field(pointers, 0, launch.get() + _Launch.ARGUMENT * WORD_BYTES)
        grid = groups, 1, 1, threads, 1, 1
        status = b.call(
            b.field(header, _Header.LAUNCH_KERNEL), function, *grid, 0, stream, pointers, 0
        )
        outcome.set(b.select(_has_failed(status), b.word(REFUSED), 0))
        launch.set(launch.get() + words * WORD_BYTES)
    return outcome.get()
