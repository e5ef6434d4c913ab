"""Moves, scheduled and compiled for this machine's processor."""

from array import array
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from restride._build_lock import BUILD_LOCK
from restride._core.moves import Move, describe
from restride._core.operands import Arrays
from restride._core.simplify import simplify
from restride._jit import compiler, pool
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


def _job(code: _Code, shift: int) -> "array[int]":
    blocks = sum([task.blocks for task in code.tasks])
    tasks, constants = code.words.buffer_info()[0], code.constants.buffer_info()[0]
    return array("q", (0, 1, blocks, blocks, tasks, shift, constants))


class CpuProgram:
    def __init__(self, moves: Sequence[Move], array_count: int, widest_span: int) -> None:
        self._shift = shift = driver.slot_shift(array_count)
        driver.require_addressable(widest_span, shift)
        # Several moves stay as they are: their outer loops show which share lines.
        self._moves = moves = [simplify(moves[0])] if len(moves) == 1 else moves
        self._code = _generate_or_stretch(moves, shift)
        self._driver = driver.driver()
        job = _job(self._code, shift)
        # By the output's offset in its cache line.
        self._variants = {0: (job, self._code)}
        nbytes = traffic(moves)
        # Cores may not share a cache, so each should meet the same part of cached data every time.
        self._is_cached = nbytes < STREAM_BYTES
        self._useful_threads = max(1, min(job[driver.Job.BLOCKS], nbytes // BYTES_PER_THREAD))

    def _variant(self, offset: int) -> "tuple[array[int], _Code]":
        if not depends_on_alignment(self._moves):
            return self._variants.setdefault(offset, self._variants[0])
        with BUILD_LOCK:
            code = _generate(self._moves, self._shift, offset)
        return self._variants.setdefault(offset, (_job(code, self._shift), code))

    def prepare(self) -> None:
        """The code is compiled when the program is made."""

    def _threads(self) -> int:
        return 1 if self._useful_threads == 1 else min(self._useful_threads, get_num_threads())

    def run(self, *groups: Arrays) -> None:
        offset, threads = groups[0].addresses[0] % LINE, self._threads()
        job = (self._variants.get(offset) or self._variant(offset))[0][:]
        for group in groups:
            job.extend(group.addresses)
        job[driver.Job.COUNTERS] = len(job)
        job.extend((0,) * threads)
        if threads > 1:
            job[driver.Job.SHARES] = threads if self._is_cached else 1
            job[driver.Job.CHUNK] = job[driver.Job.BLOCKS] // (threads * CHUNKS_PER_THREAD) or 1
        pool.run(self._driver, job.buffer_info()[0], threads)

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
