"""Makes one task of the moves that `segments.py` has found to share slabs."""

from restride._backends.blocking import BlockGoal
from restride._backends.cpu.kernels.steps import Route, Task
from restride._backends.cpu.kernels.tile import LANE
from restride._ir.move import DST, SRC, Move

from .block import Block, cut, dst_run
from .copying import copy_step, spread_step
from .scratch import MAX_STAGED_BYTES, Scratch, staged_bytes
from .segments import Segments
from .tasks import SEVERAL_STEPS_BYTES, block_steps


def segment_task(segments: Segments, route: Route) -> Task:
    slab, moves = segments.slab_bytes, segments.moves
    most_slabs = MAX_STAGED_BYTES // max(1, *map(staged_bytes, moves))
    most = min(2 * SEVERAL_STEPS_BYTES, most_slabs * slab)
    goal = BlockGoal(dst_run=most // 2, src_run=1, least=most // 4, most=most)
    columns = (segments.origin, *(at for move in moves for at in move.origin))
    sweeps, whole = cut(Move(segments.outer, columns, slab), slab, goal)
    slabs, scratch = whole.columns(0, 0), Scratch()
    # Small elements at a pitch are merged in the scratch buffer, even if the output is cached.
    is_staged = route.stream or max(move.nbytes for move in moves) < LANE
    origin, strides = scratch.take(slabs.move, dst_run(slabs.move)[1])
    steps, column, inward = [], 1, route._replace(stream=False)
    for move in moves:
        own = whole.columns(*range(column, column + len(move.origin)))
        column += len(move.origin)
        if is_staged:
            own = own.rerouted(DST, origin + move.origin[DST] - segments.origin, strides)
        in_slabs = move._replace(loops=own.move.loops + move.loops, origin=own.move.origin)
        block = Block(in_slabs, own.travel).simplified()
        spread = spread_step(block, route.prefetch) if is_staged else None
        own_steps = [spread] if spread else block_steps(block, scratch.rest(), inward)
        steps += [step._replace(once=False) for step in own_steps]  # They share the scratch.
    if is_staged:
        flush = slabs.rerouted(SRC, origin, strides)
        steps.append(copy_step(flush, route._replace(prefetch=False)))
    return Task(sweeps, tuple(steps))
