"""Reports a job of several passes as one count of the result's bytes."""

from collections.abc import Callable

Progress = Callable[[int, int], object]


class Tally:
    """The work is `passes` times the result, and then `further_elements`, such as coarser levels.

    Both must be final before the first `advance`.
    """

    def __init__(self, progress: Progress | None, elements: int, itemsize: int) -> None:
        self._progress, self._elements, self._total = progress, elements, elements * itemsize
        self._done, self.passes, self.further_elements = 0, 1, 0

    def advance(self, elements: int) -> None:
        self._done += elements
        if self._progress is not None:
            work = self._elements * self.passes + self.further_elements
            self._progress(self._done * self._total // max(work, 1), self._total)
