"""The CPU's `Executable`, which schedules moves, compiles their microkernels and runs them."""

from array import array
from collections.abc import Sequence

from restride._backends.cpu import tuning
from restride._backends.cpu.kernels.passes import Microkernel
from restride._backends.cpu.llvm import compiler
from restride._backends.cpu.llvm.processor import Processor, host
from restride._backends.cpu.schedule.stores import (
    depends_on_alignment,
    fits_cache,
    schedule,
    traffic,
)
from restride._backends.cpu.sizes import LINE
from restride._backends.cpu.threading import bytes_per_thread
from restride._ir.move import Move, describe
from restride._ir.operands import Arrays, Executable, InlineCall
from restride._ir.simplify import simplify
from restride._support.lock import BUILD_LOCK
from restride._support.thread_count import get_num_threads

from . import driver, stretch
from .driver import Job, PackedSchedule


def _emit(typed_microkernel: tuple[type, Microkernel], cpu: Processor) -> str:
    """Emits a microkernel. Its type is in the key because named tuples compare as plain tuples."""
    return typed_microkernel[1].emit(cpu)


def _generate(moves: Sequence[Move], shift: int, offset: int) -> PackedSchedule:
    nests, constants = schedule(moves, host(), offset)
    microkernels = dict.fromkeys(pass_.microkernel for nest in nests for pass_ in nest.passes)
    functions = {
        microkernel: compiler.function_for(_emit, (type(microkernel), microkernel))
        for microkernel in microkernels
    }
    words = driver.pack(nests, shift, lambda microkernel: functions[microkernel].address)
    return PackedSchedule(
        nests, sum([nest.blocks for nest in nests]), words, array("B", constants), functions
    )


class CpuExecutable(Executable):
    def __init__(self, moves: Sequence[Move], array_count: int, widest_span: int) -> None:
        self._shift = shift = driver.buffer_shift(array_count)
        driver.require_addressable(widest_span, shift)
        # Several moves are left unsimplified, since their outer loops show which ones share lines.
        self._moves = moves = [simplify(moves[0])] if len(moves) == 1 else moves
        self._packed = stretch.reuse_or(lambda: _generate(moves, shift, 0), moves, shift)
        self._traffic = traffic(moves)
        shares = self._traffic // bytes_per_thread(moves)
        self._is_short, self._useful_threads = shares < 2, max(1, min(self._packed.blocks, shares))
        self._jobs: dict[tuple[int, int], Job] = {}

    def _job(self, offset: int, threads: int) -> Job:
        """Builds and caches the job for an output that starts at `offset` in its cache line."""
        with BUILD_LOCK:
            is_own = offset and depends_on_alignment(self._moves, host())
            packed = _generate(self._moves, self._shift, offset) if is_own else self._packed
            # Cores may have separate caches. A fixed share gives each thread the same data on every
            # call, so that it finds the data in its own cache.
            shares = threads if fits_cache(self._traffic) else 1
            chunk = packed.blocks // (threads * tuning.CHUNKS_PER_THREAD if threads > 1 else 1) or 1
            job = self._jobs[offset, threads] = Job(packed, self._shift, threads, shares, chunk)
        return job

    def prepare(self) -> Job:
        return self._job(0, self._threads())

    def _threads(self) -> int:
        return 1 if self._useful_threads == 1 else min(self._useful_threads, get_num_threads())

    def run(self, *operands: Arrays) -> None:
        key = operands[0].addresses[0] % LINE, self._threads()
        (self._jobs.get(key) or self._job(*key)).run(operands)

    def inline_call(self) -> InlineCall | None:
        if not self._is_short or depends_on_alignment(self._moves, host()):
            return None
        return (self._jobs.get((0, 1)) or self._job(0, 1)).inline_call()

    def explain(self, assembly: bool) -> str:
        isa = host().isa
        lines = [
            f"instruction set: {isa.name} ({isa.vector_bytes}-byte vectors)",
            f"threads: {self._threads()}",
            *(f"move: {describe(simplify(move))}" for move in self._moves),
        ]
        if depends_on_alignment(self._moves, host()):
            lines.append("for an output that starts a cache line; another writes its ends apart")
        for nest in self._packed.nests:
            tiled_loops = " x ".join(
                f"{tiled.extent} by {tiled.step}" for tiled in nest.tiled_loops
            )
            lines.append(f"blocks: {nest.blocks}" + (f" ({tiled_loops})" if tiled_loops else ""))
            for pass_ in nest.passes:
                repeats = " x ".join(str(tiled.visits) for tiled in pass_.tiled_loops()) or "1"
                lines.append(f"  {pass_.microkernel.describe()}; repeats {repeats}")
        if assembly:
            for microkernel in self._packed.functions:
                lines += ["", f"assembly of {microkernel.describe()}:"]
                lines.append(compiler.assembly(microkernel.emit(host()), host()))
        return "\n".join(lines)
