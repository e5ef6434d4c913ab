"""Chooses the tile: the box of elements that a microkernel moves through registers on each turn.

Shuffles are cheap only within a 16-byte *lane* of a register. Each element takes one *position* in
a lane, and positions have a power-of-two size, so a position's number is a few bits. Each such
*bit* is one binary digit of one loop's index.

The tile takes bits from the source's innermost loops until a lane is full, and does the same for
the destination. Several short axes can therefore share a lane, and an axis of extent 3 is padded to
4 with unused positions. A wider register holds several lanes that are all shuffled alike, and the
*wide* bits say which lane an element is in. `kernels/shuffle.py` emits a tile's code.
"""

from collections.abc import Sequence
from functools import lru_cache

from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LANE, LINE
from restride._backends.cpu.specs.copying import Axis, Bit, Tile
from restride._ir.move import DST, SRC, Loop
from restride._support.integers import ceil_div, ceil_power_of_two
from restride._support.named_tuple import NamedTuple
from restride._support.replay import decisive


class _Chain(NamedTuple):
    """One side's innermost loops: their strides by loop number, and the bits that fill a lane."""

    strides: dict[int, int]
    bits: list[Bit]


@decisive
def choose_tile(
    loops: Sequence[Loop], by_src: list[int], itemsize: int, vector_bytes: int, run_growth: int
) -> tuple[Tile, list[int]]:
    """Returns a tile for simplified loops, and the number of the loop behind each of its axes.

    `run_growth` is how many times a small tile may double its runs in the destination, at the price
    of more source rows.
    """
    # Drop the details that cannot affect the choice, so that more moves hit the cache.
    far = LANE + 1
    essentials = [
        (
            extent if extent <= tuning.LONG_LOOP else _like_extent(extent),
            (dst if dst < far else far, src if -far < src < far else far),
        )
        for extent, (dst, src) in loops
    ]
    return _choose(tuple(essentials), tuple(by_src), itemsize, vector_bytes, run_growth)


@lru_cache(maxsize=4096)
def _like_extent(extent: int) -> int:
    """Returns one of a few extents, along which a tile can grow as far as along this long one."""
    step = tuning.MAX_TILE_EXTENT if extent >= 8 * tuning.MAX_TILE_EXTENT else LANE
    while step < tuning.MAX_TILE_EXTENT and _can_double(extent, step):
        step *= 2
    return 3 * step


@lru_cache(maxsize=1024)
def _choose(
    essentials: tuple[tuple[int, tuple[int, int]], ...],
    order: tuple[int, ...],
    itemsize: int,
    vector_bytes: int,
    run_growth: int,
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
    # Small elements already read 8 or 16 source rows at once, and twice as many are slower. So they
    # widen the tile along the source.
    widening = by_src if itemsize <= 2 and not run_growth else unfinished + by_src
    while LANE << len(wide) < vector_bytes and (bit := _grow(loops, extents, widening)):
        wide.append(bit)
    registers = max(ceil_power_of_two(itemsize) << len(lane_bits), LANE) // LANE
    for _ in range(run_growth):
        if registers < tuning.MIN_TILE_REGISTERS and _grow(loops, extents, unfinished):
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
    """Returns a tile of whole output lines, one for each element in a lane of the source.

    It has at least `tuning.MIN_TILE_LINES` lines.
    """
    per_lane = LANE // itemsize
    across = Axis(max(per_lane, tuning.MIN_TILE_LINES), (None, src_stride))
    along = Axis(LINE // itemsize, (itemsize, None))
    lane = [1 << digit for digit in range(per_lane.bit_length() - 1)]
    wide = [per_lane << digit for digit in range((vector_bytes // LANE).bit_length() - 1)]
    dst_bits, src_bits = (tuple(Bit(axis, weight) for weight in lane) for axis in (1, 0))
    return Tile(itemsize, (across, along), (dst_bits, src_bits), tuple(Bit(1, w) for w in wide))


def _chain(loops: Sequence[Loop], order: list[int], side: int, itemsize: int) -> _Chain:
    """Takes loops in `order` while they fit in a lane. A load may span gaps; a store may not."""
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
    """Doubles the tile along the first loop that has room, and returns the new bit, if any."""
    for at in order:
        if _can_double(loops[at].extent, step := extents[at]):
            extents[at] *= 2
            return Bit(at, step)
    return None


def _can_double(whole: int, step: int) -> bool:
    covered, then_covered = ceil_div(whole, step), 2 * ceil_div(whole, 2 * step)
    return 2 * step <= whole and then_covered <= covered * tuning.MAX_ADDED_OVERLAP
