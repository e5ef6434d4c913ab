"""Decides how each move is cut into blocks, and which way a block's bytes travel.

An output that fits the cache is written *directly*, from registers. A larger one is bound by
memory, where an ordinary store first reads its line. There each block is *staged*: tiles write it
to a scratch buffer in the cache, and a *flush* streams that out as whole aligned lines, whatever
the output's alignment. Faster still, where `lines.py` allows it, tiles of whole lines stream
straight from registers.
"""

from collections.abc import Iterator, Sequence

from restride._backends.blocking import BlockGoal, choose_block, source_order
from restride._core.bounds import resolve_limits
from restride._core.conversion import Conversion
from restride._core.moves import DST, SRC, Loop, Move
from restride._core.simplify import simplify

from .block import Block, copy_step, dst_run, line_step, spread_step, unravel_step
from .converting import converting_steps
from .lines import Lines, as_lines, split_into_lines, streams_from_registers, suits_lines
from .peel import peel, peelable_loop
from .scratch import MAX_STAGED_BYTES, Scratch, staged_bytes
from .segments import Segments, group
from .steps import CONSTANTS, LINE, Step, Sweep, Task
from .tile import LANE

# From this size an input and its output no longer fit a last-level cache. On a 32 MiB one,
# streaming lost 30% on outputs of 8 MiB (bgr_to_rgb), and won 30% at 10 and 70% at 14 (the sweep).
STREAM_BYTES = 10 << 20
# Shorter runs are mostly lines that are shared with a neighbour, which cannot stream.
MIN_STREAMED_RUN = 256
# A run that is this long on both sides streams with no scratch buffer.
MIN_UNSTAGED_RUN = 1024
# On TTC-57, runs of 512 bytes lost 5% and those of 256 lost 15%; longer ones gained nothing.
# Interleaving planes gained 10% from blocks of 6 KiB, whose loads overlap the last one's stores.
STAGED = BlockGoal(dst_run=1024, src_run=1024, least=6 << 10, most=192 << 10)
# With no lines to share, short runs cost nothing to write, and longer ones are faster to read. That
# gained 15% on square_f32, weights_f16 and volume_f_to_c.
ALIGNED = BlockGoal(dst_run=256, src_run=2048, least=128 << 10, most=256 << 10, granule=LINE)
# Streaming from registers, on TTC-57: runs of 512 bytes in the source lost 15%, and one line or
# sixteen of each row 3%.
_LINE_SOURCE_RUN, _LINES_PER_ROW = 4096, 4
# In the cache (cached_f32, col2im_u8), runs from 128 to 512 bytes were level.
DIRECT = BlockGoal(dst_run=512, src_run=512, least=64 << 10, most=128 << 10)
# A conversion's or a segment's block has several steps, and so more to spread their cost over.
SEVERAL_STEPS_BYTES = 12 << 10


def traffic(moves: Sequence[Move]) -> int:
    """Half of the bytes that are read and written, which for a plain move is its size."""
    return sum([move.nbytes + move.nbytes_read for move in moves]) // 2


def depends_on_alignment(moves: Sequence[Move]) -> bool:
    """Whether the schedule differs with the output's offset in its cache line."""
    return len(moves) == 1 and (
        suits_lines(moves[0]) if _streams(moves) else peelable_loop(moves[0]) is not None
    )


def _streams(moves: Sequence[Move]) -> bool:
    return min(traffic(moves), 2 * sum([move.nbytes for move in moves])) >= STREAM_BYTES


