"""Decides how each move is cut into blocks, and which way a block's bytes travel.

An output that fits the cache is written *directly*, from registers. A larger one is bound by
memory, where an ordinary store first reads its line. There each block is *staged*: tiles write it
to a scratch buffer in the cache, and a *flush* streams that out as whole aligned lines, whatever
the output's alignment.
"""

from collections.abc import Sequence

from restride._backends.blocking import BlockGoal, choose_block, source_order
from restride._core.moves import DST, SRC, Loop, Move
from restride._jit.pool import SCRATCH_BYTES

from .block import Block, copy_step, dst_run, unravel_step
from .steps import CONSTANTS, LINE, SCRATCH, Step, Sweep, Task
from .tile import LANE

# From this size an input and its output no longer fit a last-level cache. On a 32 MiB one,
# streaming lost 30% on outputs up to 8 MiB (bgr_to_rgb) and won 60% from 16 MiB (pack_i8).
STREAM_BYTES = 12 << 20
# Shorter runs are mostly lines that are shared with a neighbour, which cannot stream.
MIN_STREAMED_RUN = 256
# A run that is this long on both sides streams with no scratch buffer.
MIN_UNSTAGED_RUN = 1024
# On TTC-57, runs of 512 bytes lost 5% and those of 256 lost 15%; longer ones gained nothing.
# Interleaving planes gained 10% from blocks of 6 KiB, whose loads overlap the last one's stores.
STAGED = BlockGoal(dst_run=1024, src_run=1024, least=6 << 10, most=192 << 10)
# In the cache (cached_f32, col2im_u8), runs from 128 to 512 bytes were level.
DIRECT = BlockGoal(dst_run=512, src_run=512, least=64 << 10, most=128 << 10)


class Schedule:
    """The tasks for a program's simplified moves, and the constant bytes that they read."""

    def __init__(self, moves: Sequence[Move], vector_bytes: int) -> None:
        self.nbytes = sum([move.nbytes for move in moves])
        self.constants = bytearray()
        self._vector_bytes = vector_bytes
        self._prefetch = self.nbytes >= STREAM_BYTES
        self.tasks = [self._task(self._with_constant(move)) for move in moves]

    def _with_constant(self, move: Move) -> Move:
        """Turns a fill into a copy from the constants."""
        if move.fill is None:
            return move
        if move.fill not in self.constants:
            self.constants += move.fill
        origin = (move.origin[DST], CONSTANTS + self.constants.index(move.fill))
        return move._replace(origin=origin, fill=None)

    def _task(self, move: Move) -> Task:
        if move.unravel:
            sweeps, block = _cut(move, DIRECT._replace(dst_run=DIRECT.least, src_run=1))
            return Task(sweeps, (unravel_step(block, move.unravel),))
        run = dst_run(move)[0]
        stream = self._prefetch and run >= MIN_STREAMED_RUN
        staged = stream and move.itemsize < min(run, MIN_UNSTAGED_RUN)
        wide = move.itemsize > LANE
        if wide:  # A block may hold a part of a wide element.
            move = move._replace(loops=(*move.loops, Loop(move.itemsize, (1, 1))), itemsize=1)
        sweeps, block = _cut(move, STAGED if stream else DIRECT)
        if staged:
            return Task(sweeps, self._staged_steps(block, stream))
        block = block.simplified() if wide else block
        step = copy_step(block, self._vector_bytes, prefetch=self._prefetch, stream=stream)
        return Task(sweeps, (step,))

    def _staged_steps(self, block: Block, stream: bool) -> tuple[Step, ...]:
        strides = _scratch_strides(block.move)
        stage = self._copy(block.rerouted(DST, SCRATCH, strides), self._prefetch)
        return stage, self._copy(block.rerouted(SRC, SCRATCH, strides), False, stream)

    def _copy(self, block: Block, prefetch: bool, stream: bool = False) -> Step:
        return copy_step(block.simplified(), self._vector_bytes, prefetch=prefetch, stream=stream)


def _cut(move: Move, goal: BlockGoal) -> tuple[tuple[Sweep, ...], Block]:
    """The sweeps from block to block, and the first block."""
    loops, by_src = move.loops, source_order(move.loops)
    extents = choose_block(loops, by_src, move.itemsize, goal)
    inner = [Loop(n, loop.strides) for loop, n in zip(loops, extents, strict=True) if n > 1]
    # Blocks follow the source: loads wait for memory, and streaming stores do not (TTC-57: +14%).
    outer = [at for at in reversed(by_src) if extents[at] < loops[at].extent]
    sweeps = tuple([Sweep(loops[at].extent, extents[at]) for at in outer])
    travel = tuple(zip(*[loops[at].strides for at in outer], strict=True))
    return sweeps, Block(Move(tuple(inner), *move[1:]), travel or ((),) * len(move.origin))


def _scratch_strides(move: Move) -> list[int]:
    """A block's layout in scratch: the output's runs, an odd number of lines apart."""
    run, run_loops = dst_run(move)
    strides, size = [], move.itemsize
    for depth, loop in enumerate(reversed(move.loops)):
        if depth == run_loops and run >= MIN_STREAMED_RUN:
            size = (-(-size // LINE) | 1) * LINE
        strides.append(size)
        size *= loop.extent
    assert size <= SCRATCH_BYTES
    return strides[::-1]
