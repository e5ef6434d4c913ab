"""Moves, scheduled and compiled for this machine's processor."""

from array import array
from collections.abc import Sequence

from restride._core.moves import Move, describe
from restride._core.operands import Arrays
from restride._jit import compiler, pool
from restride._jit.processor import Processor, host
from restride._jit.thread_count import get_num_threads

from . import driver
from .schedule import Schedule
from .steps import Kernel

# Less than this per thread, and waking a worker takes longer than the work.
BYTES_PER_THREAD = 192 << 10
# More chunks even the threads out; fewer keep each on its own pages.
CHUNKS_PER_THREAD = 16


def _emit(typed_kernel: tuple[type, Kernel], target: Processor) -> str:
    return typed_kernel[1].emit(target)


class CpuProgram:
    def __init__(self, moves: Sequence[Move], array_count: int, widest_span: int) -> None:
        shift = driver.slot_shift(array_count)
        driver.require_addressable(widest_span, shift)
        self._moves = moves
        self._schedule = schedule = Schedule(moves, host().isa.vector_bytes)
        self._functions: dict[Kernel, compiler.Function] = {}
        self._words = driver.pack(schedule.tasks, shift, self._address_of)
        self._constants = array("B", schedule.constants)
        self._driver = driver.driver()
        self._blocks = sum([task.blocks for task in schedule.tasks])
        self._useful_threads = max(1, min(self._blocks, schedule.nbytes // BYTES_PER_THREAD))
        tasks, constants = self._words.buffer_info()[0], self._constants.buffer_info()[0]
        self._job = array("q", (0, self._blocks, self._blocks, tasks, shift, constants))

    def _address_of(self, kernel: Kernel) -> int:
        function = self._functions[kernel] = compiler.function_for(_emit, (type(kernel), kernel))
        return function.address

    def _threads(self) -> int:
        return 1 if self._useful_threads == 1 else min(self._useful_threads, get_num_threads())

    def run(self, *groups: Arrays) -> None:
        job, threads = self._job[:], self._threads()
        for group in groups:
            job.extend(group.addresses)
        if threads > 1:
            job[driver.Job.CHUNK] = self._blocks // (threads * CHUNKS_PER_THREAD) or 1
        pool.run(self._driver, job.buffer_info()[0], threads)

    def explain(self, assembly: bool) -> str:
        isa = host().isa
        lines = [
            f"device: cpu, instruction set {isa.name} ({isa.vector_bytes}-byte vectors)",
            f"threads: {self._threads()}",
            *(f"move: {describe(move)}" for move in self._moves),
        ]
        for task in self._schedule.tasks:
            sweeps = " x ".join(f"{sweep.extent} by {sweep.step}" for sweep in task.sweeps)
            lines.append(f"blocks: {task.blocks}" + (f" ({sweeps})" if sweeps else ""))
            for step in task.steps:
                repeats = " x ".join(str(sweep.visits) for sweep in step.sweeps()) or "1"
                lines.append(f"  {step.kernel.describe()}; repeats {repeats}")
        if assembly:
            for kernel in self._functions:
                lines += ["", f"assembly of {kernel.describe()}:"]
                lines.append(compiler.assembly(kernel.emit(host()), host()))
        return "\n".join(lines)
