"""Keeps evenly spaced entries of each axis. Only chains need it: an array is cropped by a view."""

from collections.abc import Hashable
from typing import Any

from restride._ir.move import Move
from restride._ir.view import Shape, View

from .namespace import Namespace
from .operation import UnaryOperation


class Crop(UnaryOperation):
    name = "slice"

    def __init__(self, starts: Shape, counts: Shape, steps: Shape) -> None:
        """Each has an entry for each axis. The steps are positive, and the entries exist."""
        self.starts, self.counts, self.steps = starts, counts, steps

    def numbers(self) -> Shape:
        return self.starts + self.counts

    def with_numbers(self, numbers: Shape) -> "Crop":
        return Crop(numbers[: len(self.steps)], numbers[len(self.steps) :], self.steps)

    def without_numbers(self) -> Hashable:
        return Crop, self.steps

    def infer(self, shape: Shape) -> Shape:
        return self.counts

    def lower(self, src: View, dst: View) -> list[Move]:
        for axis, entries in enumerate(zip(self.starts, self.counts, self.steps, strict=True)):
            src = src.narrow(axis, *entries)
        return [Move.between(dst, src)]

    def index(self) -> tuple[slice, ...]:
        entries = zip(self.starts, self.counts, self.steps, strict=True)
        return tuple([slice(at, at + (count - 1) * step + 1, step) for at, count, step in entries])

    def viewed(self, xp: Namespace, x: Any) -> Any:
        return x[self.index()]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        return xp.dense(x[self.index()], dtype, out)
