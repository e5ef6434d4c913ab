"""Builds the nest for one move, by choosing the size of its blocks and the passes over each."""

from collections.abc import Iterator, Sequence
from typing import cast

from restride._backends.blocking import BlockGoal
from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LANE, LINE
from restride._ir.conversion import Conversion
from restride._ir.move import DST, PARAMETERS, SRC, Lookup, Loop, Move, Unravel
from restride._ir.resample import Resample
from restride._support.lazy_import import lazy_import
from restride._support.replay import larger

from .block import Block, cut, dst_run
from .copying import copy_pass, joined_row_pass, line_pass, unravel_pass
from .lines import Lines
from .passes import BlockedNest, MemoryUse, Pass, TiledLoop
from .scratch import Scratch


def move_nest(move: Move, memory_use: MemoryUse) -> BlockedNest:
    if type(move.read) is Resample:
        resample_nest = lazy_import(f"{__package__}.resample").resample_nest
        return cast(BlockedNest, resample_nest(move, move.read, memory_use))
    if type(lookup := move.read) is Lookup:
        picking = lazy_import(f"{__package__}.picking")
        if picking.needs_one_pass(move := picking.widened(move), lookup):
            return cast(BlockedNest, picking.picking_nest(move, lookup, memory_use))
    memory_use = memory_use._replace(
        stream=memory_use.stream and dst_run(move)[0] >= tuning.MIN_STREAMED_RUN
    )
    if memory_use.stream or (memory_use.prefetch and move.conversion):
        goal = tuning.STAGED_BLOCK
    elif memory_use.prefetch or move.conversion:
        goal = tuning.DIRECT_BLOCK
    else:
        goal = tuning.OUTPUT_ORDER_BLOCK if memory_use.follows_output else tuning.SOURCE_ORDER_BLOCK
    if type(move.read) is Unravel:
        goal = goal._replace(dst_run=tuning.DIRECT_BLOCK.least, src_run=1)
    if move.conversion:
        tiled_loops, block = cut(move, *_for_conversion(move, move.conversion, goal))
    elif type(move.read) is Unravel:
        tiled_loops, block = cut(move, move.itemsize, goal)
    elif memory_use.stream and memory_use.steady and not move.read and _suits_joining(move):
        return _joined_row_nest(move)
    else:
        return _copy_nest(move, memory_use, goal)
    return BlockedNest(tiled_loops, tuple(block_passes(block, tiled_loops, Scratch(), memory_use)))


def aligned_nest(move: Move, memory_use: MemoryUse) -> BlockedNest:
    """Returns a nest that stages a move whose rows are whole lines."""
    return _copy_nest(move, memory_use, tuning.STAGED_LINES_BLOCK)


def line_nest(lines: Lines, memory_use: MemoryUse) -> BlockedNest:
    size = lines.move.itemsize
    count = LINE // size  # Elements per line. The move visits only the first of them.
    goal = tuning.STEADY_BLOCK
    blocks = lines.move.nbytes * LINE // (goal.dst_run * goal.src_run)
    if not memory_use.steady or blocks < tuning.MIN_STEADY_BLOCKS:
        goal = tuning.STREAMED_LINES_BLOCK
    dst_run, src_run, least, most, _ = goal
    goal = BlockGoal(dst_run // count, src_run, least // count, most // count)
    tiled_loops, block = cut(lines.move, size, goal)
    return BlockedNest(tiled_loops, (line_pass(block, lines.rows, memory_use),))


def block_passes(
    block: Block, tiled_loops: Sequence[TiledLoop], scratch: Scratch, memory_use: MemoryUse
) -> Iterator[Pass]:
    """Yields the passes that write a block to its move's destination."""
    if type(block.move.read) is Lookup:
        lookup_pass = lazy_import(f"{__package__}.lookup").lookup_pass
        pass_, block, memory_use = lookup_pass(block, tiled_loops, scratch, memory_use)
        yield pass_
    if block.move.conversion:
        converting = lazy_import(f"{__package__}.converting")
        yield from converting.converting_passes(block, block.move.conversion, scratch, memory_use)
    elif type(block.move.read) is Unravel:
        yield unravel_pass(block, block.move.read)
    else:
        yield copy_pass(block, memory_use)


def _suits_joining(move: Move) -> bool:
    """Whether a move's elements are short rows of whole lanes, which make long runs of output."""
    length, run = move.itemsize, dst_run(move)[0]
    return (
        LINE <= length < tuning.MAX_JOINED_ROW
        and run >= larger(2 * length, tuning.STEADY_BLOCK.dst_run)
        and (move.origin[DST] % LANE, length % LANE) == (0, 0)
        and all(loop.strides[DST] % LANE == 0 for loop in move.loops)
    )


def _joined_row_nest(move: Move) -> BlockedNest:
    goal = tuning.STEADY_BLOCK
    tiled_loops, block = cut(
        move, move.itemsize, goal._replace(dst_run=larger(goal.dst_run, 2 * move.itemsize))
    )
    return BlockedNest(tiled_loops, (joined_row_pass(block),))


def _copy_nest(move: Move, memory_use: MemoryUse, goal: BlockGoal) -> BlockedNest:
    is_staged = memory_use.stream and move.itemsize < min(dst_run(move)[0], tuning.MIN_UNSTAGED_RUN)
    # Treat a wide element as a loop of bytes, so that a block can hold part of it.
    if move.itemsize > LANE:
        in_bytes = Loop(move.itemsize, (1, 1, 0) if move.read else (1, 1))
        move = move._replace(loops=(*move.loops, in_bytes), itemsize=1)
    tiled_loops, block = cut(move, move.itemsize, goal, memory_use.follows_output)
    scratch = Scratch()
    if not is_staged:
        return BlockedNest(tiled_loops, (*block_passes(block, tiled_loops, scratch, memory_use),))
    place = scratch.take(block.move, dst_run(block.move)[1])
    inward = memory_use._replace(stream=False)
    stage = block_passes(block.redirected(DST, *place), tiled_loops, scratch, inward)
    block = block.only_operands(DST, SRC) if move.read else block
    flush = copy_pass(block.redirected(SRC, *place), memory_use._replace(prefetch=False))
    return BlockedNest(tiled_loops, (*stage, flush))


def _for_conversion(move: Move, conversion: Conversion, goal: BlockGoal) -> tuple[int, BlockGoal]:
    """Returns the scratch bytes that one element may need, and the goal rescaled to that size."""
    varying = [
        dtype.itemsize
        for operand, dtype in enumerate(conversion.parameters, PARAMETERS)
        if any(loop.strides[operand] for loop in move.loops)
    ]
    size = max(move.itemsize, conversion.src.itemsize + sum(varying))
    return size, goal._replace(
        dst_run=goal.dst_run * size // move.itemsize,
        src_run=goal.src_run * size // conversion.src.itemsize,
        least=max(goal.least, tuning.MULTI_PASS_BYTES * (1 + len(varying))),
        granule=goal.granule * size // min(move.itemsize, conversion.src.itemsize),
    )
