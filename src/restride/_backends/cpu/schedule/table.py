"""Schedules moves whose read is a `Table`.

A stream of batches has new shapes at every call. So all that depends on them is written to the
schedule's constants, and the nests are the same from call to call.
"""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from math import prod

from restride._backends.cpu import tuning
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._backends.cpu.specs.table import Header, Stores, TableKernel
from restride._backends.cpu.specs.words import CONSTANTS
from restride._backends.cpu.threading import threads_for
from restride._ir.conversion import Conversion
from restride._ir.move import DST, SRC, Move, Table
from restride._ir.view import BUFFER
from restride._support.integers import round_up
from restride._support.thread_count import get_num_threads

from .block import dst_run
from .passes import BlockedNest, Cursor, Pass, Schedule, TiledLoop
from .strategy import Strategy, stream_bytes


def weigh(moves: Sequence[Move], cpu: Processor) -> tuple[Strategy, int, int]:
    """Returns the first strategy, the traffic, and how many threads the work is worth."""
    written = traffic = 0
    for move in moves:
        nbytes, size = move.nbytes, move.itemsize
        written += nbytes
        traffic += nbytes // size * (size + move.src_itemsize) // 2
    if (shares := threads_for(0, traffic)) > 1:
        long_rows = [move for move in moves if _copies_runs_of(move, tuning.MIN_ALIGNED_ROW)]
        in_rows = sum([move.nbytes for move in long_rows])
        shares = threads_for(in_rows, traffic - in_rows)
    threshold = stream_bytes(cpu, get_num_threads())
    return Strategy(traffic >= threshold, written >= threshold, aligns=False), traffic, shares


def table_schedule(moves: Sequence[Move], strategy: Strategy, shares: int) -> Schedule:
    blocks = 1 if shares < 2 else min(shares, get_num_threads()) * tuning.CHUNKS_PER_THREAD
    nests, constants = [], b""
    for move in moves:
        table = move.read
        assert type(table) is Table
        start = len(constants)
        nests.append(_nest(move.itemsize, move.conversion, bool(table.starts), blocks, start))
        constants += _words(move, table, strategy, blocks)
    return Schedule(nests, constants)


@lru_cache(maxsize=256)
def _nest(
    itemsize: int, conversion: Conversion | None, has_starts: bool, blocks: int, start: int
) -> BlockedNest:
    cursors = Cursor(CONSTANTS + start, (0,)), Cursor(0, (1,))
    pass_ = Pass(TableKernel(itemsize, conversion, has_starts), cursors, (), (), (), 1)
    return BlockedNest((TiledLoop(blocks, 1),), (pass_,))


def _copies_runs_of(move: Move, least: int) -> bool:
    """Whether runs have this many bytes, are not converted, and are contiguous in every array."""
    assert type(move.read) is Table
    size, steps, (extent, strides) = move.itemsize, move.read.strides[-1], move.loops[-1]
    is_long = extent * size >= least and strides[DST] == size
    return is_long and not move.conversion and steps.count(size) == len(steps)


def _streaming_stores(move: Move) -> int:
    if _copies_runs_of(move, tuning.MIN_UNSTAGED_TABLE_RUN):
        return Stores.STREAMED
    loops = tuple([loop for loop in move.loops if loop.extent > 1])
    if move.itemsize <= LINE and dst_run(move._replace(loops=loops))[1] == len(loops):
        return Stores.STAGED
    run_bytes = move.loops[-1].extent * move.itemsize
    return Stores.STREAMED if run_bytes >= tuning.MIN_UNSTAGED_RUN else Stores.DIRECT


def _words(move: Move, table: Table, strategy: Strategy, blocks: int) -> bytes:
    (count, (pitch, _)), *loops = move.loops
    extents, size = [loop.extent for loop in loops], move.itemsize
    runs = prod(extents[:-1])
    elements = count * runs * extents[-1]
    stores = _streaming_stores(move) if strategy.stream else Stores.DIRECT
    piece = block = (elements + LINE) // (blocks * LINE) * LINE + LINE
    if stores == Stores.STAGED:
        piece = min(block, round_up(tuning.TABLE_STAGE_BYTES // size, LINE))
        block = round_up(block, piece)
    columns = *table.extents, *table.strides, *table.starts
    header = Header(
        block=block,
        piece=piece,
        elements=elements,
        stores=stores,
        prefetch_bytes=tuning.PREFETCH_BYTES * strategy.prefetch,
        rank=len(loops),
        runs_per_input=runs,
        input_pitch=pitch,
        origin=move.origin[DST],
        first_input=move.origin[SRC] // BUFFER,
        pattern=len(Header._fields) + 2 * len(loops) + len(columns) * count,
    )
    strides, rows = [loop.strides[DST] for loop in loops], zip(*columns, strict=True)
    words = array("q", [*header, *extents, *strides, *chain.from_iterable(rows)])
    pattern_bytes = round_up(size + LINE, WORD_BYTES)
    return words.tobytes() + (table.fill * (pattern_bytes // size + 1))[:pattern_bytes]
