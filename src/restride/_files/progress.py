"""Reports a job of several passes as one count of the result's bytes."""

from collections.abc import Callable

Progress = Callable[[int, int], object]


class Tally:
    """`passes` must be final before the first `advance`."""

    def __init__(self, progress: Progress | None, elements: int, itemsize: int) -> None:
        self._progress, self._itemsize, self._total = progress, itemsize, elements * itemsize
        self._done, self.passes = 0, 1

    def advance(self, elements: int) -> None:
        self._done += elements * self._itemsize
        if self._progress is not None:
            self._progress(self._done // self.passes, self._total)
