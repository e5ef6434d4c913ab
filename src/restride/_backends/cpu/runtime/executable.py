"""Moves, scheduled and compiled for this machine's processor."""

from array import array
from collections.abc import Sequence

from restride._backends.cpu.kernels.steps import LINE, Kernel
from restride._backends.cpu.llvm import compiler
from restride._backends.cpu.llvm.processor import Processor, host
from restride._backends.cpu.schedule.routes import (
    depends_on_alignment,
    fits_cache,
    schedule,
    traffic,
)
from restride._ir.move import Move, describe
from restride._ir.operands import Arrays, Executable
from restride._ir.simplify import simplify
from restride._support.lock import BUILD_LOCK

from . import driver, stretch
from .driver import Code, Job
from .thread_count import get_num_threads

# Less than this per thread, and waking a worker takes longer than the work.
BYTES_PER_THREAD = 192 << 10
# More chunks even the threads out; fewer keep each on its own pages. An odd number starts
# the threads at different places in a new output, so that they share its page faults.
CHUNKS_PER_THREAD = 13


def _emit(typed_kernel: tuple[type, Kernel], target: Processor) -> str:
    return typed_kernel[1].emit(target)


def _generate(moves: Sequence[Move], shift: int, offset: int) -> Code:
    tasks, constants = schedule(moves, host(), offset)
    kernels = dict.fromkeys(step.kernel for task in tasks for step in task.steps)
    functions = {kernel: compiler.function_for(_emit, (type(kernel), kernel)) for kernel in kernels}
    words = driver.pack(tasks, shift, lambda kernel: functions[kernel].address)
    return Code(
        tasks, sum([task.blocks for task in tasks]), words, array("B", constants), functions
    )


class CpuExecutable(Executable):
    def __init__(self, moves: Sequence[Move], array_count: int, widest_span: int) -> None:
        self._shift = shift = driver.slot_shift(array_count)
        driver.require_addressable(widest_span, shift)
        # Several moves stay as they are: their outer loops show which share lines.
        self._moves = moves = [simplify(moves[0])] if len(moves) == 1 else moves
        self._code = stretch.reuse_or(lambda: _generate(moves, shift, 0), moves, shift)
        self._traffic = traffic(moves)
        self._useful_threads = max(1, min(self._code.blocks, self._traffic // BYTES_PER_THREAD))
        self._jobs: dict[tuple[int, int], Job] = {}

    def _job(self, offset: int, threads: int) -> Job:
        """For an output at `offset` in its cache line."""
        with BUILD_LOCK:
            is_own = offset and depends_on_alignment(self._moves, host())
            code = _generate(self._moves, self._shift, offset) if is_own else self._code
            # Cores may not share a cache, so each should meet the same cached data every time.
            shares = threads if fits_cache(self._traffic) else 1
            chunk = code.blocks // (threads * CHUNKS_PER_THREAD if threads > 1 else 1) or 1
            job = self._jobs[offset, threads] = Job(code, self._shift, threads, shares, chunk)
        return job

    def prepare(self) -> Job:
        return self._job(0, self._threads())

    def _threads(self) -> int:
        return 1 if self._useful_threads == 1 else min(self._useful_threads, get_num_threads())

    def run(self, *operands: Arrays) -> None:
        key = operands[0].addresses[0] % LINE, self._threads()
        (self._jobs.get(key) or self._job(*key)).run(operands)

    def explain(self, assembly: bool) -> str:
        isa = host().isa
        lines = [
            f"instruction set: {isa.name} ({isa.vector_bytes}-byte vectors)",
            f"threads: {self._threads()}",
            *(f"move: {describe(simplify(move))}" for move in self._moves),
        ]
        if depends_on_alignment(self._moves, host()):
            lines.append("for an output that starts a cache line; another has tasks for its ends")
        for task in self._code.tasks:
            sweeps = " x ".join(f"{sweep.extent} by {sweep.step}" for sweep in task.sweeps)
            lines.append(f"blocks: {task.blocks}" + (f" ({sweeps})" if sweeps else ""))
            for step in task.steps:
                repeats = " x ".join(str(sweep.visits) for sweep in step.sweeps()) or "1"
                lines.append(f"  {step.kernel.describe()}; repeats {repeats}")
        if assembly:
            for kernel in self._code.functions:
                lines += ["", f"assembly of {kernel.describe()}:"]
                lines.append(compiler.assembly(kernel.emit(host()), host()))
        return "\n".join(lines)
