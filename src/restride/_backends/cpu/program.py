"""Moves, scheduled and compiled for this machine's processor."""

from array import array
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from restride._build_lock import BUILD_LOCK
from restride._core.moves import Move, describe
from restride._core.operands import Arrays
from restride._core.simplify import simplify
from restride._jit import compiler, pool
from restride._jit.builder import WORD_BYTES
from restride._jit.processor import Processor, host
from restride._jit.thread_count import get_num_threads

from . import driver, stretch
from .schedule import STREAM_BYTES, Schedule, depends_on_alignment, traffic
from .steps import LINE, Kernel, Task

# Less than this per thread, and waking a worker takes longer than the work.
BYTES_PER_THREAD = 192 << 10
# More chunks even the threads out; fewer keep each on its own pages. An odd number starts
# the threads at different places in a new output, so that they share its page faults.
CHUNKS_PER_THREAD = 13
_MAX_FAMILIES = 256


class _Code(NamedTuple):
    """A packed schedule, and all that its words point to."""

    tasks: Sequence[Task]
    words: "array[int]"
    constants: "array[int]"
    functions: dict[Kernel, compiler.Function]

    @property
    def blocks(self) -> int:
        return sum([task.blocks for task in self.tasks])


_families: dict[Hashable, _Code] = {}


def _emit(typed_kernel: tuple[type, Kernel], target: Processor) -> str:
    return typed_kernel[1].emit(target)


def _generate(moves: Sequence[Move], shift: int, offset: int = 0) -> _Code:
    schedule = Schedule(moves, host().isa.vector_bytes, offset)
    kernels = dict.fromkeys(step.kernel for task in schedule.tasks for step in task.steps)
    functions = {kernel: compiler.function_for(_emit, (type(kernel), kernel)) for kernel in kernels}
    words = driver.pack(schedule.tasks, shift, lambda kernel: functions[kernel].address)
    return _Code(schedule.tasks, words, array("B", schedule.constants), functions)


def _generate_or_stretch(moves: Sequence[Move], shift: int) -> _Code:
    family = stretch.family(moves[0]) if len(moves) == 1 else None
    if family is None:
        return _generate(moves, shift)
    if relative := _families.get((family, shift)):
        task = stretch.stretched(relative.tasks[0], moves[0])
        return _Code([task], driver.repack(relative.words, task, shift), *relative[2:])
    code = _generate(moves, shift)
    if stretch.is_stretchable(moves[0], code.tasks[0]):
        if len(_families) >= _MAX_FAMILIES:
            _families.clear()
        _families[family, shift] = code
    return code


class CpuProgram:
    def __init__(self, moves: Sequence[Move], array_count: int, widest_span: int) -> None:
        self._shift = shift = driver.slot_shift(array_count)
        driver.require_addressable(widest_span, shift)
        # Several moves stay as they are: their outer loops show which share lines.
        self._moves = moves = [simplify(moves[0])] if len(moves) == 1 else moves
        self._code = _generate_or_stretch(moves, shift)
        self._driver = driver.driver()
        self._traffic = nbytes = traffic(moves)
        self._useful_threads = max(1, min(self._code.blocks, nbytes // BYTES_PER_THREAD))
        # By the output's offset in its cache line; then by that and the number of threads.
        self._codes = {0: self._code}
        self._jobs: dict[tuple[int, int], array[int]] = {}

    def _job(self, offset: int, threads: int) -> "array[int]":
        if offset not in self._codes and depends_on_alignment(self._moves):
            with BUILD_LOCK:
                self._codes.setdefault(offset, _generate(self._moves, self._shift, offset))
        code = self._codes.get(offset, self._code)
        # Cores may not share a cache, so each should meet the same part of cached data every time.
        shares = threads if self._traffic < STREAM_BYTES else 1
        chunk = code.blocks // (threads * CHUNKS_PER_THREAD if threads > 1 else 1) or 1
        tasks, constants = code.words.buffer_info()[0], code.constants.buffer_info()[0]
        job = array("q", (*[0] * shares, shares, chunk, code.blocks, tasks, self._shift, constants))
        return self._jobs.setdefault((offset, threads), job)

    def prepare(self) -> None:
        """The code is compiled when the program is made."""

    def _threads(self) -> int:
        return 1 if self._useful_threads == 1 else min(self._useful_threads, get_num_threads())

    def run(self, *groups: Arrays) -> None:
        self.run_at(*[group.addresses for group in groups])

    def run_at(self, *groups: Sequence[int]) -> None:
        key = groups[0][0] % LINE, self._threads()
        job = (self._jobs.get(key) or self._job(*key))[:]
        start = len(job) - driver.JOB_WORDS
        for addresses in groups:
            job.extend(addresses)
        pool.run(self._driver, job.buffer_info()[0] + start * WORD_BYTES, key[1])

    def explain(self, assembly: bool) -> str:
        isa = host().isa
        lines = [
            f"instruction set: {isa.name} ({isa.vector_bytes}-byte vectors)",
            f"threads: {self._threads()}",
            *(f"move: {describe(simplify(move))}" for move in self._moves),
        ]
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
