"""Chooses the tile that a kernel moves through vector registers at each turn.

Shuffles are cheap only within a 16-byte *lane*. An element takes a power-of-two *slot* in a lane,
so the slot's number is a few bits. Each *bit* is one binary digit of one loop's index. The tile
takes bits from the source's innermost loops until a lane is full, and likewise from the
destination's. So short axes share a lane, and one like 3 is padded to 4 with unused slots.
A wider register holds several lanes that do the same, told apart by the *wide* bits.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LANE, LINE
from restride._ir.move import DST, SRC, Loop
from restride._support.integers import ceil_div, ceil_power_of_two


class Bit(NamedTuple):
    axis: int
    weight: int


class Axis(NamedTuple):
    """`strides` has, per side, a stride that is compiled in, or None for one given at run time."""

    extent: int
    strides: tuple[int | None, int | None]


class Tile(NamedTuple):
    itemsize: int
    axes: tuple[Axis, ...]
    lane_bits: tuple[tuple[Bit, ...], tuple[Bit, ...]]  # Per side, lowest first.
    wide_bits: tuple[Bit, ...]

    @property
    def nbytes(self) -> int:
        return self.itemsize * prod([axis.extent for axis in self.axes])

    def describe(self) -> str:
        shape = " x ".join(str(axis.extent) for axis in reversed(self.axes)) or "1"
        return f"tile {shape} of {self.itemsize}-byte elements"


class _Chain(NamedTuple):
    """The innermost loops of one side: their strides by position, and the lane's bits."""

    strides: dict[int, int]
    bits: list[Bit]


def choose_tile(
    loops: Sequence[Loop], by_src: list[int], itemsize: int, vector_bytes: int, whole_lines: bool
) -> tuple[Tile, list[int]]:
    """A tile for simplified loops, and the position of the loop behind each of its axes.

    `whole_lines` asks for longer runs in the destination, at the price of more source rows.
    """
    far = LANE + 1
    essentials = [
        (min(extent, tuning.LONG_LOOP), (min(dst, far), src if abs(src) < far else far))
        for extent, (dst, src) in loops
    ]
    return _choose(tuple(essentials), tuple(by_src), itemsize, vector_bytes, whole_lines)


@lru_cache(maxsize=1024)
def _choose(
    essentials: tuple[tuple[int, tuple[int, int]], ...],
    order: tuple[int, ...],
    itemsize: int,
    vector_bytes: int,
    whole_lines: bool,
) -> tuple[Tile, list[int]]:
    loops = [Loop(*loop) for loop in essentials]
    by_dst, by_src = list(reversed(range(len(loops)))), list(order)
    dst = _chain(loops, by_dst, DST, itemsize)
    repeated = [at for at in dst.strides if not loops[at].strides[SRC]]
    src = _chain(loops, [at for at in by_src if loops[at].strides[SRC]] + repeated, SRC, itemsize)

    extents = [1] * len(loops)
    lane_bits = {*dst.bits, *src.bits}
    for at, weight in lane_bits:
        extents[at] = max(extents[at], min(2 * weight, loops[at].extent))

    wide: list[Bit] = []
    unfinished = [at for at in by_dst if extents[at] < loops[at].extent][:1]
    # Reading 8 or 16 rows at once, and not twice as many, gained 10% on 1- and 2-byte matrices.
    widening = by_src if itemsize <= 2 and not whole_lines else unfinished + by_src
    while LANE << len(wide) < vector_bytes and (bit := _grow(loops, extents, widening)):
        wide.append(bit)
    registers = max(ceil_power_of_two(itemsize) << len(lane_bits), LANE) // LANE
    if whole_lines and registers < tuning.MIN_TILE_REGISTERS and _grow(loops, extents, unfinished):
        registers *= 2
    while registers < tuning.MIN_TILE_REGISTERS and _grow(loops, extents, by_src):
        registers *= 2

    positions = [at for at in by_dst if extents[at] > 1]

    def renamed(bits: list[Bit]) -> tuple[Bit, ...]:
        return tuple([Bit(positions.index(at), weight) for at, weight in bits])

    axes = [Axis(extents[at], (dst.strides.get(at), src.strides.get(at))) for at in positions]
    tile = Tile(itemsize, tuple(axes), (renamed(dst.bits), renamed(src.bits)), renamed(wide))
    return tile, positions


def line_tile(itemsize: int, src_stride: int, vector_bytes: int) -> Tile:
    """A line of the destination by a lane of the source, or by `MIN_LINES` if that is more."""
    per_lane = LANE // itemsize
    across = Axis(max(per_lane, tuning.MIN_TILE_LINES), (None, src_stride))
    along = Axis(LINE // itemsize, (itemsize, None))
    lane = [1 << digit for digit in range(per_lane.bit_length() - 1)]
    wide = [per_lane << digit for digit in range((vector_bytes // LANE).bit_length() - 1)]
    dst_bits, src_bits = (tuple(Bit(axis, weight) for weight in lane) for axis in (1, 0))
    return Tile(itemsize, (across, along), (dst_bits, src_bits), tuple(Bit(1, w) for w in wide))


def _chain(loops: Sequence[Loop], order: list[int], side: int, itemsize: int) -> _Chain:
    """Takes loops while they fit a lane. A load may span gaps; a store may not."""
    chain = _Chain({}, [])
    free_positions, span = LANE // ceil_power_of_two(itemsize), itemsize
    for at in order:
        extent, stride = loops[at].extent, loops[at].strides[side]
        if abs(stride) > LANE or (side == DST and stride != span):
            break
        chain.strides[at] = stride
        taken = 1
        while taken < extent and free_positions > 1:
            if span + (min(2 * taken, extent) - 1) * abs(stride) > LANE:
                break
            chain.bits.append(Bit(at, taken))
            taken, free_positions = 2 * taken, free_positions // 2
        if taken < extent:
            break
        span += (extent - 1) * abs(stride)
    return chain


def _grow(loops: Sequence[Loop], extents: list[int], order: list[int]) -> Bit | None:
    """Doubles the tile along the first loop with room, and gives the new bit."""
    for at in order:
        whole, step = loops[at].extent, extents[at]
        covered, then_covered = ceil_div(whole, step), 2 * ceil_div(whole, 2 * step)
        if 2 * step <= whole and then_covered <= covered * tuning.MAX_ADDED_OVERLAP:
            extents[at] *= 2
            return Bit(at, step)
    return None
