"""Finds the 16-byte windows on a tile's source from which one vector can be gathered."""

from collections.abc import Sequence
from typing import NamedTuple

from restride._backends.cpu.sizes import LANE

Byte = tuple[tuple[int, ...], int]  # A row of the source, and an offset in it.


class GatherPlan(NamedTuple):
    loads: list[list[Byte]]  # For each register to load, where each of its lanes starts.
    picks: list[tuple[int, int]]  # For each byte of the vector, a register and a byte in it.


def plan_gather(wanted: Sequence[Byte], row_start: int, row_end: int) -> GatherPlan:
    lanes = [wanted[start : start + LANE] for start in range(0, len(wanted), LANE)]
    # The same window in all lanes is one load, and so are windows that follow each other.
    shared = [_cover(wanted, row_end)] * len(lanes)
    first = _cover(
        [(row, at - n * LANE) for n, lane in enumerate(lanes) for row, at in lane],
        row_end - len(wanted) + LANE,
    )
    following = [[(row, at + n * LANE) for row, at in first] for n in range(len(lanes))]
    apart = [_cover(lane, row_end) for lane in lanes]
    can_follow = all(at >= row_start for _, at in first)
    choices = [shared, following, apart] if can_follow else [shared, apart]
    covers = min(choices, key=lambda covers: max(map(len, covers)))
    loads = [
        [cover[min(n, len(cover) - 1)] for cover in covers] for n in range(max(map(len, covers)))
    ]
    picks = [
        next(
            (register, number * LANE + at - start)
            for register, (start_row, start) in enumerate(cover)
            if start_row == row and start <= at < start + LANE
        )
        for number, (lane, cover) in enumerate(zip(lanes, covers, strict=True))
        for row, at in lane
    ]
    return GatherPlan(loads, picks)


def _cover(wanted: Sequence[Byte], row_end: int) -> list[Byte]:
    """The fewest windows that hold these bytes and end inside the row."""
    loads: list[Byte] = []
    for row, at in sorted(wanted):
        if not loads or loads[-1][0] != row or at >= loads[-1][1] + LANE:
            loads.append((row, min(at, row_end - LANE)))
    return loads
