"""The CPU's `Executable`, which schedules moves, compiles their microkernels and runs them."""

from array import array
from collections.abc import Sequence

from restride._backends.cpu import tuning
from restride._backends.cpu.code import functions
from restride._backends.cpu.code.processor import host
from restride._backends.cpu.schedule.stores import depends_on_alignment, schedule, traffic
from restride._backends.cpu.schedule.strategy import Strategy, first_strategy
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._backends.cpu.threading import useful_threads
from restride._ir.move import Lookup, Move, Table, describe
from restride._ir.operands import Arrays, Executable, InlineCall
from restride._ir.resample import Resample
from restride._ir.simplify import simplify
from restride._support.lazy_import import lazy_import
from restride._support.replay import opaque
from restride._support.thread_count import get_num_threads

from . import driver
from .driver import Job, PackedSchedule
from .jobs import Setting, generate, generate_again, microkernels_of
from .trial import Trial


def compile_for_cpu(
    moves: Sequence[Move], array_count: int, widest_span: int, parts: int
) -> "CpuExecutable":
    """The moves are one of this many like parts of a call. The caller must hold the build lock."""
    shift = driver.buffer_shift(array_count)
    if moves and type(moves[0].read) is Table:
        return _for_tables(moves, shift)
    driver.require_addressable(widest_span, shift)
    # Several moves are left unsimplified, since their outer loops show which ones share lines.
    moves = [simplify(moves[0])] if len(moves) == 1 else moves
    moved, cpu = parts * traffic(moves), host()
    strategy = first_strategy(moves, parts, moved, cpu, get_num_threads())
    packed = generate(schedule(moves, cpu, strategy, 0), shift)
    return _new_executable(moves, shift, strategy, packed, moved, useful_threads(moves, parts))


def _for_tables(moves: Sequence[Move], shift: int) -> "CpuExecutable":
    """It is made for every call, so it only writes the tables."""
    table = lazy_import("restride._backends.cpu.schedule.table")
    strategy, moved, shares = table.weigh(moves, host())
    nests, constants = table.table_schedule(moves, strategy, shares)
    blocks, words, _, code = generate_again(tuple(nests), shift)
    packed = PackedSchedule(blocks, words, array("B", constants), code)
    return CpuExecutable(moves, shift, strategy, packed, moved, shares)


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
        self._traffic, self._shares, self._check = traffic, shares, None
        if moves and type(read := moves[0].read) is Lookup and read.mode == "raise":
            self._check = lazy_import(f"{__package__}.check").IndexCheck(moves[0], read, shift)
        self._runners: dict[tuple[int, int], Job | Trial] = {}
        self._jobs_run_once: dict[tuple[int, int], Job] = {}

    @property
    def kept_bytes(self) -> int:  # type: ignore[override]
        return len(self._packed.words) * WORD_BYTES + len(self._packed.constants)

    def joined(self, parts: Sequence["CpuExecutable"], moves: Sequence[Move]) -> "CpuExecutable":
        """One executable for all parts of a call, of which this is the first."""
        packed = driver.join([part._packed for part in parts])
        return CpuExecutable(
            moves, self._shift, self._strategy, packed, self._traffic, self._shares
        )

    def _job(self, offset: int, threads: int) -> Job:
        """The first strategy's job, for an output that starts at `offset` in its cache line."""
        setting, strategy = Setting(self._moves, self._shift, offset, threads), self._strategy
        if offset and depends_on_alignment(self._moves, strategy):
            return setting.built(setting.scheduled(strategy), strategy)
        return setting.job(self._packed, strategy)

    def _runner(self, offset: int, threads: int) -> Job | Trial:
        """A trial starts at a job's second run. A short job, with its data cached, has none."""
        key = offset, threads
        if self._shares < 2:
            return self._runners.setdefault(key, self._job(*key))
        if (job := self._jobs_run_once.pop(key, None)) is None:
            return self._jobs_run_once.setdefault(key, self._job(*key))
        rivals = Setting(self._moves, self._shift, *key).rivals(self._strategy, self._traffic)
        wait = 2 * tuning.SCHEDULING_TIME * len(self._moves)
        return self._runners.setdefault(key, Trial(job, rivals, wait))

    def prepare(self) -> object:
        return self._check and self._check.packed(), self._job(0, self._threads())

    def _threads(self) -> int:
        if self._shares < 2:
            return 1
        return min(self._shares, self._packed.blocks, get_num_threads())

    def run(self, *operands: Arrays) -> None:
        if self._check:
            self._check.run(operands)
        self.run_into_new(*operands)

    def run_into_new(self, *operands: Arrays) -> None:
        """The move notices a bad index too, so the indices are read only once."""
        key = operands[0].addresses[0] % LINE, self._threads()
        if (self._runners.get(key) or self._runner(*key)).run(operands):
            if self._check:
                raise self._check.error(operands)
            raise MemoryError("no room for the working memory of a resize")

    def inline_call(self, *operands: Arrays) -> InlineCall | None:
        if self._shares > 1 or depends_on_alignment(self._moves, self._strategy):
            return None
        if any(type(move.read) is Resample for move in self._moves):  # It may run out of memory.
            return None
        packed = self._check.before(self._packed) if self._check else self._packed
        return Job(packed, self._shift, 1, 1).inline_call()

    def explain(self, assembly: bool) -> str:
        isa = host().isa
        lines = [
            f"instruction set: {isa.name} ({isa.vector_bytes}-byte vectors)",
            f"threads: {self._threads()}",
            *(f"move: {describe(simplify(move))}" for move in self._moves),
        ]
        scheduled = schedule(self._moves, host(), self._strategy, 0)
        if depends_on_alignment(self._moves, self._strategy):
            lines.append("for an output that starts a cache line; another writes its ends apart")
        for nest in scheduled.nests:
            tiled_loops = " x ".join(
                f"{tiled.extent} by {tiled.step}" for tiled in nest.tiled_loops
            )
            lines.append(f"blocks: {nest.blocks}" + (f" ({tiled_loops})" if tiled_loops else ""))
            for pass_ in nest.passes:
                repeats = " x ".join(str(tiled.visits) for tiled in pass_.tiled_loops()) or "1"
                lines.append(f"  {pass_.microkernel.describe()}; repeats {repeats}")
        if assembly:
            for microkernel in microkernels_of(scheduled):
                lines += ["", f"assembly of {microkernel.describe()}:"]
                lines.append(functions.assembly(microkernel))
        return "\n".join(lines)


_new_executable = opaque(CpuExecutable)
