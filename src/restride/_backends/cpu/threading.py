"""How much work is worth a thread."""

from collections.abc import Sequence
from math import prod

from restride._ir.codes import Group
from restride._ir.move import Lookup, Move
from restride._ir.resample import Resample
from restride._ir.simplify import simplify

from . import tuning


def is_long_rows(move: Move) -> bool:
    return (move.is_fill and not move.conversion) or simplify(
        move
    ).itemsize >= tuning.MIN_ALIGNED_ROW


def written_bytes(move: Move) -> int:
    """A move that packs is counted as if each element had a word of its own."""
    return move.nbytes * len(move.read.fields) if type(move.read) is Group else move.nbytes


def useful_threads(moves: Sequence[Move], parts: int) -> int:
    """How many threads a call is worth, if it has this many parts with such moves."""
    in_rows = in_tiles = 0
    for move in moves:
        nbytes = parts * (move.nbytes + move.nbytes_read) // 2
        if type(move.read) is Group:
            in_tiles += nbytes * len(move.read.fields)
        elif type(move.read) is Lookup:
            in_tiles += max(nbytes, move.nbytes) + _lookups(move) * tuning.LOOKUP_BYTES
        elif type(move.read) is Resample:
            in_tiles += nbytes * tuning.RESIZING_COST
        elif is_long_rows(move):
            in_rows += nbytes
        else:
            in_tiles += nbytes
    return threads_for(in_rows, in_tiles)


def _lookups(move: Move) -> int:
    """How often a simplified move follows an index. Its innermost loop may stay on one."""
    stays = bool(move.loops) and not move.loops[-1].strides[-1]
    return prod([loop.extent for loop in move.loops[: len(move.loops) - stays]])


def threads_for(in_rows: int, in_tiles: int) -> int:
    """The same for this many bytes that move in long rows, and this many that move more slowly."""
    is_shared = in_rows // tuning.ROW_SPEED + in_tiles >= 2 * tuning.BYTES_PER_THREAD
    return (in_rows + in_tiles) // tuning.BYTES_PER_THREAD if is_shared else 1
