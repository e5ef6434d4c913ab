"""Chooses a direct or a tiled launch for each move, and the size of the tile."""

from collections.abc import Sequence

from restride._backends.blocking import BlockGoal, choose_block, source_order
from restride._ir.move import DST, SRC, Move

from .device_move import ARRAY, Alignments, DeviceMove, prepare, split_by_arrays
from .dialect import Limits
from .direct import contiguous_width, direct_launch
from .source import Launch
from .tile_layout import TileLayout
from .tiled import tiled_launch

# The sizes in this file were fitted on an H100. Larger tiles gain nothing there, and longer
# destination runs slow down moves of high rank.
TILE = BlockGoal(dst_run=128, src_run=256, least=8 << 10, most=16 << 10, granule=128)
# Tiles with shifted rows overlap each other and have slow ends. Longer rows reduce both costs.
LONG_TILES = [
    TILE._replace(dst_run=dst, src_run=src, least=16 << 10, most=24 << 10)
    for dst, src in [(512, 256), (1024, 128)]
]
_FAIR_COST = 1.3  # The long tiles are tried when the estimate of `_cost` is above this.
# A shorter source run wastes part of each memory burst, unless a tile also reads its neighbours.
MIN_DIRECT_RUN = 64
MIN_DIRECT_WIDTH = 4


def schedule(moves: Sequence[Move], alignments: Alignments, limits: Limits) -> list[Launch]:
    return [
        _launch_for(device_move, limits)
        for move in moves
        for part in split_by_arrays(move, limits.arrays)
        for device_move in prepare(part, alignments)
    ]


def _launch_for(device_move: DeviceMove, limits: Limits) -> Launch:
    if _suits_direct(device_move):
        return direct_launch(device_move, limits)
    layout = _layout(device_move, TILE, limits)
    if layout.dst.shifted and _cost(device_move, layout) > _FAIR_COST:
        others = [_layout(device_move, goal, limits) for goal in LONG_TILES]
        layout = min(layout, *others, key=lambda layout: _cost(device_move, layout))
    return tiled_launch(device_move, layout, limits)


def _cost(device_move: DeviceMove, layout: TileLayout) -> float:
    """Estimates the time of a shifted tile, relative to a plain copy.

    The three penalties are for the overlap, the ends of the output's rows, and short source runs.
    """
    outer = layout.dst.run[0]
    extent, strides = device_move.move.loops[outer]
    overlap = layout.extents[outer] / layout.steps[outer] - 1
    between_ends = extent * strides[DST]
    return 1 + 0.6 * overlap + 128 / between_ends + 20 / layout.src.run_bytes


def _suits_direct(device_move: DeviceMove) -> bool:
    move = device_move.move
    if move.is_fill or move.limits or move.reduce_loops or device_move.digits or not move.loops:
        return True
    if (
        device_move.alignment_in(DST) < move.itemsize
        or device_move.alignment_in(SRC) < move.src_itemsize
    ):
        return True
    inner = move.loops[-1]
    if inner.strides[ARRAY + SRC] or inner.extent * move.src_itemsize < MIN_DIRECT_RUN:
        return False
    if inner.strides[SRC] and source_order(move.loops)[0] != len(move.loops) - 1:
        return False
    if abs(inner.strides[SRC]) != move.src_itemsize or inner.strides[DST] != move.itemsize:
        return True
    return (
        min(contiguous_width(device_move, DST), contiguous_width(device_move, SRC))
        >= MIN_DIRECT_WIDTH
    )


def _layout(device_move: DeviceMove, goal: BlockGoal, limits: Limits) -> TileLayout:
    move, loops = device_move.move, device_move.move.loops
    # The goal counts bytes of the source, because shared memory holds unconverted elements.
    ratio = max(move.src_itemsize // move.itemsize, 1)
    goal = goal._replace(dst_run=goal.dst_run * ratio, most=goal.most * min(ratio, 2))
    most = min(goal.most, limits.shared_bytes)
    while True:
        fitting = goal._replace(least=min(goal.least, most), most=most)
        layout = TileLayout(
            device_move, choose_block(loops, source_order(loops), move.src_itemsize, fitting)
        )
        if layout.shared_bytes <= limits.shared_bytes:
            return layout
        most = most * 3 // 4
