"""The public `Window`, a box of coordinates that selects a part of an output."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from restride._support.arguments import MAX_BYTES, as_integer, resolve_axis, shown
from restride._support.errors import Naming, mismatch


@dataclass(frozen=True, init=False)
class Window:
    """A frozen box with one `range` per axis. Iterating gives its coordinates in C order.

    >>> window = rs.Window([range(0, 2), range(0, 8, 4)])
    >>> list(window)
    [(0, 0), (0, 4), (1, 0), (1, 4)]
    >>> [part.slices[0] for part in window.split(2)]
    [slice(0, 1, 1), slice(1, 2, 1)]
    """

    ranges: tuple[range, ...]

    def __init__(self, ranges: Iterable[range]) -> None:
        sides = tuple(ranges) if isinstance(ranges, Iterable) else None
        if sides is None or not all(map(_is_side, sides)):
            with Naming("Window"):
                expected = "rising ranges of coordinates from 0 up, one for each axis"
                raise mismatch("ranges", shown(sides or ranges), expected)
        vars(self)["ranges"] = sides

    @property
    def slices(self) -> tuple[slice, ...]:
        """The index that selects this box from an array."""
        return tuple(slice(side.start, side.stop, side.step) for side in self.ranges)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return _coordinates(self.ranges) if all(self.ranges) else iter(())

    def split(self, n: int, axis: int | None = None) -> list["Window"]:
        """At most `n` non-empty parts of nearly equal size that cover this window once.

        Without `axis` it cuts the outermost axis that has `n` coordinates, or else the longest.
        """
        lengths = [len(side) for side in self.ranges]
        with Naming("Window.split"):
            n = as_integer(n, "n", 1)
            if axis is not None:
                axis = resolve_axis(as_integer(axis, "axis"), len(lengths))
        if not lengths or 0 in lengths:
            return [] if lengths else [self]
        if axis is None:
            axis = max(range(len(lengths)), key=lambda axis: min(lengths[axis], n))
        side, length = self.ranges[axis], lengths[axis]
        n = min(n, length)
        parts = (side[length * part // n : length * (part + 1) // n] for part in range(n))
        return [Window((*self.ranges[:axis], part, *self.ranges[axis + 1 :])) for part in parts]


def _is_side(side: object) -> bool:
    return (
        isinstance(side, range)
        and side.step > 0
        and all(0 <= end <= MAX_BYTES for end in (side.start, side.stop))
    )


def _coordinates(ranges: tuple[range, ...]) -> Iterator[tuple[int, ...]]:
    # `itertools.product` would first copy every range into memory.
    if not ranges:
        yield ()
        return
    for outer in _coordinates(ranges[:-1]):
        for last in ranges[-1]:
            yield (*outer, last)
