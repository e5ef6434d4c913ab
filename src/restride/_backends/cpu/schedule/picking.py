"""Chooses the microkernels that read indices. `kernels/lookup` explains the ways to pick."""

from collections.abc import Sequence
from itertools import chain
from math import prod

from restride._backends.blocking import source_order
from restride._backends.cpu import tuning
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.sizes import LANE, LINE, WORD_BYTES
from restride._backends.cpu.specs.lookup import (
    INDEX,
    STAGE_BYTES,
    TABLE_BYTES,
    AddressKernel,
    CheckKernel,
    Gather,
    Indices,
    LongRows,
    Mover,
    Offsets,
    Panels,
    PickKernel,
    Runs,
    ShortRows,
    Words,
)
from restride._backends.cpu.specs.words import SCRATCH
from restride._backends.cpu.threading import useful_threads
from restride._ir.move import DST, SRC, Digit, Lookup, Loop, Move
from restride._ir.simplify import simplify
from restride._support.integers import ceil_div, even_share, floor_power_of_two, round_up

from .block import Block, cut, cut_at, has_long_picks, loops_as_read
from .passes import BlockedNest, Cursor, MemoryUse, Pass, TiledLoop
from .scratch import Scratch

_MACHINE_SIZES = (1, 2, 4, 8)
_LEAST_BLOCKS = 8  # A move that is worth several threads has at least this many blocks.
_ONCE = Loop(1, (0, 0, 0))


def widened(move: Move) -> Move:
    """Makes a single element of a run that is contiguous, is not converted, and has one index."""
    loops, size = move.loops, move.itemsize
    if loops and not move.conversion and loops[-1].strides == (size, size, 0):
        return move._replace(loops=loops[:-1], itemsize=size * loops[-1].extent)
    return move


def needs_one_pass(move: Move, lookup: Lookup) -> bool:
    """Whether a widened move is best picked straight into the output."""
    if move.conversion and move.conversion.parameters:
        return False
    if not move.loops or move.loops[-1].strides[INDEX]:
        return True
    is_row = move.loops[-1].strides == (move.itemsize, move.src_itemsize, 0)
    if is_row and all(loop.strides[INDEX] for loop in move.loops[-2:-1]):
        return True
    is_transposed = source_order(loops_as_read(move))[0] != len(move.loops) - 1
    return not is_transposed and not has_long_picks(move, lookup)


class _Loops:
    """A widened move's three innermost loops, and in `steps` how much of each one block has."""

    def __init__(self, move: Move) -> None:
        loops, self.unit = list(move.loops), move.itemsize  # The bytes of one turn of the run.
        self.has_run = bool(loops) and not loops[-1].strides[INDEX]
        self.run = loops.pop() if self.has_run else Loop(1, (self.unit, 0, 0))
        self.is_rows = not self.has_run and not move.conversion
        if self.is_rows and self.unit >= 2 * LINE:  # Counting a row in bytes lets blocks cut it.
            self.run, self.unit = Loop(self.unit, (1, 1, 0)), 1
        self.outer, (self.middle, self.inner) = loops[:-2], (_ONCE, _ONCE, *loops)[-2:]
        self.run_bytes = self.run.extent * self.unit
        self.steps = [loop.extent for loop in self.three()]

    def three(self) -> tuple[Loop, Loop, Loop]:
        return self.run, self.inner, self.middle


