"""Emits the reader of the tasks that `grouped/tasks.py` writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, ValueLike
from restride._backends.cpu.llvm.float_mode import default_float_mode
from restride._backends.cpu.sizes import WORD_BYTES
from restride._backends.cpu.specs.grouped import Job


class _Loop(IntEnum):
    EXTENT, TILE, TILES, STRIDES = range(4)


class Frame:
    """Emits the function `body(job, scratch)` for the pool, up to the rows of each task."""

    def __init__(self, operands: int, cpu: Processor) -> None:
        self.b = b = Builder(2)
        self._job, self.scratch = b.arguments
        self._operands, self._cpu = range(operands), cpu
        self._loops = self._job + (Job.ADDRESSES + operands) * WORD_BYTES
        self._loop_bytes = (_Loop.STRIDES + operands) * WORD_BYTES
        self._constants = self._job + b.field(self._job, Job.CONSTANTS) * WORD_BYTES
        self.tile, self.strides = b.field(self._loops, _Loop.TILE), self._strides(self._loops)

    def _strides(self, loop: Value) -> list[Value]:
        return [self.b.field(loop, _Loop.STRIDES + at) for at in self._operands]

    def constant(self, index: ValueLike) -> Value:
        return self.b.field(self._constants, index)

    def _origin(self, task: Value) -> list[Value]:
        """A last tile is moved back to end at its loop's end, so that all tasks are alike."""
        b, rest = self.b, self.b.variable(task)
        origin = [b.variable(b.field(self._job, Job.ADDRESSES + at)) for at in self._operands]
        with b.loop(b.field(self._job, Job.LOOPS)) as number:
            loop = self._loops + number * self._loop_bytes
            extent, tile, tiles = (b.field(loop, at) for at in range(_Loop.STRIDES))
            start = b.minimum(rest.get() % tiles * tile, extent - tile)
            rest.set(rest.get() // tiles)
            for address, stride in zip(origin, self._strides(loop), strict=True):
                address.set(address.get() + start * stride)
        return [address.get() for address in origin]

    @contextmanager
    def rows(self) -> Iterator[list[Value]]:
        """Yields each operand's address at the start of a row of a task."""
        b, middle = self.b, self._loops + self._loop_bytes
        tasks, chunk = b.field(self._job, Job.TASKS), b.field(self._job, Job.CHUNK)
        rows, strides = b.field(middle, _Loop.TILE), self._strides(middle)
        with default_float_mode(b, self._cpu), b.repeat() as all_claimed:
            first = b.atomic("add", self._job, chunk)
            b.jump_if(first >= tasks, all_claimed)
            with b.loop(b.minimum(first + chunk, tasks), first) as task:
                origin = self._origin(task)
                with b.loop(rows) as row:
                    yield [at + row * stride for at, stride in zip(origin, strides, strict=True)]
        if self._cpu.is_x86:  # Streaming stores need a fence before other threads rely on them.
            b.intrinsic("void", "llvm.x86.sse.sfence")

    @contextmanager
    def steps(self, turns: int, extent: Value | None = None) -> Iterator[Value]:
        """Yields the first turn of each step along a row. The last step is moved back too."""
        b, last = self.b, (extent or self.tile) - turns
        position = b.variable(0)
        with b.repeat() as done:
            here = position.get()
            yield here
            b.jump_if(here >= last, done)
            position.set(b.minimum(here + turns, last))
