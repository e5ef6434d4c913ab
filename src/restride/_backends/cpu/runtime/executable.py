"""The CPU's `Executable`, which schedules moves, compiles their microkernels and runs them."""

from array import array
from collections.abc import Sequence

from restride._backends.cpu import tuning
from restride._backends.cpu.kernels.passes import Microkernel
from restride._backends.cpu.llvm import compiler
from restride._backends.cpu.llvm.builder import WORD_BYTES
from restride._backends.cpu.llvm.processor import Processor, host
from restride._backends.cpu.schedule.stores import (
    Strategy,
    depends_on_alignment,
    first_strategy,
    schedule,
    traffic,
)
from restride._backends.cpu.sizes import LINE
from restride._backends.cpu.threading import useful_threads
from restride._ir.move import Move, describe
from restride._ir.operands import Arrays, Executable, InlineCall
from restride._ir.simplify import simplify
from restride._support.lock import BUILD_LOCK
from restride._support.replay import opaque
from restride._support.thread_count import get_num_threads

from . import driver
from .driver import Job, PackedSchedule


def _emit(typed_microkernel: tuple[type, Microkernel], cpu: Processor) -> str:
    """Emits a microkernel. Its type is in the key because named tuples compare as plain tuples."""
    return typed_microkernel[1].emit(cpu)


def _generate(moves: Sequence[Move], shift: int, strategy: Strategy, offset: int) -> PackedSchedule:
    nests, constants = schedule(moves, host(), strategy, offset)
    microkernels = dict.fromkeys(pass_.microkernel for nest in nests for pass_ in nest.passes)
    functions = {
        microkernel: compiler.function_for(_emit, (type(microkernel), microkernel))
        for microkernel in microkernels
    }
    words = driver.pack(nests, shift, lambda microkernel: functions[microkernel].address)
    blocks = sum([nest.blocks for nest in nests])
    return PackedSchedule(blocks, words, array("B", constants), tuple(functions.values()))


def compile_for_cpu(
    moves: Sequence[Move], array_count: int, widest_span: int, parts: int
) -> "CpuExecutable":
    """The moves are one of this many like parts of a call. The caller must hold the build lock."""
    shift = driver.buffer_shift(array_count)
    driver.require_addressable(widest_span, shift)
    # Several moves are left unsimplified, since their outer loops show which ones share lines.
    moves = [simplify(moves[0])] if len(moves) == 1 else moves
    written, moved = parts * sum([move.nbytes for move in moves]), parts * traffic(moves)
    strategy = first_strategy(written, moved, is_alone=parts == 1)
    packed = _generate(moves, shift, strategy, 0)
    return _new_executable(moves, shift, strategy, packed, moved, useful_threads(moves, parts))


class CpuExecutable(Executable):
    def __init__(
        self,
        moves: Sequence[Move],
        shift: int,
        strategy: Strategy,
        packed: PackedSchedule,
        traffic: int,
        shares: int,  # How many threads the work is worth.
    ) -> None:
        self._moves, self._shift, self._strategy, self._packed = moves, shift, strategy, packed
        self._traffic, self._shares = traffic, shares
        self._jobs: dict[tuple[int, int], Job] = {}

    @property
    def kept_bytes(self) -> int:  # type: ignore[override]
        return len(self._packed.words) * WORD_BYTES

    def joined(self, parts: Sequence["CpuExecutable"], moves: Sequence[Move]) -> "CpuExecutable":
        """One executable for all parts of a call, of which this is the first."""
        packed = driver.join([part._packed for part in parts])
        return CpuExecutable(
            moves, self._shift, self._strategy, packed, self._traffic, self._shares
        )

    def _job(self, offset: int, threads: int) -> Job:
        """Builds and caches the job for an output that starts at `offset` in its cache line."""
        packed = self._packed
        if offset and depends_on_alignment(self._moves, host(), self._strategy):
            with BUILD_LOCK:
                packed = _generate(self._moves, self._shift, self._strategy, offset)
        # Cores may have separate caches. A fixed share gives each thread the same data on every
        # call, so that it finds the data in its own cache.
        shares = 1 if self._strategy.prefetch else threads
        chunk = packed.blocks // (threads * tuning.CHUNKS_PER_THREAD if threads > 1 else 1) or 1
        job = self._jobs[offset, threads] = Job(packed, self._shift, threads, shares, chunk)
        return job

    def prepare(self) -> Job:
        return self._job(0, self._threads())

    def _threads(self) -> int:
        if self._shares < 2:
            return 1
        return min(self._shares, self._packed.blocks, get_num_threads())

    def run(self, *operands: Arrays) -> None:
        key = operands[0].addresses[0] % LINE, self._threads()
        (self._jobs.get(key) or self._job(*key)).run(operands)

    def inline_call(self) -> InlineCall | None:
        if self._shares > 1 or depends_on_alignment(self._moves, host(), self._strategy):
            return None
        return (self._jobs.get((0, 1)) or self._job(0, 1)).inline_call()

    def explain(self, assembly: bool) -> str:
        isa = host().isa
        lines = [
            f"instruction set: {isa.name} ({isa.vector_bytes}-byte vectors)",
            f"threads: {self._threads()}",
            *(f"move: {describe(simplify(move))}" for move in self._moves),
        ]
        nests = schedule(self._moves, host(), self._strategy, 0).nests
        if depends_on_alignment(self._moves, host(), self._strategy):
            lines.append("for an output that starts a cache line; another writes its ends apart")
        for nest in nests:
            tiled_loops = " x ".join(
                f"{tiled.extent} by {tiled.step}" for tiled in nest.tiled_loops
            )
            lines.append(f"blocks: {nest.blocks}" + (f" ({tiled_loops})" if tiled_loops else ""))
            for pass_ in nest.passes:
                repeats = " x ".join(str(tiled.visits) for tiled in pass_.tiled_loops()) or "1"
                lines.append(f"  {pass_.microkernel.describe()}; repeats {repeats}")
        if assembly:
            for microkernel in dict.fromkeys(p.microkernel for n in nests for p in n.passes):
                lines += ["", f"assembly of {microkernel.describe()}:"]
                lines.append(compiler.assembly(microkernel.emit(host()), host()))
        return "\n".join(lines)


_new_executable = opaque(CpuExecutable)
