"""Numbers the points of some loops, so that each thread can find its own."""

from collections.abc import Iterator, Sequence
from math import inf, prod

from restride._ir.move import Loop
from restride._support.integers import ceil_div

from .source import Source, moved

# Whether a point exists, its position on each loop, and its operands.
Point = tuple[str, list[str], list[str]]


def in_memory_order(loops: Sequence[Loop], operand: int) -> list[Loop]:
    """Neighbouring threads then have neighbouring elements of this operand."""
    return sorted(loops, key=lambda loop: -(abs(loop.strides[operand]) or inf))


def divisor(extent: int) -> tuple[int, int, int]:
    """Returns an extent, and the multiplier and the shift that divide a number under 2^31 by it.

    The method is Granlund and Montgomery's.
    """
    shift = (extent - 1).bit_length()
    return extent, (((1 << shift) - extent) << 32) // extent + 1, shift


class Odometer:
    """Emits the division of a number into an index on each of some extents, outermost first."""

    def __init__(self, source: Source, extents: Sequence[int], kind: str) -> None:
        self._source, self._kind, self._rank = source, kind, len(extents)
        self._divisors = [self._divisor(extent) for extent in extents[1:]]

    def _divisor(self, extent: int) -> tuple[str, str]:
        """Returns an expression for the extent, and a template that divides by it."""
        name = self._source.number(extent, self._kind)
        if name.isdigit() or self._kind == "u64":
            return name, f"{{0}} / {name}"
        magic, shift = (self._source.value(number, "u32") for number in divisor(extent)[1:])
        return name, f"(MUL_HIGH({{0}}, {magic}) + {{0}}) >> {shift}"

    def indices(self, number: str) -> list[str]:
        let, indices = self._source.let, []
        for extent, quotient in reversed(self._divisors):
            rest = let(self._kind, quotient.format(number))
            indices.append(let(self._kind, f"{number} - {rest} * {extent}"))
            number = rest
        return [number, *reversed(indices)][: self._rank]


class Points:
    def __init__(
        self, source: Source, loops: Sequence[Loop], per_group: int, origin: Sequence[str] = ()
    ) -> None:
        """A thread may ask for a number that is up to `per_group` past the end."""
        self._source, self._per_group = source, per_group
        count = prod([loop.extent for loop in loops])
        self.kind, self.groups = source.counter_type(count + per_group), ceil_div(count, per_group)
        self.total, self._origin = source.value(count, self.kind), origin or source.origin()
        self._odometer = Odometer(source, [loop.extent for loop in loops], self.kind)
        self._strides = [source.strides(loop) for loop in loops]
        self.first_of_group = f"(({self.kind})a.first + GROUP) * {per_group}"

    def at(self, number: str) -> Point:
        """Emits a point, or the last one if it does not exist, so that no load needs a branch."""
        let = self._source.let
        number = let(self.kind, number)
        exists = f"{number} < {self.total}"
        places = self._odometer.indices(let(self.kind, f"{exists} ? {number} : {self.total} - 1"))
        return exists, places, self._source.named(moved(self._origin, places, self._strides))

    def of_thread(self) -> Iterator[Point]:
        """Emits a thread's share of its group's points, each one when it is asked for."""
        first = self._source.let(self.kind, f"{self.first_of_group} + thread")
        for distance in range(0, self._per_group, self._source.threads):
            yield self.at(f"{first} + {distance}")
