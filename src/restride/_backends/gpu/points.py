"""Numbers the points of some loops, so that each thread can find its own."""

from collections.abc import Sequence
from math import inf, prod

from restride._ir.move import Loop

from .source import Odometer, Source, moved


def in_memory_order(loops: Sequence[Loop], operand: int) -> list[Loop]:
    """Neighbouring threads then have neighbouring elements of this operand."""
    return sorted(loops, key=lambda loop: -(abs(loop.strides[operand]) or inf))


class Points:
    def __init__(self, source: Source, loops: Sequence[Loop], spare: int) -> None:
        """A thread may ask for a number that is up to `spare` past the end."""
        self._source, self.count = source, prod([loop.extent for loop in loops])
        self.kind = source.counter_type(self.count + spare)
        self.total = source.value(self.count, self.kind)
        self._odometer = Odometer(source, [loop.extent for loop in loops], self.kind)
        self._strides = [source.strides(loop) for loop in loops]

    def first_of_group(self, per_group: int) -> str:
        return f"(({self.kind})a.first + GROUP) * {per_group}"

    def at(self, start: Sequence[str], number: str) -> tuple[list[str], list[str]]:
        """Emits a point's position on each loop, and its operands."""
        places = self._odometer.indices(number)
        return places, self._source.named(moved(start, places, self._strides))

    def clamped(self, number: str) -> tuple[str, str]:
        """Emits whether a point exists, and the last one if not, so that no load needs a branch."""
        number = self._source.let(self.kind, number)
        exists = f"{number} < {self.total}"
        return exists, self._source.let(self.kind, f"{exists} ? {number} : {self.total} - 1")
