"""Cuts a move into parts that write whole cache lines, so that its tiles can stream from registers.

That takes rows of the output that all start at one place in a line. Unless that is its start, a
row's last elements share a line with the next row's first. Such a line is a *seam*: a tile like
any other, but for one jump between its rows in the source. The *ends* have no such neighbour.

    rows    |aaaaaaaaaaaaaaaaaaa|bbbbbbbbbbbbbbbbbbb|
    lines  | end  | middle  |  seam   | middle  |  end    |
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from restride._backends.blocking import source_order
from restride._backends.cpu import tuning
from restride._backends.cpu.llvm.processor import Processor
from restride._backends.cpu.sizes import LANE, LINE
from restride._ir.move import DST, SRC, Move
from restride._ir.view import BUFFER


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


def suits_lines(move: Move, cpu: Processor) -> bool:
    """Whether a simplified move turns its source into rows of whole lines, all aligned alike."""
    size = move.itemsize
    if LANE % size or len(move.loops) < 2 or not move.is_plain:
        return False
    *outer, inner = move.loops
    across = move.loops[source_order(move.loops)[0]]
    return (
        inner.strides[DST] == size
        and inner.extent * size % LINE == 0
        # Several output arrays have their own alignments.
        and all(loop.strides[DST] % LINE == 0 for loop in outer)
        and move.reach(DST)[1] < BUFFER // 2
        and across is not inner
        and abs(across.strides[SRC]) == size
        and across.extent > max(tuning.MIN_TILE_LINES, LANE // size)
        and (streams_from_registers(move, cpu) or inner.extent * size >= tuning.MIN_STAGED_ROW)
    )


def streams_from_registers(move: Move, cpu: Processor) -> bool:
    """Whether whole lines are best written one of each row at a time, with no scratch buffer.

    On Zen 3 that gained 30 to 60% on matrices of 2- to 16-byte elements, and nothing on 1-byte
    ones. On an Intel Xeon it gained at every size and pitch.
    """
    pitch = move.loops[source_order(move.loops)[0]].strides[DST]
    return cpu.is_intel or (move.itemsize > 1 and pitch % tuning.CROWDED_PITCH != 0)


def split_into_lines(move: Move, address: int) -> Parts | None:
    """The parts of a move that suits lines, for an output at `address`, if they are worth it."""
    inner, per_line = len(move.loops) - 1, LINE // move.itemsize
    extent = move.loops[inner].extent
    # Each row spills this many elements into the line where the next one starts.
    spill, misplaced = divmod((address + move.origin[DST]) % LINE, move.itemsize)
    if misplaced:  # Elements straddle lines.
        return None
    if not spill:
        return Parts(move, [], [])
    joined = _joined_loops(move)
    run = prod([move.loops[at].extent for at in joined]) * extent * move.itemsize
    if run < (
        tuning.MIN_JOINED_RUN_ACROSS_SOURCE
        if source_order(move.loops)[0] in joined
        else tuning.MIN_JOINED_RUN
    ):
        return None
    first, last = move.narrow(inner, 0, per_line), move.narrow(inner, extent - per_line, extent)
    for at in joined:
        count = move.loops[at].extent
        first, last = first.narrow(at, 0, 1), last.narrow(at, count - 1, count)
    middle = move.narrow(inner, per_line - spill, extent - spill)
    return Parts(middle, list(_seams(move, joined, spill)), [first, last])


def _joined_loops(move: Move) -> list[int]:
    """The loops, innermost first, whose rows follow each other in the output and get seams."""
    inner, joined = len(move.loops) - 1, []
    run = move.loops[inner].extent * move.itemsize
    # Past the source's own innermost loop, a seam would have nothing to make a tile with.
    for at in reversed(range(source_order(move.loops)[0], inner)):
        if move.loops[at].strides[DST] != run or run >= tuning.JOINED_RUN:
            break
        joined.append(at)
        run *= move.loops[at].extent
    return joined


def _seams(move: Move, joined: list[int], spill: int) -> Iterator[Lines]:
    """For each joined loop, the lines in which it steps and the loops inside it start again."""
    inner = len(move.loops) - 1
    extent, strides = move.loops[inner]
    last_lines = move.narrow(inner, extent - spill, extent - spill + LINE // move.itemsize)
    way_back = extent * strides[SRC]
    for at in joined:
        count, strides = move.loops[at]
        yield as_lines(last_lines.narrow(at, 0, count - 1), spill, strides[SRC] - way_back)
        last_lines = last_lines.narrow(at, count - 1, count)
        way_back += (count - 1) * strides[SRC]
