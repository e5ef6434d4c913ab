"""Reads the widths and the constants of `pad`, in each form that NumPy takes."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from restride._ir.view import Shape
from restride._support.arguments import MAX_RANK, as_integer, as_integers, resolve_axis, shown
from restride._support.errors import mismatch

_ROWS = frozenset([list, tuple])


class Pairs(NamedTuple):
    """An argument that broadcasts, as NumPy's do, to (before, after) for each axis."""

    name: str
    shape: Shape
    values: tuple[Any, ...]

    @staticmethod
    def parse(given: Any, name: str, convert: Callable[[Any, str], Any], depth: int = 0) -> "Pairs":
        if isinstance(given, (np.ndarray, np.generic)) or getattr(given, "ndim", False):
            table = np.asarray(given)  # Its elements keep their bits.
            return Pairs(name, table.shape, tuple([convert(value, name) for value in table.flat]))
        if not isinstance(given, (list, tuple, range)):
            return Pairs(name, (), (convert(given, name),))
        if len(given) > MAX_RANK or depth == 2:
            raise mismatch(name, shown(given), "numbers in pairs")
        rows = [Pairs.parse(row, name, convert, depth + 1) for row in given]
        if len({row.shape for row in rows}) > 1:
            raise mismatch(name, shown(given), "numbers in pairs")
        values = tuple([value for row in rows for value in row.values])
        return Pairs(name, (len(rows), *(rows[0].shape if rows else ())), values)

    def per_axis(self, rank: int) -> list[tuple[Any, Any]]:
        values = self.values
        if self.shape in ((), (1,), (2,), (1, 1), (1, 2)):
            return [(values[0], values[-1])] * rank
        if self.shape == (rank, 2):
            return list(zip(values[::2], values[1::2], strict=True))
        if self.shape == (rank, 1):
            return list(zip(values, values, strict=True))
        expected = f"one value, one pair, or a pair for each of {rank} axes"
        raise mismatch(f"the shape of {self.name}", self.shape, expected)


def parse_widths(given: Any) -> Pairs:
    """A loader passes new widths at every call, so a list of plain pairs is read in bulk."""
    if type(given) in _ROWS and len(given) <= MAX_RANK and _ROWS.issuperset(map(type, given)):
        values = tuple(chain.from_iterable(given))
        if set(map(len, given)) == {2} and set(map(type, values)) == {int} and min(values) >= 0:
            return Pairs("pad_width", (len(given), 2), values)
    return Pairs.parse(given, "pad_width", lambda value, name: as_integer(value, name, 0))


class WidthsByAxis(NamedTuple):
    """A mapping from an axis to one width or a pair. The other axes get none."""

    axes: Shape
    values: Shape  # Two for each axis.

    @staticmethod
    def parse(given: Mapping[Any, Any]) -> "WidthsByAxis":
        pairs = [as_integers(pair, "pad_width", 0) for pair in given.values()]
        if any(len(pair) not in (1, 2) for pair in pairs):
            raise mismatch("pad_width", shown(given), "one width or a pair for each named axis")
        values = tuple([width for pair in pairs for width in (pair[0], pair[-1])])
        return WidthsByAxis(as_integers(list(given), "pad_width"), values)

    def per_axis(self, rank: int) -> list[tuple[int, int]]:
        widths = [(0, 0)] * rank
        for at, axis in enumerate(self.axes):
            widths[resolve_axis(axis, rank, "pad_width")] = (
                self.values[2 * at],
                self.values[2 * at + 1],
            )
        return widths
