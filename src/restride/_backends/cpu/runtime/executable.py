"""The CPU's `Executable`, which schedules moves, compiles their microkernels and runs them."""

from array import array
from collections.abc import Sequence

from restride._backends.cpu import tuning
from restride._backends.cpu.code import functions
from restride._backends.cpu.code.processor import host
from restride._backends.cpu.schedule.passes import Schedule
from restride._backends.cpu.schedule.stores import (
    depends_on_alignment,
    schedule,
    traffic,
)
from restride._backends.cpu.schedule.strategy import Strategy, first_strategy
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._backends.cpu.threading import useful_threads
from restride._ir.move import Lookup, Move, Table, describe
from restride._ir.operands import Arrays, Executable, InlineCall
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
    shares, check = useful_threads(moves, parts), None
    if moves and type(read := moves[0].read) is Lookup and read.mode == "raise":
        nest = lazy_import("restride._backends.cpu.schedule.picking").check_nest(
            moves[0], read, cpu
        )
        check = generate(Schedule([nest], b""), shift)
    return _new_executable(moves, shift, strategy, packed, moved, shares, check)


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
        check: PackedSchedule | None = None,  # It looks for an index that is out of range.
    ) -> None:
        self._moves, self._shift, self._strategy, self._packed = moves, shift, strategy, packed
        self._traffic, self._shares, self._check = traffic, shares, check
        self._checks: dict[int, Job] = {}
        self._inline = driver.join([check, packed]) if check and shares < 2 else packed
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

    def prepare(self) -> Job:
        return self._job(0, self._threads())

    def _threads(self) -> int:
        if self._shares < 2:
            return 1
        return min(self._shares, self._packed.blocks, get_num_threads())

    def run(self, *operands: Arrays) -> None:
        if self._check and self._checking_job(self._check).run(operands):
            raise self._bad_index(operands)
        key = operands[0].addresses[0] % LINE, self._threads()
        (self._runners.get(key) or self._runner(*key)).run(operands)

    def run_into_new(self, *operands: Arrays) -> None:
        """The move notices a bad index too, so the indices are read only once."""
        key = operands[0].addresses[0] % LINE, self._threads()
        if (self._runners.get(key) or self._runner(*key)).run(operands):
            raise self._bad_index(operands)

    def _checking_job(self, check: PackedSchedule) -> Job:
        worth = check.blocks * tuning.CHECKED_BLOCK.least // tuning.BYTES_PER_THREAD
        threads = 1 if worth < 2 else min(worth, check.blocks, get_num_threads())
        return self._checks.get(threads) or self._checks.setdefault(
            threads, Setting((), self._shift, 0, threads).job(check, Strategy())
        )

    def _bad_index(self, operands: Sequence[Arrays]) -> Exception:
        from restride._ir.indexed import first_out_of_range, indices_of

        (move,) = self._moves
        assert type(move.read) is Lookup
        return first_out_of_range(indices_of(move, operands), move.read.extent)

    def inline_call(self, *operands: Arrays) -> InlineCall | None:
        if self._shares > 1 or depends_on_alignment(self._moves, self._strategy):
            return None
        return Job(self._inline, self._shift, 1, 1, self._inline.blocks or 1).inline_call()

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
