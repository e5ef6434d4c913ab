"""A move as one launch sees it: few arrays, byte offsets in them, and elements that it can load."""

from collections.abc import Iterator, Sequence
from math import gcd
from typing import NamedTuple

from restride._core.clip import clip
from restride._core.moves import DST, SRC, Digit, Loop, Move
from restride._core.simplify import simplify
from restride._core.view import SLOT, split_address

VECTOR = 16
# `DST` and `SRC` hold byte offsets. The array of side `s` is in column `ARRAY + s`.
ARRAY = 2
COUNT = 4


class Work(NamedTuple):
    """`move` has the columns above, and an `itemsize` that is a power of two."""

    move: Move
    slots: tuple[int, ...]  # The call's slot for each array of the launch.
    alignments: tuple[int, int]  # Of the arrays' addresses, per side.
    digits: tuple[Digit, ...]  # If any, they turn column `COUNT` into a further source offset.

    def spans_arrays(self, side: int) -> bool:
        return any(loop.strides[ARRAY + side] for loop in self.move.loops)


def alignment_of(*numbers: int) -> int:
    return gcd(VECTOR, *numbers)


def split_by_arrays(move: Move, most: int) -> Iterator[Move]:
    """Parts of a move that each use at most so many arrays on each side."""
    for side in (DST, SRC):
        low, high = (split_address(address)[0] for address in move.reach(side))
        if high - low >= most:
            for first in range(low, high + 1, most):
                start = first * SLOT - SLOT // 2
                for part in clip([move], side, start, start + most * SLOT):
                    yield from split_by_arrays(simplify(part), most)
            return
    yield move


def prepare(move: Move, alignments: tuple[int, int]) -> Iterator[Work]:
    digits = move.unravel.digits if move.unravel else ()
    if move.unravel:
        loops = tuple(Loop(extent, (dst, 0, count)) for extent, (dst, count) in move.loops)
        origin = (move.origin[DST], move.unravel.origin, move.origin[SRC])
        move = move._replace(loops=loops, origin=origin, unravel=None)
    move, slots = _with_array_columns(move)
    offsets = [*move.origin[:ARRAY], *(s for loop in move.loops for s in loop.strides[:ARRAY])]
    unit = alignment_of(move.itemsize, *alignments, *offsets, *(d.stride for d in digits))
    for part in _in_units(move, unit):
        yield Work(part, slots, alignments, digits)


def _with_array_columns(move: Move) -> tuple[Move, tuple[int, ...]]:
    def split(columns: Sequence[int], shifts: Sequence[int] = (0, 0)) -> tuple[int, ...]:
        (dst_slot, dst), (src_slot, src) = map(split_address, columns[:ARRAY])
        return dst, src, dst_slot + shifts[DST], src_slot + shifts[SRC], *columns[ARRAY:]

    slots: list[int] = []
    shifts = [0, 0]
    for side in (DST,) if move.fill is not None else (DST, SRC):
        low, high = (split_address(address)[0] for address in move.reach(side))
        shifts[side] = len(slots) - low
        slots += range(low, high + 1)
    loops = tuple(Loop(extent, split(strides)) for extent, strides in move.loops)
    return move._replace(loops=loops, origin=split(move.origin, shifts)), tuple(slots)


def _in_units(move: Move, unit: int) -> Iterator[Move]:
    """Cuts the element into units, which a further loop walks."""
    count, fill = move.itemsize // unit, move.fill
    if fill is not None and fill != fill[:unit] * count:
        for start in range(0, len(fill), unit):
            origin = (move.origin[DST] + start, *move.origin[SRC:])
            yield move._replace(origin=origin, itemsize=unit, fill=fill[start : start + unit])
        return
    rest = (0,) * (len(move.origin) - ARRAY)
    inner = [Loop(count, (unit, 0 if fill else unit, *rest))] * (count > 1)
    yield move._replace(loops=(*move.loops, *inner), itemsize=unit, fill=fill and fill[:unit])
