"""Collects a block's dense output in the scratch buffer, and streams it out in whole lines."""

from restride._backends.cpu.kernels.line_writer import copy_short
from restride._backends.cpu.llvm.builder import Builder, Value, vector
from restride._backends.cpu.sizes import LINE

_LINE = vector(LINE, "i8")


class Stage:
    """The buffer holds the output from the line at `self._base` on. The block begins at `start`."""

    def __init__(self, b: Builder, buffer: Value, start: Value, least: int) -> None:
        self._b, self._buffer, self._start, self._least = b, buffer, start, least
        self._base, self._end = b.variable(start & -LINE), b.variable(start)

    def place_of(self, address: Value) -> Value:
        return self._buffer + (address - self._base.get())

    def written(self, end: Value) -> None:
        """Notes that the output up to `end` is in the buffer, and drains it if that is enough."""
        self._end.set(end)
        with self._b.when(end - self._base.get() >= self._least):
            self._drain()

    def finish(self) -> None:
        self._drain()
        first = self._b.maximum(self._base.get(), self._start)
        copy_short(self._b, first, self.place_of(first), self._end.get() - first)

    def _drain(self) -> None:
        b, base, stop = self._b, self._base.get(), self._end.get() & -LINE
        with b.when(base < stop):
            whole = b.maximum(base, (self._start + (LINE - 1)) & -LINE)
            with b.when(base < whole):  # Another block has the rest of the first line.
                copy_short(b, self._start, self.place_of(self._start), whole - self._start)
            with b.loop(stop, whole, LINE) as line:
                b.stream(b.load(_LINE, self.place_of(line)), line)
            b.store(b.load(_LINE, self.place_of(stop)), self._buffer)
            self._base.set(stop)
