"""Builds one nest from the moves that `segments.py` has found to share slabs."""

from restride._backends.blocking import BlockGoal
from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LANE
from restride._ir.move import DST, SRC, Move

from .block import Block, cut, dst_run
from .copying import copy_pass, spread_pass
from .nests import block_passes, move_nest
from .passes import BlockedNest, MemoryUse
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


def _segment_nest(segments: Segments, memory_use: MemoryUse) -> BlockedNest:
    slab, moves = segments.slab_bytes, segments.moves
    most_slabs = MAX_STAGED_BYTES // max(1, *map(staged_bytes, moves))
    most = min(2 * tuning.MULTI_PASS_BYTES, most_slabs * slab)
    goal = BlockGoal(dst_run=most // 2, src_run=1, least=most // 4, most=most)
    origins = (segments.origin, *(at for move in moves for at in move.origin))
    tiled_loops, whole = cut(Move(segments.outer, origins, slab), slab, goal)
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
