"""Builds one nest from the moves that `segments.py` has found to share slabs."""

from itertools import takewhile

from restride._backends.blocking import BlockGoal, choose_block, source_order
from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LANE
from restride._ir.move import DST, SRC, Loop, Move

from .block import Block, cut, cut_at, dst_run
from .copying import copy_pass, spread_pass
from .nests import block_passes, move_nest
from .passes import BlockedNest, MemoryUse, TiledLoop
from .scratch import MAX_STAGED_BYTES, Scratch, staged_bytes
from .segments import Segments, group


def shared_nests(moves: list[Move], memory_use: MemoryUse) -> list[BlockedNest]:
    """One for each group of moves that share slabs, and one for each other move."""
    return [
        _segment_nest(item, memory_use)
        if isinstance(item, Segments)
        else move_nest(item, memory_use)
        for item in group(moves)
    ]


def _cut(segments: Segments) -> tuple[tuple[TiledLoop, ...], Block]:
    """Blocks of whole slabs. If the largest move is a transpose, they follow its source too."""
    slab, moves, outer = segments.slab_bytes, segments.moves, segments.outer
    fitting = MAX_STAGED_BYTES // max(1, *map(staged_bytes, moves)) * slab
    most = min(2 * tuning.MULTI_PASS_BYTES, fitting)
    goal = BlockGoal(dst_run=most // 2, src_run=1, least=most // 4, most=most)
    whole = Move(outer, (segments.origin, *(at for move in moves for at in move.origin)), slab)
    at, largest = max(enumerate(moves), key=lambda pair: pair[1].nbytes)
    source = 1 + sum([len(move.origin) for move in moves[:at]]) + SRC
    as_read = [Loop(extent, (strides[DST], strides[source])) for extent, strides in outer]
    loops = (*as_read, *largest.loops)
    if largest.read or (by_src := source_order(loops))[0] >= len(outer):
        return cut(whole, slab, goal)
    # What lies within a slab is read whole anyway, so it counts towards the source's run.
    within = takewhile(lambda at: at < len(outer), by_src)
    slabs = tuning.SEGMENT_SOURCE_RUN // largest.src_itemsize
    goal = goal._replace(src_run=slab * slabs, most=min(tuning.MAX_TRANSPOSED_SLABS, fitting))
    return cut_at(whole, choose_block(as_read, list(within), slab, goal))


def _segment_nest(segments: Segments, memory_use: MemoryUse) -> BlockedNest:
    moves = segments.moves
    tiled_loops, whole = _cut(segments)
    slabs, scratch = whole.only_operands(0, 0), Scratch()
    # Small elements at a pitch are merged in the scratch buffer, even if the output is cached.
    is_staged = memory_use.stream or max(move.nbytes for move in moves) < LANE
    origin, strides = scratch.take(slabs.move, dst_run(slabs.move)[1])
    passes, operand, inward = [], 1, memory_use._replace(stream=False)
    for move in moves:
        own = whole.only_operands(*range(operand, operand + len(move.origin)))
        operand += len(move.origin)
        if is_staged:
            own = own.redirected(DST, origin + move.origin[DST] - segments.origin, strides)
        in_slabs = move._replace(loops=own.move.loops + move.loops, origin=own.move.origin)
        block = Block(in_slabs, own.travel).simplified()
        spread = spread_pass(block, memory_use.prefetch) if is_staged else None
        own_passes = (
            [spread] if spread else block_passes(block, tiled_loops, scratch.rest(), inward)
        )
        # The segments reuse the same scratch space, so nothing staged there lasts to the next
        # block.
        passes += [pass_._replace(once=False) for pass_ in own_passes]
    if is_staged:
        flush = slabs.redirected(SRC, origin, strides)
        passes.append(copy_pass(flush, memory_use._replace(prefetch=False)))
    return BlockedNest(tiled_loops, tuple(passes))
