"""Shifts axes in a circle."""

from collections.abc import Hashable, Iterator
from copy import copy
from functools import lru_cache
from math import prod
from typing import Any

from restride._ir.move import Digit, Move, Unravel
from restride._ir.view import Shape, View, dense_strides
from restride._support.arguments import Integers, as_axes, as_integers, resolve_axis
from restride._support.errors import mismatch

from .namespace import Namespace
from .operation import Call, UnaryOperation


def _summed(shifts: Shape, axes: Shape, rank: int) -> tuple[Shape, Shape]:
    """The distinct axes, and the whole shift of each."""
    totals: dict[int, int] = {}
    for shift, axis in zip(shifts, axes, strict=True):
        place = resolve_axis(axis, rank)
        totals[place] = totals.get(place, 0) + shift
    return tuple(totals), tuple(totals.values())


_remembered = lru_cache(maxsize=256)(_summed)


class Roll(UnaryOperation):
    name = "roll"

    def __init__(self, shift: Integers, axis: Integers | None = None) -> None:
        shifts = as_integers(shift, "shift")
        axes = (0,) if axis is None else as_axes(axis, "axis")
        if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
            raise mismatch("shift", shifts, f"one number, or one for each axis of {axes}")
        count = len(axes) if len(shifts) == 1 else len(shifts)
        self.shifts = shifts * count if len(shifts) == 1 else shifts
        self.axes = axes * count if len(axes) == 1 else axes
        self.is_flat = axis is None

    def numbers(self) -> Shape:
        return self.shifts

    def with_numbers(self, numbers: Shape) -> "Roll":
        twin = copy(self)
        twin.shifts = numbers
        return twin

    def without_numbers(self) -> Hashable:
        return Roll, self.axes, self.is_flat

    def _by_axis(self, rank: int) -> tuple[Shape, Shape]:
        rank = 1 if self.is_flat else rank
        try:
            return _remembered(self.shifts, self.axes, rank)
        except TypeError:  # A symbolic shift has no hash.
            return _summed(self.shifts, self.axes, rank)

    def infer(self, shape: Shape) -> Shape:
        self._by_axis(len(shape))
        return shape

    def _cuts(self, shape: Shape) -> list[tuple[int, int]]:
        """Each axis that moves, with how many of its entries come round to the front."""
        pairs = zip(*self._by_axis(len(shape)), strict=True)
        return [(axis, shift % shape[axis]) for axis, shift in pairs if shift % shape[axis]]

    def lower(self, src: View, dst: View) -> list[Move]:
        if self.is_flat:
            return _flat_moves(src, dst, sum(self.shifts) % prod(src.shape))
        boxes = [(dst, src)]
        for axis, moved in self._cuts(src.shape):
            kept = src.shape[axis] - moved
            if moved == kept == 1:  # A flip does the same with half as many boxes.
                boxes = [(to, source.flip([axis])) for to, source in boxes]
                continue
            boxes = [
                (to.narrow(axis, start, count), source.narrow(axis, origin, count))
                for to, source in boxes
                for start, origin, count in ((0, kept, moved), (moved, 0, kept))
            ]
        return [Move.between(to, source) for to, source in boxes]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        axes, shifts = self._by_axis(x.ndim)
        if not self.is_flat:
            return xp.rolled(x, shifts, axes, dtype, out)
        if out is None:
            return xp.as_shape(xp.rolled(xp.flat(x), shifts, axes, dtype, None), x.shape)
        return xp.dense(xp.rolled(xp.flat(x), shifts, axes, None, None), dtype, out, x.shape)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        back = tuple([-shift for shift in self.shifts])
        return call(Roll, (back, None if self.is_flat else self.axes), gradient)

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return None if self.is_flat or axis in self._by_axis(len(shape))[0] else axis


def _flat_moves(src: View, dst: View, moved: int) -> list[Move]:
    """Each element comes from its own count in C order, shifted."""
    if not moved:
        return [Move.between(dst, src)]
    size, moves = prod(src.shape), []
    strides = dense_strides(src.shape, src.dtype.itemsize)
    is_dense = src.has_strides(strides)
    unravel = Unravel(src.origin, tuple(map(Digit, src.shape, src.strides)))
    for start, stop, shift in ((0, moved, size - moved), (moved, size, -moved)):
        if is_dense:
            whole = View(src.shape, strides, src.dtype, src.origin + shift * src.dtype.itemsize)
        else:
            whole = View(src.shape, dense_strides(src.shape, 1), src.dtype, shift)
        for to, source in _boxes_between(dst, whole, start, stop):
            moves.append(Move.between(to, source)._replace(read=None if is_dense else unravel))
    return moves


def _boxes_between(dst: View, src: View, start: int, stop: int) -> Iterator[tuple[View, View]]:
    """Covers the elements from `start` up to `stop`, in C order, with at most two boxes an axis."""
    row = prod(dst.shape[1:])
    first, last = -(-start // row), stop // row
    if first < last:
        yield dst.narrow(0, first, last - first), src.narrow(0, first, last - first)
    for at in sorted({first - 1, last}):
        low, high = max(start - at * row, 0), min(stop - at * row, row)
        if low < high:
            yield from _boxes_between(dst.select(0, at), src.select(0, at), low, high)