def picking_nest(move: Move, lookup: Lookup, memory_use: MemoryUse) -> BlockedNest:
    """Returns a nest of one pass. Its last blocks are not moved back, as the microkernel clips."""
    nest, goal = _Loops(move), min(tuning.PICKED_BLOCK_BYTES, STAGE_BYTES // 2)
    if useful_threads([move], 1) > 1:
        goal = min(goal, max(move.nbytes // _LEAST_BLOCKS, 4 * LINE))
    unit = nest.unit
    for at, loop in enumerate(nest.three()):
        step = even_share(loop.extent, max(goal // unit, 1))
        if LINE < step < loop.extent:  # Whole vectors and lines leave no ragged ends.
            step = round_up(step, LINE)
        nest.steps[at] = step = min(step, loop.extent)
        unit = unit * step if step == loop.extent else goal + 1
    kernel, constants = _choose(move, lookup, nest, memory_use.cpu, memory_use.stream, TABLE_BYTES)
    # Each loop's strides are followed by the table's, and by those of the three positions.
    loops = [Loop(extent, (*strides, 0, 0, 0, 0)) for extent, strides in nest.outer]
    for at in (2, 1, 0):
        (extent, strides), positions = nest.three()[at], (at == 0, at == 1, at == 2)
        loops.append(Loop(round_up(extent, nest.steps[at]), (*strides, 0, *positions)))
    whole = Move(tuple(loops), (*move.origin, SCRATCH, 0, 0, 0), move.itemsize)
    tiled_loops, block = cut_at(whole, [1] * len(nest.outer) + nest.steps[::-1])
    return BlockedNest(tiled_loops, (Pass(kernel, block.cursors(), (), (), constants, 1),))


def staging_pass(
    block: Block, lookup: Lookup, tiled_loops: Sequence[TiledLoop], scratch: Scratch, cpu: Processor
) -> Pass:
    """Returns a pass that picks all of a block, whose destination is the scratch buffer."""
    move, room = widened(simplify(block.move)), tuning.STAGING_TABLE_BYTES
    nest, still = _Loops(move), Cursor(0, (0,) * len(tiled_loops))
    along = still
    for at, tiled in enumerate(tiled_loops):
        # Where the next block continues the inner loop, the microkernel prefetches into that block.
        strides = block.travel[SRC][at], block.travel[INDEX][at]
        if (tiled.step, strides) == (nest.inner.extent, nest.inner.strides[SRC:]):
            nest.inner = Loop(tiled.extent, nest.inner.strides)
            along = Cursor(0, tuple([int(at == other) for other in range(len(tiled_loops))]))
            break
    kernel, constants = _choose(move, lookup, nest, cpu, False, room)
    table = still._replace(origin=scratch.reserve(room))
    cursors = (*Block(move, block.travel).cursors(), table, still, along, still)
    loops = tuple([Loop(extent, (*strides, 0, 0, 0, 0)) for extent, strides in nest.outer])
    return Pass(kernel, cursors, loops, (1,) * len(loops), constants, move.itemsize)


def address_pass(block: Block, lookup: Lookup) -> Pass:
    """Returns a pass that finds `PICKED` for a block that has one index."""
    offsets = Offsets(
        Indices(lookup.dtype, 1, 0), lookup.mode, len(lookup.digits), WORD_BYTES, False
    )
    cursors, constants = block.cursors(), _constants(Words(lookup.extent), lookup)
    return Pass(AddressKernel(offsets), (cursors[SRC], cursors[INDEX]), (), (), constants, 1)


def check_nest(move: Move, lookup: Lookup, cpu: Processor) -> BlockedNest:
    """Returns a nest that visits each index of a move, in the order of memory."""
    loops = [Loop(n, (strides[INDEX],) * 2) for n, strides in move.loops if strides[INDEX]]
    visits = simplify(Move(tuple(loops), (move.origin[INDEX],) * 2, 0))
    tiled_loops, block = cut(visits, lookup.dtype.itemsize, tuning.CHECKED_BLOCK)
    *outer, inner = block.move.loops or [Loop(1, (0, 0))]
    kernel = CheckKernel(_indices(lookup, inner, visits.loops, cpu))
    constants = (*Words(lookup.extent), inner.extent, inner.strides[INDEX])
    pass_ = Pass(kernel, block.cursors(), tuple(outer), (1,) * len(outer), constants, 1)
    return BlockedNest(tiled_loops, (pass_,))


def _constants(words: Words, lookup: Lookup) -> tuple[int, ...]:
    return (*words, *chain(*reversed(lookup.digits)))


def _indices(lookup: Lookup, inner: Loop, loops: Sequence[Loop], cpu: Processor) -> Indices:
    dtype = lookup.dtype
    lanes = max(cpu.isa.vector_bytes // 4, 4) if inner.strides[INDEX] == dtype.itemsize else 1
    count = prod([loop.extent for loop in loops if loop.strides[INDEX]])
    is_long = count * dtype.itemsize >= tuning.MIN_PREFETCHED_SPAN
    return Indices(dtype, lanes, tuning.INDEX_AHEAD_BYTES * is_long)


def _choose(
    move: Move, lookup: Lookup, nest: _Loops, cpu: Processor, stream: bool, table_bytes: int
) -> tuple[PickKernel, tuple[int, ...]]:
    """Returns the microkernel and its constants. It may round the middle step up to panels."""
    size, is_rows, (run, inner, middle) = move.itemsize, nest.is_rows, nest.three()

    # The offsets of one row of the middle loop lie from `low` to `high`.
    low, high = lookup.reach()
    travel = (inner.extent - 1) * inner.strides[SRC]
    low, high = low + min(travel, 0), high + max(travel, 0)
    read_bytes = nest.run_bytes // size * move.src_itemsize
    ahead = min(ceil_div(tuning.PREFETCH_BYTES, read_bytes), tuning.MAX_ROWS_AHEAD)
    prefetch = high - low >= tuning.MIN_PREFETCHED_SPAN and inner.extent > 2 * ahead

    is_dense = nest.run_bytes == run.extent * run.strides[DST] == inner.strides[DST]
    mover = _mover(move, nest, cpu, high - low, prefetch, stream)
    is_whole_row = nest.steps[:2] == [run.extent, inner.extent]
    may_transpose = is_whole_row and is_rows and is_dense
    panels = _panels(size, lookup, nest, cpu, table_bytes) if may_transpose else None
    if panels:
        nest.steps[2] = min(round_up(nest.steps[2], panels.rows), middle.extent)
    continues = middle.strides[DST] == inner.extent * inner.strides[DST]
    streams_itself = isinstance(mover, LongRows) and mover.stream
    is_staged = stream and is_dense and (continues or nest.steps[2] == 1) and not streams_itself
    is_staged &= size <= STAGE_BYTES // 4

    most_shared = min(tuning.MAX_SHARED_INDICES, table_bytes // WORD_BYTES)
    shares = is_whole_row and not middle.strides[INDEX] and nest.steps[2] > 1
    shares &= inner.extent <= most_shared
    segment = tuning.SEGMENT_INDICES
    if is_staged:
        segment = min(segment, ceil_div(tuning.COLLECTED_BYTES, nest.run_bytes))
    words = Words(lookup.extent, size, segment, ahead * prefetch, high + move.src_itemsize - 4)

    pitch, width = max(middle.strides[SRC], middle.strides[DST]), _shuffle_width(cpu)
    shuffles = shares and is_rows and is_dense and continues and pitch <= width
    shuffles &= low == 0 and high + size <= middle.strides[SRC]
    panels = panels if shares and not shuffles else None
    if shuffles:
        mover, left = _short_rows(size, False), ceil_div(width, min(middle.strides[: SRC + 1]))
        words = words._replace(shuffled_rows=width // pitch, unshuffled_rows=left)

    span = high - low + read_bytes
    most_swept = min(tuning.MAX_SWEPT_ROW, inner.extent * max(read_bytes, LINE))
    sweeps = is_whole_row and (run.extent == 1 or is_rows)
    sweeps &= tuning.MIN_SWEPT_ROW <= span <= most_swept
    sweeps &= abs(middle.strides[SRC]) * middle.extent >= tuning.MIN_SWEPT_SOURCE
    if sweeps:
        swept = span + LINE * (middle.strides[SRC] != span)
        turns = round_up(ceil_div(inner.extent * tuning.SWEPT_LINES * LINE, span), 16)
        words = words._replace(
            segment=min(segment, turns),
            sweep_start=ceil_div(tuning.PREFETCH_BYTES, span) * middle.strides[SRC] + low,
            sweep_bytes=swept,
            sweep_step=round_up(ceil_div(swept * min(segment, turns), inner.extent), LINE),
        )

    indices = _indices(lookup, inner, (*nest.outer, middle, inner), cpu)
    offset_size = 4 if isinstance(mover, Gather) else WORD_BYTES
    offsets = Offsets(
        indices, lookup.mode, len(lookup.digits), offset_size, bool(inner.strides[SRC])
    )
    staged, constants = tuning.COLLECTED_BYTES * is_staged, _constants(words, lookup)
    for loop, step in zip(nest.three(), nest.steps, strict=True):
        constants += (loop.extent, step, *loop.strides)
    return PickKernel(offsets, mover, shares, shuffles * width, panels, sweeps, staged), constants


def _panels(
    size: int, lookup: Lookup, nest: _Loops, cpu: Processor, table_bytes: int
) -> Panels | None:
    """None unless many contiguous rows have the same indices, which pick much of each row."""
    inner, middle, extent = nest.inner, nest.middle, lookup.extent
    if size not in tuning.PANEL_ITEMSIZES or lookup.digits != (Digit(extent, size),):
        return None
    rows, pitch = LANE // size, abs(middle.strides[SRC])
    if inner.strides[SRC] or middle.strides[INDEX] or middle.extent < rows:
        return None
    if min(extent, inner.extent) * size < cpu.isa.vector_bytes:
        return None
    if inner.extent * tuning.MAX_COLUMNS_PER_PICK < extent:
        return None
    if inner.extent * WORD_BYTES + LINE + extent * LANE > table_bytes:
        return None
    if inner.extent * LANE + tuning.COLLECTED_BYTES + 2 * LINE > STAGE_BYTES:
        return None
    is_far = pitch * middle.extent >= tuning.MIN_PREFETCHED_SPAN
    return Panels(size, floor_power_of_two(ceil_div(tuning.PREFETCH_BYTES, extent * LANE)) * is_far)


def _short_rows(size: int, prefetch: bool) -> ShortRows:
    width = floor_power_of_two(size)
    return ShortRows(width, width == size, prefetch)


def _mover(
    move: Move, nest: _Loops, cpu: Processor, span: int, prefetch: bool, stream: bool
) -> Mover:
    size, read = move.itemsize, move.src_itemsize
    lanes = max(cpu.isa.vector_bytes // 4, 4)
    if not nest.has_run:
        may_gather = cpu.isa.name in tuning.GATHERING_SETS and read in _MACHINE_SIZES
        fits_offsets = 4 <= span + read < 1 << 31
        is_vector = nest.inner.strides[DST] == size and nest.inner.extent >= lanes
        # Far elements miss the cache, and then prefetching gains more than a gather does.
        if may_gather and fits_offsets and is_vector and span < tuning.MAX_GATHERED_SPAN:
            return Gather(read, move.conversion, lanes)
        if not move.conversion and size < 2 * LINE:
            return _short_rows(size, prefetch)
        if not move.conversion:
            return LongRows(stream and size >= tuning.MIN_UNSTAGED_RUN, prefetch)
    is_contiguous = bool(move.conversion) and nest.run.strides[: SRC + 1] == (size, read)
    lanes = min(lanes, floor_power_of_two(nest.run.extent)) if is_contiguous else 1
    return Runs(read if read in _MACHINE_SIZES else 0, move.conversion, lanes, prefetch)


def _shuffle_width(cpu: Processor) -> int:
    """How many bytes one instruction can rearrange by a mask that is not a constant."""
    if cpu.permutes_bytes:
        return LINE
    return 0 if cpu.isa.name == "sse2" else LANE
