"""Plans a gather: the few 16-byte loads from a tile's source that hold one vector of its output."""

from collections.abc import Sequence
from typing import NamedTuple

from restride._backends.cpu.sizes import LANE

Byte = tuple[tuple[int, ...], int]  # A row of the tile's source, and a byte offset in that row.


class GatherPlan(NamedTuple):
    loads: list[list[Byte]]  # For each register to load, the place where each of its lanes starts.
    picks: list[tuple[int, int]]  # For each byte of the output, its register and its byte there.


def plan_gather(wanted: Sequence[Byte], row_start: int, row_end: int) -> GatherPlan:
    """Chooses loads that cover the `wanted` bytes and stay between `row_start` and `row_end`."""
    lanes = [wanted[start : start + LANE] for start in range(0, len(wanted), LANE)]
    # There are three ways to fill a register: every lane gets the same 16 bytes, the lanes get
    # consecutive bytes, or each lane is loaded separately. The first two take a single instruction,
    # so they win when they need no more registers than the third.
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
    """Returns the starts of the fewest 16-byte loads that cover these bytes and end in the row."""
    loads: list[Byte] = []
    for row, at in sorted(wanted):
        if not loads or loads[-1][0] != row or at >= loads[-1][1] + LANE:
            loads.append((row, min(at, row_end - LANE)))
    return loads
