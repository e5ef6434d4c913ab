"""Chooses the kernels for a program's moves."""

from collections.abc import Sequence

from restride._backends.blocking import BlockGoal, choose_block, source_order
from restride._core.moves import DST, SRC, Move

from .dialect import Target
from .direct import contiguous_width, direct_kernel
from .source import Kernel
from .tile_layout import TileLayout
from .tiled import tiled_kernel
from .work import ARRAY, Alignments, Work, prepare, split_by_arrays

# On an H100, tiles of 32 KiB were level with these, and longer destination runs lost on reverse_6d.
TILE = BlockGoal(dst_run=128, src_run=256, least=8 << 10, most=16 << 10, granule=128)
# A shorter run in the source wastes the memory's bursts unless a tile collects its neighbours.
MIN_DIRECT_RUN = 64
MIN_DIRECT_WIDTH = 4


def schedule(moves: Sequence[Move], alignments: Alignments, target: Target) -> list[Kernel]:
    return [
        _kernel(work, target)
        for move in moves
        for part in split_by_arrays(move, target.arrays)
        for work in prepare(part, alignments)
    ]


def _kernel(work: Work, target: Target) -> Kernel:
    if _suits_direct(work):
        return direct_kernel(work, target)
    return tiled_kernel(work, _layout(work, TILE, target), target)


def _suits_direct(work: Work) -> bool:
    move = work.move
    if move.is_fill or move.limits or move.terms or work.digits or not move.loops:
        return True
    if work.alignment_in(DST) < move.itemsize or work.alignment_in(SRC) < move.src_itemsize:
        return True
    inner = move.loops[-1]
    if inner.strides[ARRAY + SRC] or inner.extent * move.src_itemsize < MIN_DIRECT_RUN:
        return False
    if inner.strides[SRC] and source_order(move.loops)[0] != len(move.loops) - 1:
        return False
    if abs(inner.strides[SRC]) != move.src_itemsize or inner.strides[DST] != move.itemsize:
        return True
    return min(contiguous_width(work, DST), contiguous_width(work, SRC)) >= MIN_DIRECT_WIDTH


def _layout(work: Work, goal: BlockGoal, target: Target) -> TileLayout:
    move, loops = work.move, work.move.loops
    # The goal counts the source's bytes, which are what shared memory holds.
    ratio = max(move.src_itemsize // move.itemsize, 1)
    goal = goal._replace(dst_run=goal.dst_run * ratio, most=goal.most * min(ratio, 2))
    most = min(goal.most, target.shared_bytes)
    while True:
        fitting = goal._replace(least=min(goal.least, most), most=most)
        layout = TileLayout(
            work, choose_block(loops, source_order(loops), move.src_itemsize, fitting)
        )
        if layout.shared_bytes <= target.shared_bytes:
            return layout
        most = most * 3 // 4
