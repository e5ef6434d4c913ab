"""Cuts a move into parts that write whole cache lines, so that its tiles can stream from registers.

That takes rows of the output that all start at one place in a line. Unless that is its start, a
row's last elements share a line with the next row's first. Such a line is a *seam*: a tile like
any other, but for one jump between its rows in the source. The *ends* have no such neighbour.
"""

from typing import NamedTuple

from restride._backends.blocking import source_order
from restride._core.moves import DST, SRC, Move
from restride._core.view import SLOT

from .steps import LINE
from .tile import LANE, MIN_LINES

# Ends cannot stream, and have a pass of their own. Seams join rows until a run has this many bytes.
_JOINED_RUN = 8192
_MIN_RUN = 1024
# An end that is one element wide in the source reads a line for each. With runs of 9 KiB that lost
# 20%, and with 36 KiB lines won 10% (batches of square float32 matrices).
_MIN_RUN_ACROSS_SOURCE = 24 << 10

# Lines this far apart queue for one part of the memory system: on Zen 3 each took 9 ns and not 3.
_CROWDED_PITCH = 512
# Such rows are staged. Below this length they are better left whole, to join with their neighbours.
_MIN_STAGED_ROW = 1024


class Lines(NamedTuple):
    """A move of the first element of each line, and how far from it each is in the source."""

    move: Move
    rows: tuple[int, ...]


class Parts(NamedTuple):
    middle: Move  # The whole lines within rows. It may be empty.
    seams: list[Lines]
    ends: list[Move]


def as_lines(move: Move, seam: int = 0, jump: int = 0) -> Lines:
    """From element `seam` of a line on, the source lies `jump` bytes further."""
    *outer, inner = move.loops
    count = LINE // move.itemsize
    loops = (*outer, inner.scaled(inner.extent // count, count))
    rows = [row * inner.strides[SRC] + jump * (row >= seam) for row in range(count)]
    return Lines(move._replace(loops=tuple(loop for loop in loops if loop.extent > 1)), tuple(rows))


def suits_lines(move: Move) -> bool:
    """Whether a simplified move turns its source into rows of whole lines, all aligned alike."""
    size = move.itemsize
    if LANE % size or len(move.loops) < 2 or any(move[3:]):
        return False
    *outer, inner = move.loops
    across = move.loops[source_order(move.loops)[0]]
    return (
        inner.strides[DST] == size
        and inner.extent * size % LINE == 0
        # Several output arrays have their own alignments.
        and all(loop.strides[DST] % LINE == 0 for loop in outer)
        and move.reach(DST)[1] < SLOT // 2
        and across is not inner
        and abs(across.strides[SRC]) == size
        and across.extent > max(MIN_LINES, LANE // size)
        and (streams_from_registers(move) or inner.extent * size >= _MIN_STAGED_ROW)
    )


def streams_from_registers(move: Move) -> bool:
    """Whether whole lines are best written one of each row at a time, with no scratch buffer.

    That gained 30 to 60% on matrices of 2- to 16-byte elements, and nothing on 1-byte ones.
    """
    pitch = move.loops[source_order(move.loops)[0]].strides[DST]
    return move.itemsize > 1 and pitch % _CROWDED_PITCH != 0


def split_into_lines(move: Move, address: int) -> Parts | None:
    """The parts of a move that suits lines, for an output at `address`, if they are worth it."""
    inner, per_line = len(move.loops) - 1, LINE // move.itemsize
    extent, (_, step) = move.loops[inner]
    tail, misplaced = divmod((address + move.origin[DST]) % LINE, move.itemsize)
    if misplaced:
        return None
    if not tail:
        return Parts(move, [], [])
    heads, tails = move.narrow(inner, 0, per_line), move.narrow(inner, extent - per_line, extent)
    last_lines = move.narrow(inner, extent - tail, extent - tail + per_line)
    seams, run, travelled, least = [], extent * move.itemsize, extent * step, _MIN_RUN
    across = source_order(move.loops)[0]
    for at in reversed(range(across, inner)):
        count, (dst_stride, src_stride) = move.loops[at]
        if dst_stride != run or run >= _JOINED_RUN:
            break
        seams.append(as_lines(last_lines.narrow(at, 0, count - 1), tail, src_stride - travelled))
        heads, tails = heads.narrow(at, 0, 1), tails.narrow(at, count - 1, count)
        last_lines, run = last_lines.narrow(at, count - 1, count), run * count
        travelled += (count - 1) * src_stride
        if at == across:
            least = _MIN_RUN_ACROSS_SOURCE
    if run < least:
        return None
    return Parts(move.narrow(inner, per_line - tail, extent - tail), seams, [heads, tails])
