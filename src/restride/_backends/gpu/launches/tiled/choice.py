"""Chooses the size of a GPU tile. The numbers were fitted to random permutations on an H100."""

from math import prod

from restride._backends.blocking import BlockGoal, choose_block, source_order
from restride._backends.gpu.device_move import SECTOR, DeviceMove
from restride._backends.gpu.dialect import Limits
from restride._support.integers import ceil_div

from .layout import SEGMENT_BYTES, TileLayout, source_run

# Where rows are aligned, larger tiles gain nothing.
TILE = BlockGoal(dst_run=128, src_run=256, least=8 << 10, most=16 << 10, granule=128)
# Misaligned and short rows waste part of a cache line at each end, so they want other shapes.
OTHER_TILES = [
    TILE._replace(dst_run=dst, src_run=src, least=least << 10, most=most << 10)
    for dst, src, least, most in [
        (128, 512, 8, 16),
        (256, 128, 8, 16),
        (1024, 512, 8, 16),
        (512, 128, 16, 24),
        (512, 256, 16, 24),
        (1024, 128, 16, 24),
        (128, 128, 32, 44),
    ]
]
# The others are weighed when the usual tile's penalty is over this, and one must win by a margin.
_FAIR_PENALTY, _MARGIN = 0.35, 0.03
# A source run continues over a gap of up to this many bytes, which memory delivers anyway.
_MAX_GAP = 64
# A smaller move has too few tiles to hide a long one's time, so its tiles count the bytes written.
_MIN_BYTES_TO_FILL_DEVICE = 16 << 20


def choose_tile(device_move: DeviceMove, limits: Limits) -> TileLayout:
    usual = _layout(device_move, TILE, limits)
    penalty = _penalty(device_move, usual)
    if penalty <= _FAIR_PENALTY:
        return usual
    others = [_layout(device_move, goal, limits) for goal in OTHER_TILES]
    best = min(others, key=lambda layout: _penalty(device_move, layout))
    return best if _penalty(device_move, best) < penalty - _MARGIN else usual


def _penalty(device_move: DeviceMove, layout: TileLayout) -> float:
    """Ranks the tiles of one move. It is no estimate of time."""
    dst, src, size, loops = layout.dst, layout.src, layout.src_size, device_move.move.loops
    dst_edges = SEGMENT_BYTES / dst.run_bytes
    src_edges = SEGMENT_BYTES / source_run(loops, layout.extents, size, _MAX_GAP)
    penalty = 0.11 * dst_edges + 0.21 * src_edges * (1 - src.granule / SEGMENT_BYTES)
    if dst.shifted:  # The first and the last tile along a row also write its ends, slowly.
        outer = dst.run[0]
        rest = loops[outer].extent - layout.extents[outer]
        penalty += 0.17 + 0.35 * dst_edges * min(2 / (ceil_div(rest, layout.steps[outer]) + 1), 1)
    elif dst.granule < SECTOR:
        penalty += 0.5 * dst_edges
    # Tiles overlap, and small elements take the most instructions for their bytes.
    covered = prod(
        (ceil_div(loop.extent - extent, step) + 1) * extent / loop.extent
        for loop, extent, step in zip(loops, layout.extents, layout.steps, strict=True)
    )
    penalty += (covered - 1) * (0.1 + 0.2 / size)
    penalty += 0.035 * layout.bank_conflicts() / size if size < 4 else 0
    # Few large tiles fit in a multiprocessor, which then waits for their loads.
    return penalty + 0.39 * prod(layout.extents) * size / (32 << 10)


def _layout(device_move: DeviceMove, goal: BlockGoal, limits: Limits) -> TileLayout:
    move, outer = device_move.move, device_move.outer_count
    loops = move.loops[outer:]
    # The goal counts bytes of the source, because shared memory holds unconverted elements.
    ratio = max(move.src_itemsize // move.itemsize, 1)
    goal = goal._replace(dst_run=goal.dst_run * ratio, most=goal.most * min(ratio, 2))
    if move.itemsize > move.src_itemsize and move.nbytes < _MIN_BYTES_TO_FILL_DEVICE:
        goal = goal._replace(least=goal.least * move.src_itemsize // move.itemsize)
    most = min(goal.most, limits.shared_bytes)
    while True:
        fitting = goal._replace(least=min(goal.least, most), most=most)
        block = choose_block(loops, source_order(loops), move.src_itemsize, fitting)
        layout = TileLayout(device_move, (1,) * outer + block)
        if layout.shared_bytes <= limits.shared_bytes:
            return layout
        most = most * 3 // 4
