"""Turns any list of moves into launches."""

from collections.abc import Iterator, Sequence
from math import gcd, prod

from restride._backends.blocking import source_order
from restride._ir.move import DST, SRC, Move, Table, Unravel
from restride._ir.resample import Resample
from restride._ir.simplify import simplify

from .device_move import ARRAY, FLAG, SECTOR, Alignments, DeviceMove, prepare, split_by_arrays
from .dialect import Limits
from .launches.direct import direct_launch
from .launches.lookup import check_launch
from .launches.sharing import shared_launches
from .launches.table import table_launches
from .launches.tiled.launch import tiled_launch
from .source import Launch

# A shorter source run wastes part of each memory burst, unless a tile also reads its neighbours.
MIN_DIRECT_RUN = 64
MIN_DIRECT_WIDTH = 4
# Reordered rows that begin inside a sector are faster in tiles, up to this length.
MAX_TILED_ROW = 2048
# A tile has one index, so each index must pick this many bytes to keep a group busy.
MIN_TILED_LOOKUP = 2048


def schedule(
    moves: Sequence[Move], alignments: Alignments, limits: Limits, checks: bool = False
) -> list[Launch]:
    """With `checks`, the only move is a lookup, and the first launch checks its indices."""
    if checks:
        (lookup,) = prepare(simplify(moves[0]), alignments)
        guarded = lookup._replace(buffers=(*lookup.buffers, FLAG))
        return [check_launch(guarded, limits), _launch_for(guarded, limits)]
    if moves and type(moves[0].read) is Table:  # Its launches are full already.
        return [launch for move in moves for launch in table_launches(move, alignments, limits)]
    launches, in_order = list[Launch](), list[Launch]()
    for move in moves:
        if type(move.read) is Resample:
            from .launches.resample import resample_launches

            in_order += resample_launches(move, move.read, alignments, limits)
        else:
            launches += _launches(move, alignments, limits)
    return [*shared_launches(launches, limits), *in_order]


def _launches(move: Move, alignments: Alignments, limits: Limits) -> Iterator[Launch]:
    if move.is_grouped:  # Other calls need not wait for these modules.
        from .launches.bits import bits_launches
        from .launches.search import search_launch

        given = move, alignments, limits
        yield from bits_launches(*given) if move.read else [search_launch(*given)]
    else:
        for part in split_by_arrays(move, limits.arrays):
            yield from (_launch_for(own, limits) for own in prepare(part, alignments))


def _launch_for(device_move: DeviceMove, limits: Limits) -> Launch:
    return (direct_launch if _suits_direct(device_move) else tiled_launch)(device_move, limits)


def _suits_direct(device_move: DeviceMove) -> bool:
    move, size = device_move.move, device_move.move.src_itemsize
    if move.is_fill or move.limits or move.reduce_loops or type(move.read) is Unravel:
        return True
    picked = [loop.extent for loop in move.loops[device_move.outer_count :]]
    if not picked or (device_move.lookup and prod(picked) * size < MIN_TILED_LOOKUP):
        return True
    if device_move.alignment_in(DST) < move.itemsize or device_move.alignment_in(SRC) < size:
        return True
    inner = move.loops[-1]
    if inner.strides[ARRAY + SRC] or inner.extent * size < MIN_DIRECT_RUN:
        return False
    if inner.strides[SRC] and source_order(move.loops)[0] != len(move.loops) - 1:
        return False
    if abs(inner.strides[SRC]) != size or inner.strides[DST] != move.itemsize:
        return True
    width = min(map(device_move.contiguous_width, (DST, SRC), (move.itemsize, size)))
    return width >= MIN_DIRECT_WIDTH and not _reorders_misaligned_rows(device_move)


def _reorders_misaligned_rows(device_move: DeviceMove) -> bool:
    """Whether short rows that are not whole sectors become neighbours in the destination."""
    move = device_move.move
    if len(move.loops) < 3 or move.conversion or move.read or device_move.spans_arrays(SRC):
        return False
    row = move.loops[-1].extent * move.itemsize
    return (
        move.loops[-2].strides[DST] == row <= MAX_TILED_ROW
        and gcd(SECTOR, device_move.alignments[DST], move.origin[DST], row) < SECTOR
        and source_order(move.loops)[1] != len(move.loops) - 2
    )
