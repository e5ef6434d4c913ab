"""A thread that does the pool's delayed work, and exists only while there is some."""

import _thread
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakMethod

SWEEP_SECONDS = 1.0


class Sweeper:
    """Calls `sweep` at intervals, until it returns False or its object has gone."""

    def __init__(self, sweep: Callable[[], bool]) -> None:
        self._sweep = WeakMethod(sweep)
        self._permits = [None]  # The running thread has taken this.

    def wake(self) -> None:
        """If the thread is just ending, or the system refuses one, sweeps are merely missed."""
        if self._permits:
            # `threading` would take locks, which the pool must not.
            with suppress(IndexError, RuntimeError):
                _thread.start_new_thread(self._run, (self._permits.pop(),))

    def _run(self, permit: None) -> None:
        time.sleep(SWEEP_SECONDS)
        while self._sweep_once():
            time.sleep(SWEEP_SECONDS)
        self._permits.append(permit)

    def _sweep_once(self) -> bool:
        sweep = self._sweep()
        return sweep is not None and sweep()
