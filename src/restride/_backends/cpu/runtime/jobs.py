"""From moves and a strategy to a job that the driver can run."""

from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from restride._backends.cpu import tuning
from restride._backends.cpu.code.functions import function_for, is_compiler_loaded
from restride._backends.cpu.code.processor import host
from restride._backends.cpu.schedule.passes import BlockedNest, Microkernel, Schedule
from restride._backends.cpu.schedule.stores import schedule
from restride._backends.cpu.schedule.strategy import Strategy, other_strategies, stream_bytes
from restride._ir.move import Move
from restride._support.budget import NO_COMPILING, NotAtHandError, within
from restride._support.lock import BUILD_LOCK
from restride._support.named_tuple import NamedTuple

from . import driver
from .driver import Job, PackedSchedule
from .trial import Rival


def microkernels_of(scheduled: Schedule) -> list[Microkernel]:
    return [*dict.fromkeys(pass_.microkernel for nest in scheduled.nests for pass_ in nest.passes)]


def generate(scheduled: Schedule, shift: int) -> PackedSchedule:
    """The caller must hold the build lock."""
    nests, constants = scheduled
    functions = {kernel: function_for(kernel) for kernel in microkernels_of(scheduled)}
    words = driver.pack(nests, shift, lambda microkernel: functions[microkernel].address)
    blocks = sum([nest.blocks for nest in nests])
    return PackedSchedule(blocks, words, array("B", constants), tuple(functions.values()))


@lru_cache(maxsize=256)
def generate_again(nests: tuple[BlockedNest, ...], shift: int) -> PackedSchedule:
    """`generate`, for nests that many plans share. Each plan must add its constants."""
    with BUILD_LOCK:
        return generate(Schedule(list(nests), b""), shift)


class Setting(NamedTuple):
    """All that a job depends on, apart from its strategy."""

    moves: Sequence[Move]
    shift: int
    offset: int  # Of the output in its cache line.
    threads: int

    def scheduled(self, strategy: Strategy) -> Schedule:
        return schedule(self.moves, host(), strategy, self.offset)

    def job(self, packed: PackedSchedule, strategy: Strategy) -> Job:
        # Cores may have separate caches. A fixed share gives each thread the same data on every
        # call, so that it finds the data in its own cache.
        return Job(packed, self.shift, self.threads, 1 if strategy.stream else self.threads)

    def built(self, scheduled: Schedule, strategy: Strategy) -> Job:
        with BUILD_LOCK:
            return self.job(generate(scheduled, self.shift), strategy)

    def rivals(self, first: Strategy, traffic: int) -> Iterator[Rival]:
        """One for each other strategy that gives a different schedule."""
        seen = [self.scheduled(first)]
        may_fit = first.stream and traffic < 2 * stream_bytes(host(), self.threads)
        for strategy in other_strategies(first, traffic, host()):
            if len(seen) > tuning.MAX_RIVALS:
                return
            if (scheduled := self.scheduled(strategy)) not in seen:
                seen.append(scheduled)
                price = tuning.SCHEDULING_TIME * len(self.moves)
                try:
                    within(NO_COMPILING, list, map(function_for, microkernels_of(scheduled)))
                except NotAtHandError:
                    if not is_compiler_loaded():  # A rival gains too little to pay for LLVM.
                        continue
                    price += tuning.COMPILING_TIME
                filling_runs = tuning.TRIAL_FILLING_RUNS * (may_fit and not strategy.stream)
                yield Rival(price, partial(self.built, scheduled, strategy), filling_runs)
