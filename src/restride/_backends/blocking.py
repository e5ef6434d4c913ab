"""Chooses the size of a block, for the CPU and the GPU.

A *block* is a box of a move's loops that is small enough for a cache or for shared memory. A *run*
is a stretch of it that is contiguous on one side. Memory is fastest in long runs, so the block
grows along the destination's innermost loops and then along the source's, until both runs reach
their goals. If it is then too large, the longer goal is reduced and the search starts again.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, inf, prod

from restride._ir.move import SRC, Loop
from restride._support.integers import ceil_div, ceil_power_of_two
from restride._support.named_tuple import NamedTuple
from restride._support.replay import opaque

_VECTOR = 16
# With this many blocks, the overlap of the last one no longer matters.
_MANY_BLOCKS = 24
_GOOD_ENOUGH = 1.04


class BlockGoal(NamedTuple):
    """The run lengths and the block size to aim for, all in bytes.

    Runs are shortened to keep the block under `most`, and extended to bring it up to `least`. Where
    possible, they are multiples of `granule`.
    """

    dst_run: int
    src_run: int
    least: int
    most: int
    granule: int = 32


def source_order(loops: Sequence[Loop]) -> list[int]:
    """Returns loop numbers by rising source stride. Broadcast loops read nothing, and come last."""
    strides = [abs(loop.strides[SRC]) or inf for loop in loops]
    return sorted(range(len(loops) - 1, -1, -1), key=strides.__getitem__)


@opaque
def choose_block(
    loops: Sequence[Loop], by_src: list[int], itemsize: int, goal: BlockGoal
) -> tuple[int, ...]:
    """Returns the block's extent on each of the simplified loops."""
    by_dst = range(len(loops) - 1, -1, -1)
    dst_run, src_run, least, most, granule = goal
    while True:
        extents = [1] * len(loops)
        _extend(loops, extents, by_dst, itemsize, dst_run, granule)
        _extend(loops, extents, by_src, itemsize, src_run, granule)
        if prod(extents) * itemsize <= most or dst_run == src_run == 1:
            break
        if src_run >= dst_run:
            src_run = src_run * 3 // 4 or 1
        else:
            dst_run = dst_run * 3 // 4 or 1
    for at in by_dst:
        factor = least // (prod(extents) * itemsize)
        if factor < 2:
            break
        extents[at] = _even_share(loops[at].extent, extents[at] * factor, granule, granule)
    return tuple(extents)


def _extend(
    loops: Sequence[Loop],
    extents: list[int],
    order: Sequence[int],
    run: int,
    goal: int,
    granule: int,
) -> None:
    """Grows the block along one side until its run has about `goal` bytes."""
    for at in order:
        whole = loops[at].extent
        wanted = (goal + run // 2) // run
        if wanted >= whole:
            extents[at] = whole
        elif wanted > extents[at]:
            extents[at] = max(extents[at], _share_of_runs(whole, wanted, run, granule))
        if extents[at] < whole:
            return
        run *= whole


@lru_cache(maxsize=4096)
def _share_of_runs(whole: int, wanted: int, run: int, granule: int) -> int:
    """Returns an even share of a loop whose iterations each add `run` bytes to a run."""
    fine, coarse = _VECTOR // gcd(run, _VECTOR), ceil_power_of_two(ceil_div(granule, run))
    return _even_share(whole, wanted, coarse if coarse <= wanted else fine, fine)


@lru_cache(maxsize=4096)
def _even_share(whole: int, wanted: int, coarse: int, fine: int) -> int:
    """Returns an extent near `wanted` whose last, overlapping block repeats the least work.

    It is a multiple of `coarse`, or of `fine` if that repeats much less.
    """
    if 2 * whole <= 3 * wanted:
        return whole
    while coarse > wanted:
        coarse //= 2
    if whole >= _MANY_BLOCKS * wanted:
        return wanted - wanted % coarse
    # Every new shape comes here, so this loop calls no function, and stops at a good enough extent.
    best, least_cost, nearest = wanted, inf, -(-whole // wanted)
    for count in (nearest, nearest - 1, nearest + 1):
        share = -(-whole // count)
        for extent in (share + -share % coarse, share - share % coarse, share + -share % fine):
            extent = extent if extent < whole else whole
            if wanted <= 2 * extent <= 4 * wanted:
                # The relative work, with small penalties for missing the goal or the granule.
                cost = (whole + -whole % extent) / whole + 0.05 * abs(extent - wanted) / wanted
                cost += 0.06 if extent % coarse and extent < whole else 0
                if cost < _GOOD_ENOUGH:
                    return extent
                if cost < least_cost:
                    best, least_cost = extent, cost
    return best