class Schedule:
    """The tasks for a program's moves, and the constant bytes that they read.

    It is right only for an output at `offset` in its cache line, if `depends_on_alignment`.
    """

    def __init__(self, moves: Sequence[Move], vector_bytes: int, offset: int) -> None:
        self.constants = bytearray()
        self.tasks: list[Task] = []
        self._vector_bytes = vector_bytes
        self._prefetch, self._stream = traffic(moves) >= STREAM_BYTES, _streams(moves)
        if depends_on_alignment(moves):
            moves = self._align(moves[0], offset)
        boxes = [self._with_constant(box) for move in moves for box in resolve_limits(move)]
        self.tasks += [
            self._segment_task(item) if isinstance(item, Segments) else self._task(item)
            for item in group(boxes)
        ]

    def _align(self, move: Move, offset: int) -> list[Move]:
        """Adds the tasks that stream whole lines, and gives the moves that are left."""
        if not self._stream:
            return peel(move, offset)
        parts = split_into_lines(move, offset)
        if parts is None:
            return [move]
        if not streams_from_registers(move):
            self.tasks.append(self._task(simplify(parts.middle), ALIGNED))
        elif parts.middle.nbytes:
            self.tasks.append(self._line_task(as_lines(parts.middle)))
        self.tasks += map(self._line_task, parts.seams)
        self._stream = False
        return [simplify(end) for end in parts.ends]

    def _with_constant(self, move: Move) -> Move:
        """Turns a fill into a copy from the constants."""
        if move.fill is None:
            return move
        if move.fill not in self.constants:
            self.constants += move.fill
        origin = (move.origin[DST], CONSTANTS + self.constants.index(move.fill))
        return move._replace(origin=origin, fill=None)

    def _task(self, move: Move, staged_goal: BlockGoal = STAGED) -> Task:
        run = dst_run(move)[0]
        stream = self._stream and run >= MIN_STREAMED_RUN
        goal = staged_goal if stream or (self._prefetch and move.conversion) else DIRECT
        if move.unravel:
            goal = goal._replace(dst_run=DIRECT.least, src_run=1)
        if move.conversion:
            sweeps, block = _cut_converting(move, move.conversion, goal)
            return Task(sweeps, tuple(self._steps(block, Scratch(), stream)))
        if move.unravel:
            sweeps, block = _cut(move, move.itemsize, goal)
            return Task(sweeps, (unravel_step(block, move.unravel),))
        staged = stream and move.itemsize < min(run, MIN_UNSTAGED_RUN)
        if move.itemsize > LANE:  # A block may hold a part of a wide element.
            move = move._replace(loops=(*move.loops, Loop(move.itemsize, (1, 1))), itemsize=1)
        sweeps, block = _cut(move, move.itemsize, goal)
        if not staged:
            return Task(sweeps, (self._copy(block, self._prefetch, stream),))
        place = Scratch().take(block.move, dst_run(block.move)[1])
        stage = self._copy(block.rerouted(DST, *place), self._prefetch)
        return Task(sweeps, (stage, self._copy(block.rerouted(SRC, *place), False, stream)))

    def _line_task(self, lines: Lines) -> Task:
        size = lines.move.itemsize  # Each element of this move stands for a line.
        goal = BlockGoal(_LINES_PER_ROW * size, _LINE_SOURCE_RUN, 1024 * size, 8192 * size)
        sweeps, block = _cut(lines.move, size, goal)
        return Task(sweeps, (line_step(block, lines.rows, self._vector_bytes),))

    def _segment_task(self, segments: Segments) -> Task:
        slab, first = segments.slab_bytes, max(segments.moves, key=lambda move: move.nbytes)
        most_slabs = MAX_STAGED_BYTES // max(1, *map(staged_bytes, segments.moves))
        most = min(2 * SEVERAL_STEPS_BYTES, most_slabs * slab)
        goal = BlockGoal(most // 2, 1, most // 4, most)
        columns = (segments.origin, *(at for move in segments.moves for at in move.origin))
        sweeps, whole = _cut(Move(segments.outer, columns, slab), slab, goal)
        slabs, scratch = whole.columns(0, 0), Scratch()
        # Small elements at a pitch are merged in the scratch buffer, even if the output is cached.
        staged = self._stream or first.nbytes < LANE
        origin, strides = scratch.take(slabs.move, dst_run(slabs.move)[1])
        steps, column = [], 1
        for move in segments.moves:
            own = whole.columns(*range(column, column + len(move.origin)))
            column += len(move.origin)
            if staged:
                own = own.rerouted(DST, origin + move.origin[DST] - segments.origin, strides)
            block = Block(
                move._replace(loops=own.move.loops + move.loops, origin=own.move.origin), own.travel
            ).simplified()
            spread = spread_step(block, self._prefetch) if staged else None
            own_steps = [spread] if spread else self._steps(block, scratch.rest(), False)
            steps += [step._replace(once=False) for step in own_steps]  # They share the scratch.
        if staged:
            steps.append(self._copy(slabs.rerouted(SRC, origin, strides), False, self._stream))
        return Task(sweeps, tuple(steps))

    def _steps(self, block: Block, scratch: Scratch, stream: bool) -> Iterator[Step]:
        if conversion := block.move.conversion:
            yield from converting_steps(
                block,
                conversion,
                scratch,
                self._vector_bytes,
                prefetch=self._prefetch,
                stream=stream,
            )
        elif block.move.unravel:
            yield unravel_step(block, block.move.unravel)
        else:
            yield self._copy(block, self._prefetch)

    def _copy(self, block: Block, prefetch: bool, stream: bool = False) -> Step:
        return copy_step(block.simplified(), self._vector_bytes, prefetch=prefetch, stream=stream)


def _cut_converting(
    move: Move, conversion: Conversion, goal: BlockGoal
) -> tuple[tuple[Sweep, ...], Block]:
    """The goal is in bytes of each side, and the block's size in those that may be staged."""
    varying = [
        dtype.itemsize
        for column, dtype in enumerate(conversion.parameters, SRC + 1)
        if any(loop.strides[column] for loop in move.loops)
    ]
    size = max(move.itemsize, conversion.src.itemsize + sum(varying))
    goal = goal._replace(
        dst_run=goal.dst_run * size // move.itemsize,
        src_run=goal.src_run * size // conversion.src.itemsize,
        least=max(goal.least, SEVERAL_STEPS_BYTES * (1 + len(varying))),
        granule=goal.granule * size // min(move.itemsize, conversion.src.itemsize),
    )
    return _cut(move, size, goal)


def _cut(move: Move, itemsize: int, goal: BlockGoal) -> tuple[tuple[Sweep, ...], Block]:
    """The sweeps from block to block, and the first block."""
    loops, by_src = move.loops, source_order(move.loops)
    extents = choose_block(loops, by_src, itemsize, goal)
    inner = [Loop(n, loop.strides) for loop, n in zip(loops, extents, strict=True) if n > 1]
    # Blocks follow the source: loads wait for memory, and streaming stores do not (TTC-57: +14%).
    outer = [at for at in reversed(by_src) if extents[at] < loops[at].extent]
    sweeps = tuple([Sweep(loops[at].extent, extents[at]) for at in outer])
    travel = tuple(zip(*[loops[at].strides for at in outer], strict=True))
    return sweeps, Block(Move(tuple(inner), *move[1:]), travel or ((),) * len(move.origin))
