"""Collects a block's dense output in the scratch buffer, and streams it out in whole lines."""

from restride._backends.cpu.kernels.line_writer import LineWriter
from restride._backends.cpu.llvm.builder import Builder, Value, vector
from restride._backends.cpu.sizes import LINE


class Stage:
    """The buffer holds the output from the line at `self._base` on. The block begins at `start`."""

    def __init__(self, b: Builder, buffer: Value, start: Value, least: int) -> None:
        self._b, self._buffer, self._start, self._least = b, buffer, start, least
        self._base, self._end = b.variable(start & -LINE), b.variable(start)

    def place_of(self, address: Value) -> Value:
        return self._buffer + (address - self._base.get())

    def written(self, end: Value) -> None:
        """Notes that the output up to `end` is in the buffer, and drains it if that is enough."""
        b, stop = self._b, end & -LINE
        self._end.set(end)
        with b.when(end - self._base.get() >= self._least):
            self._writer(stop).stream()
            b.store(b.load(vector(LINE, "i8"), self.place_of(stop)), self._buffer)
            self._base.set(stop)

    def finish(self) -> None:
        self._writer(self._end.get()).write(True)

    def _writer(self, stop: Value) -> LineWriter:
        first = self._b.maximum(self._base.get(), self._start)
        return LineWriter(first, stop - first, self.place_of(first).__add__)
