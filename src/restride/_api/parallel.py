"""Runs a user's own kernel over the parts of a window."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from restride._ir.window import Window
from restride._support.errors import Naming, mismatch
from restride._support.thread_count import get_num_threads


class ThreadInfo(NamedTuple):
    """Which of the `count` parts this is."""

    index: int  # type: ignore[assignment]
    count: int  # type: ignore[assignment]


_inside = threading.local()


def parallel_for(window: Window, fn: Callable[[Window, ThreadInfo], object]) -> None:
    """Calls `fn(part, thread)` over a split of `window`, each part on a thread of its own.

    `thread` has `.index` and `.count`. It returns when all calls have ended, and raises the first
    exception of any. A nested call runs on its caller's thread. The parts run side by side only
    while `fn` releases the GIL, as NumPy's loops and plans do.

    >>> y = np.zeros(4, int)
    >>> rs.parallel_for(rs.Window([range(4)]), lambda part, thread: y[part.slices].fill(7))
    >>> y
    array([7, 7, 7, 7])
    """
    with Naming("parallel_for"):
        if not isinstance(window, Window):
            raise mismatch("window", f"of type {type(window).__name__}", "a Window")
        if not callable(fn):
            raise mismatch("fn", f"of type {type(fn).__name__}", "a function")
    nested = getattr(_inside, "active", False)
    parts = window.split(1 if nested else get_num_threads())
    errors: list[BaseException] = []

    def run_part(index: int) -> None:
        _inside.active = True
        try:
            fn(parts[index], ThreadInfo(index, len(parts)))
        except BaseException as error:
            errors.append(error)
        finally:
            _inside.active = nested

    started = []
    try:
        for index in range(1, len(parts)):
            thread = threading.Thread(target=run_part, args=(index,), name="restride")
            thread.start()
            started.append(thread)
        if parts:
            run_part(0)
    finally:
        for thread in started:
            thread.join()
    if errors:
        raise errors[0]
