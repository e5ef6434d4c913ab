"""Splits a move into parts that write whole cache lines, so that tiles can stream from registers.

This needs output rows that all start at the same offset in a cache line. If that offset is not
zero, the last elements of each row share a line with the first elements of the next. Such a line is
a *seam*. It is moved as an ordinary tile, except that its source rows jump once, where the new
output row begins.

Rows that are joined by seams make a run. The partial lines at the start and finish of a run have no
neighbour to complete them. These *ends* are written with ordinary stores.

    rows    |aaaaaaaaaaaaaaaaaaa|bbbbbbbbbbbbbbbbbbb|
    lines  | end  | middle  |  seam   | middle  |  end    |
"""

from collections.abc import Iterator
from math import prod

from restride._backends.blocking import source_order
from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LANE, LINE
from restride._ir.move import DST, SRC, Move
from restride._ir.view import BUFFER
from restride._support.named_tuple import NamedTuple


class Lines(NamedTuple):
    """Whole lines of the output.

    `move` visits only the first element of each line. `rows` gives the source offset of every
    element of a line from that first one.
    """

    move: Move
    rows: tuple[int, ...]


class Parts(NamedTuple):
    middle: Move  # The whole lines within rows. It may be empty.
    seams: list[Lines]
    ends: list[Move]


def as_lines(move: Move, seam: int = 0, jump: int = 0) -> Lines:
    """Regroups a move by lines. From element `seam` of a line, the source is `jump` bytes on."""
    *outer, inner = move.loops
    count = LINE // move.itemsize
    loops = (*outer, inner.scaled(inner.extent // count, count))
    rows = [row * inner.strides[SRC] + jump * (row >= seam) for row in range(count)]
    return Lines(move._replace(loops=tuple(loop for loop in loops if loop.extent > 1)), tuple(rows))


def suits_lines(move: Move, from_registers: bool) -> bool:
    """Whether a simplified move transposes its source into rows of whole lines, aligned alike."""
    size = move.itemsize
    if LANE % size or len(move.loops) < 2 or not move.is_plain:
        return False
    *outer, inner = move.loops
    across = move.loops[source_order(move.loops)[0]]
    return (
        inner.strides[DST] == size
        and inner.extent * size % LINE == 0
        # The output must be one array, because each array has its own alignment.
        and all(loop.strides[DST] % LINE == 0 for loop in outer)
        and move.reach(DST)[1] < BUFFER // 2
        and across is not inner
        and abs(across.strides[SRC]) == size
        and across.extent > max(tuning.MIN_TILE_LINES, LANE // size)
        and (from_registers or inner.extent * size >= tuning.MIN_STAGED_ROW)
    )


def split_into_lines(move: Move, address: int) -> Parts | None:
    """Splits a move that suits lines, for an output at `address`. Returns None if it cannot pay."""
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
    """Returns the loops, innermost first, whose rows are adjacent in the output and get seams."""
    inner, joined = len(move.loops) - 1, []
    run = move.loops[inner].extent * move.itemsize
    # Stop at the source's innermost loop. Beyond it, a seam would have no axis to transpose with.
    for at in reversed(range(source_order(move.loops)[0], inner)):
        if move.loops[at].strides[DST] != run or run >= tuning.JOINED_RUN:
            break
        joined.append(at)
        run *= move.loops[at].extent
    return joined


def _seams(move: Move, joined: list[int], spill: int) -> Iterator[Lines]:
    """Yields each joined loop's seams: the lines where it advances and the loops inside restart."""
    inner = len(move.loops) - 1
    extent, strides = move.loops[inner]
    last_lines = move.narrow(inner, extent - spill, extent - spill + LINE // move.itemsize)
    way_back = extent * strides[SRC]
    for at in joined:
        count, strides = move.loops[at]
        yield as_lines(last_lines.narrow(at, 0, count - 1), spill, strides[SRC] - way_back)
        last_lines = last_lines.narrow(at, count - 1, count)
        way_back += (count - 1) * strides[SRC]
