"""Chooses a direct or a tiled launch for each move."""

from collections.abc import Sequence
from math import gcd

from restride._backends.blocking import source_order
from restride._ir.move import DST, SRC, Loop, Move
from restride._ir.view import split_address

from .device_move import ARRAY, SECTOR, Alignments, DeviceMove, prepare, split_by_arrays
from .dialect import Limits
from .direct import contiguous_width, direct_launch
from .source import Launch
from .tile_choice import choose_tile
from .tiled import tiled_launch

# A shorter source run wastes part of each memory burst, unless a tile also reads its neighbours.
MIN_DIRECT_RUN = 64
MIN_DIRECT_WIDTH = 4
# Reordered rows that begin inside a sector are faster in tiles, up to this length.
MAX_TILED_ROW = 2048


def schedule(moves: Sequence[Move], alignments: Alignments, limits: Limits) -> list[Launch]:
    return [
        _launch_for(device_move, limits)
        for move in _with_fills_paired(moves)
        for part in split_by_arrays(move, limits.arrays)
        for device_move in prepare(part, alignments)
    ]


def _with_fills_paired(moves: Sequence[Move]) -> list[Move]:
    """Equal borders of one array share a launch, since launches are most of a small call."""
    paired: list[Move] = []
    for move in moves:
        if move.is_fill and paired and paired[-1]._replace(origin=move.origin) == move:
            buffers, distance = split_address(move.origin[DST] - paired[-1].origin[DST])
            if not buffers:
                first = paired.pop()
                move = first._replace(loops=(Loop(2, (distance, 0)), *first.loops))
        paired.append(move)
    return paired


def _launch_for(device_move: DeviceMove, limits: Limits) -> Launch:
    if _suits_direct(device_move):
        return direct_launch(device_move, limits)
    return tiled_launch(device_move, choose_tile(device_move, limits), limits)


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
    width = min(contiguous_width(device_move, DST), contiguous_width(device_move, SRC))
    return width >= MIN_DIRECT_WIDTH and not _reorders_misaligned_rows(device_move)


def _reorders_misaligned_rows(device_move: DeviceMove) -> bool:
    """Whether short rows that are not whole sectors become neighbours in the destination."""
    move = device_move.move
    if len(move.loops) < 3 or move.conversion or device_move.spans_arrays(SRC):
        return False
    row = move.loops[-1].extent * move.itemsize
    return (
        move.loops[-2].strides[DST] == row <= MAX_TILED_ROW
        and gcd(SECTOR, device_move.alignments[DST], move.origin[DST], row) < SECTOR
        and source_order(move.loops)[1] != len(move.loops) - 2
    )
