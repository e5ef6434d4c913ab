"""Builds the passes that copy a block, by choosing a microkernel and its loops and constants."""

from collections.abc import Sequence

from restride._backends.blocking import source_order
from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LANE, LINE, PAGE
from restride._backends.cpu.specs.copying import (
    SPREAD_ELEMENTS,
    LineKernel,
    LinePrefetch,
    RowKernel,
    SpreadKernel,
    TileKernel,
    UnravelKernel,
)
from restride._backends.cpu.specs.words import CONSTANTS
from restride._ir.move import DST, SRC, Digit, Loop, Unravel, advance
from restride._ir.view import BUFFER
from restride._support.integers import floor_power_of_two

from .block import Block, dst_run, spans_arrays
from .passes import Cursor, MemoryUse, Pass, listed_one_by_one
from .tile import choose_tile, line_tile


def copy_pass(block: Block, memory_use: MemoryUse) -> Pass:
    """Returns a pass that copies a block. Only elements wider than a lane can be streamed."""
    block, prefetch = block.simplified(), memory_use.prefetch
    # The scratch buffer is in the cache already.
    is_direct = not memory_use.stream and block.move.origin[DST] > CONSTANTS
    claim, follows_output = memory_use.claim and is_direct, memory_use.follows_output and is_direct
    if block.move.itemsize > LANE:
        return _row_pass(block, memory_use, claim, follows_output)
    loops, unresolved = block.move.loops, spans_arrays(block.move)
    by_src = source_order(loops)
    size, vector_bytes = block.move.itemsize, memory_use.cpu.isa.vector_bytes
    # A source in memory is staged fastest a few rows at a time. Otherwise it matters more to write
    # whole lines.
    run_growth = int(is_direct or not prefetch)
    wants_runs = size == LANE and vector_bytes < LINE and is_direct and not follows_output
    # Longer runs read more source rows, which would overfill a cache set if whole pages apart.
    if wants_runs and loops and loops[-1].strides[SRC] % PAGE != 0:
        run_growth = tuning.LANE_RUN_GROWTH
    tile, positions = choose_tile(loops, by_src, size, vector_bytes, run_growth)
    covered = {at: axis.extent for at, axis in zip(positions, tile.axes, strict=True)}
    nesting = range(len(loops)) if follows_output else reversed(by_src)
    order = [at for at in nesting if covered.get(at) != loops[at].extent]
    turns_span_arrays = bool(order) and loops[order[-1]].spans_arrays
    return Pass(
        TileKernel(tile, prefetch, unresolved, turns_span_arrays, claim and not unresolved[DST]),
        block.cursors(),
        tuple([loops[at] for at in order]),
        tuple([covered.get(at, 1) for at in order]),
        tuple([stride for at in positions for stride in loops[at].strides]),
        tile.nbytes,
        is_cached=not prefetch,
    )


def line_pass(block: Block, rows: Sequence[int], memory_use: MemoryUse) -> Pass:
    """Returns a pass that streams a block of `Lines`, in the order of its source."""
    move = block.move
    loops = [move.loops[at] for at in reversed(source_order(move.loops))]
    pitch, src_stride = loops[-1].strides
    tile = line_tile(move.itemsize, src_stride, memory_use.cpu.isa.vector_bytes)
    unresolved = spans_arrays(move)[SRC] or max(map(abs, rows)) >= BUFFER // 2
    tile_extents = (*[1] * (len(loops) - 1), tile.axes[0].extent)
    microkernel = LineKernel(tile, (False, unresolved), _line_prefetch(rows, memory_use))
    return Pass(
        microkernel, block.cursors(), tuple(loops), tile_extents, (pitch, *rows), tile.nbytes
    )


def _line_prefetch(rows: Sequence[int], memory_use: MemoryUse) -> LinePrefetch:
    if not memory_use.steady:
        return LinePrefetch.AT_ONCE
    # A seam jumps once, so at least one of these is the pitch.
    share_pages = abs(rows[1]) < PAGE or abs(rows[2] - rows[1]) < PAGE
    return LinePrefetch.ROW_BY_ROW if share_pages else LinePrefetch.IN_TURN


def joined_row_pass(block: Block) -> Pass:
    """Returns a pass that streams a block of short rows, one run of the output after another."""
    move, length = block.move, block.move.itemsize
    outer = move.loops[: len(move.loops) - dst_run(move)[1]]
    loops = (*[outer[at] for at in reversed(source_order(outer))], *move.loops[len(outer) :])
    microkernel = RowKernel(LINE, True, True, True, spans_arrays(move), False, joins=True)
    return Pass(microkernel, block.cursors(), loops, (1,) * len(loops), (length,), length)


def _row_pass(block: Block, memory_use: MemoryUse, claim: bool, follows_output: bool) -> Pass:
    length, loops = block.move.itemsize, list(block.move.loops)
    prefetch, stream = memory_use.prefetch, memory_use.stream
    if stream:
        loops = listed_one_by_one(loops, 2)
    elif not follows_output:
        loops = [loops[at] for at in reversed(source_order(loops))]
    width = floor_power_of_two(min(length, LINE))
    stream = stream and width == LINE
    aligned = stream or length >= tuning.MIN_ALIGNED_ROW
    level = 1 if memory_use.steady and prefetch else 2
    unresolved = spans_arrays(block.move)
    microkernel = RowKernel(width, aligned, stream, prefetch, unresolved, claim, level)
    cursors, ones = block.cursors(), (1,) * len(loops)
    return Pass(microkernel, cursors, tuple(loops), ones, (length,), length, is_cached=not prefetch)


def spread_pass(block: Block, prefetch: bool) -> Pass | None:
    """Returns a faster pass for dense elements that go to the scratch buffer at a small pitch.

    It returns None for any other block.
    """
    move = block.move
    if move.conversion or move.read or not move.loops:
        return None
    extent, (pitch, stride) = move.loops[-1]
    if extent < SPREAD_ELEMENTS or not stride == move.itemsize < pitch <= LANE:
        return None
    microkernel = SpreadKernel(int(move.itemsize), int(pitch), prefetch, spans_arrays(move))
    tile_extents = (*[1] * (len(move.loops) - 1), SPREAD_ELEMENTS)
    return Pass(
        microkernel, block.cursors(), move.loops, tile_extents, (), SPREAD_ELEMENTS * move.itemsize
    )


def unravel_pass(block: Block, unravel: Unravel) -> Pass:
    """Returns a pass that copies a block whose source is a count of elements."""
    move = block.move
    loops, origin, size = list(move.loops), move.origin, move.itemsize
    along = next((loop for loop in loops if abs(loop.strides[SRC]) == 1), None)
    if along is None:
        along = Loop(1, (size, 1))
    else:
        loops.remove(along)
    if along.strides[SRC] < 0:
        origin, along = advance(origin, along, along.extent - 1), along.scaled(along.extent, -1)
    digits = [*reversed(unravel.digits), Digit(1, 0), Digit(1, 0)][: max(len(unravel.digits), 2)]
    contiguous = along.strides[DST] == size == digits[0].stride
    known = int(size) if size in (1, 2, 4, 8, 16) and not contiguous else None
    source = Cursor(unravel.origin, (0,) * len(block.travel[DST]))
    return Pass(
        UnravelKernel(contiguous, known),
        (*map(Cursor, origin, block.travel), source),
        tuple(Loop(extent, (*strides, 0)) for extent, strides in loops),
        (1,) * len(loops),
        (along.extent, along.strides[DST], size, len(digits), *(n for d in digits for n in d)),
        along.extent * size,
    )
