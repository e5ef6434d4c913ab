"""Emits the function that `specs/launcher.py` describes."""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value
from restride._backends.cpu.sizes import WORD_BYTES
from restride._backends.cpu.specs.launcher import Header, Launch
from restride._ir.operands import MAX_INLINE_WORDS, REFUSED


def _has_failed(status: Value) -> Value:
    return (status & 0xFFFF_FFFF).differs(0)


def emit(cpu: Processor) -> str:
    b = Builder(2)
    job, own = b.arguments[0], b.buffer(MAX_INLINE_WORDS)
    length, patches = b.field(job, Header.WORDS), b.field(job, Header.PATCHES)
    addresses = job + length * WORD_BYTES
    with b.loop(patches) as at:
        b.set_field(own, at, b.field(job, at))
    with b.loop(length, patches) as at:
        position = b.field(job, at)
        b.set_field(own, position, b.field(addresses, b.field(job, position)))

    # A launch waits when the stream's queue is full. Other threads may then use the job's memory.
    thread = b.call(b.field(own, Header.RELEASE_GIL))
    outcome, done = b.variable(REFUSED), b.label()
    context, current = b.field(own, Header.CONTEXT), b.buffer(1)
    b.jump_if(_has_failed(b.call(b.field(own, Header.GET_CONTEXT), current)), done)
    must_switch = b.field(current, 0).differs(context)
    with b.when(must_switch):
        b.jump_if(_has_failed(b.call(b.field(own, Header.PUSH_CONTEXT), context)), done)
    outcome.set(_emit_launches(b, own, own + patches * WORD_BYTES))
    with b.when(must_switch):
        b.call(b.field(own, Header.POP_CONTEXT), current)
    b.place(done)
    b.call(b.field(own, Header.TAKE_GIL), thread)
    b.set_field(addresses, 0, outcome.get())
    return b.finish()


def _emit_launches(b: Builder, header: Value, end: Value) -> Value:
    """Gives 0, or `REFUSED` as soon as a launch fails."""
    launch, outcome = b.variable(header + Header.LAUNCHES * WORD_BYTES), b.variable(0)
    stream, pointers = b.field(header, Header.STREAM), b.buffer(1)
    with b.repeat() as finished:
        b.jump_if(launch.get().equals(end) | outcome.get().differs(0), finished)
        words, function, groups, threads = (
            b.field(launch.get(), field) for field in range(Launch.ARGUMENT)
        )
        b.set_field(pointers, 0, launch.get() + Launch.ARGUMENT * WORD_BYTES)
        grid = groups, 1, 1, threads, 1, 1
        status = b.call(
            b.field(header, Header.LAUNCH_KERNEL), function, *grid, 0, stream, pointers, 0
        )
        outcome.set(b.select(_has_failed(status), b.word(REFUSED), 0))
        launch.set(launch.get() + words * WORD_BYTES)
    return outcome.get()
