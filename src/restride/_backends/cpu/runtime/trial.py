"""Lets a plan that repeats try other strategies on its own calls, and keep the fastest.

No rule finds the best strategy for every move on every processor. So once a plan's runs have taken
several times as long as building a *rival* would, the rival serves the next few calls. If it is
clearly faster than the runs before it and than the runs after it, it takes over. Each rival is
tried once, so the choice cannot go back and forth. All strategies write the same bytes.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from time import perf_counter_ns
from typing import Any

from restride._backends.cpu import tuning
from restride._ir.operands import Arrays
from restride._support.named_tuple import NamedTuple

from .driver import Job

# Yields each job to run, and is sent the time that it took.
_Contest = Generator[Job, int, None]


class Rival(NamedTuple):
    price: float  # An estimate of the nanoseconds that `build` takes.
    build: Callable[[], Job]
    filling_runs: int = 0  # Those in which it fills the cache, before it is judged.


class Trial:
    """Stands in for a job. `rivals` is not read until the job has run for `wait` nanoseconds."""

    def __init__(self, job: Job, rivals: Iterable[Rival], wait: float) -> None:
        self._winner = [job]  # The contest must not refer to the trial, or both would wait for gc.
        # A run takes the contest from here, with the time to send it, and puts it back afterwards.
        # Meanwhile, and for good once it has ended or been interrupted, the best job so far runs.
        self._pending: list[tuple[_Contest, Any]] = [(_contest(self._winner, rivals, wait), None)]

    def run(self, operands: Sequence[Arrays]) -> int:
        if not self._pending:
            return self._winner[0].run(operands)
        try:
            contest, last_time = self._pending.pop()
            job = contest.send(last_time)
        except (IndexError, StopIteration):
            return self._winner[0].run(operands)
        start = perf_counter_ns()
        failed = job.run(operands)
        self._pending.append((contest, perf_counter_ns() - start))
        return failed


def _contest(winner: list[Job], rivals: Iterable[Rival], wait: float) -> _Contest:
    yield from _run_for(winner[0], tuning.TRIAL_PATIENCE * wait)
    for price, build, filling_runs in rivals:
        to_beat = tuning.TRIAL_SHARE * (
            yield from _run_for(winner[0], tuning.TRIAL_PATIENCE * price)
        )
        rival = build()
        for _ in range(filling_runs):
            yield rival
        # Its first run finds the cache as the other strategy has left it.
        best = min((yield rival), (yield rival))
        if best < tuning.TRIAL_HOPELESS * to_beat:
            best = min(best, (yield rival))
        # The earlier runs may have been slow only because the machine was busy.
        if best < to_beat and best < tuning.TRIAL_SHARE * (yield from _run_for(winner[0], 0)):
            winner[0] = rival


def _run_for(job: Job, nanoseconds: float) -> Generator[Job, int, int]:
    """Runs a job for at least that long, and gives the best time of its last few runs."""
    recent = deque[int](maxlen=tuning.TRIAL_RUNS)
    while nanoseconds > 0 or len(recent) < tuning.TRIAL_RUNS:
        recent.append((yield job))
        nanoseconds -= recent[-1]
    return min(recent)
