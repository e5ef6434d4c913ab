"""Chooses the kernel and the blocks for an indexed move, and for the check of its indices."""

from array import array
from collections.abc import Sequence
from math import prod

from restride._backends.cpu import tuning as cpu_tuning
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.schedule.strategy import stream_bytes
from restride._backends.cpu.sizes import LANE, LINE, WORD_BYTES
from restride._backends.cpu.specs.indexed import (
    STAGE_BYTES,
    TABLE_BYTES,
    CheckKernel,
    Gather,
    IndexedKernel,
    Indices,
    Job,
    LongRows,
    Mover,
    Offsets,
    Panels,
    Runs,
    ShortRows,
)
from restride._ir.indexed import INDEX, ONCE, IndexedMove
from restride._ir.move import DST, SRC, Digit, Loop
from restride._support.integers import ceil_div, even_share, floor_power_of_two, round_up
from restride._support.named_tuple import NamedTuple
from restride._support.thread_count import get_num_threads

from . import tuning

_MACHINE_SIZES = (1, 2, 4, 8)
_LEAST_BLOCKS = 8  # A move that is worth several threads has at least this many blocks.


class Pass(NamedTuple):
    kernel: IndexedKernel | CheckKernel
    words: "array[int]"  # All but the addresses and the chunk.
    useful_threads: int


class _Nest:
    """A move's three innermost loops, and how much of each one block has."""

    def __init__(self, move: IndexedMove, run: Loop, unit: int, lookup_bytes: int) -> None:
        """`unit` is the bytes of one turn of the run."""
        *self._outer, self.middle, self.inner = (ONCE, ONCE, *move.loops)
        self.run, self.run_bytes = run, run.extent * unit
        lookups = prod([loop.extent for loop in move.loops])
        self.nbytes = lookups * self.run_bytes
        work = self.nbytes + lookups * lookup_bytes
        self._shares = work // cpu_tuning.BYTES_PER_THREAD
        goal = min(tuning.BLOCK_BYTES, STAGE_BYTES // 2)
        if self._shares > 1:
            goal = min(goal, max(self.nbytes // _LEAST_BLOCKS, 4 * LINE))
        self.steps = []
        for loop in (run, self.inner, self.middle):
            step = even_share(loop.extent, max(goal // unit, 1))
            if LINE < step < loop.extent:  # Whole vectors and lines leave no ragged ends.
                step = round_up(step, LINE)
            self.steps.append(step := min(step, loop.extent))
            unit = unit * step if step == loop.extent else goal + 1

    def finish(
        self, kernel: IndexedKernel | CheckKernel, move: IndexedMove, fields: dict[int, int]
    ) -> Pass:
        loops = list(zip((self.run, self.inner, self.middle), self.steps, strict=True))
        loops += [(loop, 1) for loop in reversed(self._outer) if loop.extent > 1]
        blocks = prod([ceil_div(loop.extent, step) for loop, step in loops])
        fields = {**fields, Job.BLOCKS: blocks, Job.EXTENT: move.lookup.extent}
        digits = move.lookup.digits if isinstance(kernel, IndexedKernel) else ()
        return Pass(kernel, _pack(fields, digits, loops), max(min(blocks, self._shares), 1))


def _indices(move: IndexedMove, inner: Loop, cpu: Processor) -> Indices:
    dtype = move.lookup.dtype
    lanes = max(cpu.isa.vector_bytes // 4, 4) if inner.strides[INDEX] == dtype.itemsize else 1
    count = prod([loop.extent for loop in move.loops if loop.strides[INDEX]])
    is_long = count * dtype.itemsize >= tuning.MIN_PREFETCHED_SPAN
    return Indices(dtype, lanes, tuning.INDEX_AHEAD_BYTES * is_long)


def check_pass(move: IndexedMove, cpu: Processor) -> Pass:
    move = move.over_indices()
    nest = _Nest(move, ONCE, move.itemsize, 0)
    return nest.finish(CheckKernel(_indices(move, nest.inner, cpu)), move, {})


def move_pass(move: IndexedMove, cpu: Processor) -> Pass:
    size, is_rows = move.itemsize, move.run is ONCE and not move.conversion
    if is_rows and size >= 2 * LINE:  # Counting a long row in bytes lets blocks cut it.
        nest = _Nest(move, Loop(size, (1, 1, 0)), 1, tuning.LOOKUP_BYTES)
    else:
        run = Loop(1, (size, 0, 0)) if move.run is ONCE else move.run
        nest = _Nest(move, run, size, tuning.LOOKUP_BYTES)
    run, inner, middle = nest.run, nest.inner, nest.middle

    # The offsets of one row of the middle loop lie from `low` to `high`.
    low, high = move.lookup.reach()
    travel = (inner.extent - 1) * inner.strides[SRC]
    low, high = low + min(travel, 0), high + max(travel, 0)
    read_bytes = nest.run_bytes // size * move.src_itemsize
    ahead = min(ceil_div(tuning.AHEAD_BYTES, read_bytes), tuning.MAX_ROWS_AHEAD)
    prefetch = high - low >= tuning.MIN_PREFETCHED_SPAN and inner.extent > 2 * ahead

    is_large = nest.nbytes >= stream_bytes(cpu, get_num_threads())
    is_dense = nest.run_bytes == run.extent * run.strides[DST] == inner.strides[DST]
    mover = _mover(move, nest, cpu, (low, high), prefetch, is_large)
    is_whole_row = nest.steps[:2] == [run.extent, inner.extent]
    panels = _panels(move, nest, cpu) if is_whole_row and is_rows and is_dense else None
    if panels:
        nest.steps[2] = min(round_up(nest.steps[2], panels.rows), middle.extent)
    continues = middle.strides[DST] == inner.extent * inner.strides[DST]
    streams_itself = isinstance(mover, LongRows) and mover.stream
    is_staged = is_large and is_dense and (continues or nest.steps[2] == 1) and not streams_itself
    is_staged &= size <= STAGE_BYTES // 4

    most_shared = min(tuning.MAX_SHARED_INDICES, TABLE_BYTES // WORD_BYTES)
    shares = is_whole_row and not middle.strides[INDEX] and nest.steps[2] > 1
    shares &= inner.extent <= most_shared
    fields = {Job.ITEMSIZE: size, Job.AHEAD: ahead * prefetch}
    fields[Job.LAST_WORD] = high + move.src_itemsize - 4
    pitch = max(middle.strides[SRC], middle.strides[DST])
    shuffles = shares and is_rows and is_dense and continues and pitch <= _shuffle_width(cpu)
    shuffles &= low == 0 and high + size <= middle.strides[SRC]
    panels = panels if shares and not shuffles else None
    if shuffles:
        mover, width = _short_rows(size, False), _shuffle_width(cpu)
        fields[Job.SHUFFLED_ROWS] = width // pitch
        fields[Job.UNSHUFFLED_ROWS] = ceil_div(width, min(middle.strides[: SRC + 1]))

    segment = min(tuning.SEGMENT, most_shared)
    if is_staged:
        segment = min(segment, ceil_div(tuning.STAGED_BYTES, nest.run_bytes))
    span = high - low + read_bytes
    sweeps = (
        is_whole_row
        and (run.extent == 1 or is_rows)
        and tuning.MIN_SWEPT_ROW
        <= span
        <= min(tuning.MAX_SWEPT_ROW, inner.extent * max(read_bytes, LINE))
        and abs(middle.strides[SRC]) * middle.extent >= tuning.MIN_SWEPT_SOURCE
    )
    if sweeps:
        segment = min(
            segment, round_up(ceil_div(inner.extent * tuning.SWEPT_LINES * LINE, span), 16)
        )
        fields[Job.SWEEP_START] = ceil_div(tuning.AHEAD_BYTES, span) * middle.strides[SRC] + low
        fields[Job.SWEEP_BYTES] = span + LINE * (middle.strides[SRC] != span)
        fields[Job.SWEEP_STEP] = round_up(
            ceil_div(fields[Job.SWEEP_BYTES] * segment, inner.extent), LINE
        )
    fields[Job.SEGMENT] = segment

    offsets = Offsets(
        _indices(move, inner, cpu),
        move.lookup.mode,
        len(move.lookup.digits),
        4 if isinstance(mover, Gather) else WORD_BYTES,
        bool(inner.strides[SRC]),
    )
    kernel = IndexedKernel(
        offsets,
        mover,
        shares,
        shuffles * _shuffle_width(cpu),
        panels,
        sweeps,
        tuning.STAGED_BYTES * is_staged,
    )
    return nest.finish(kernel, move, fields)


def _panels(move: IndexedMove, nest: _Nest, cpu: Processor) -> Panels | None:
    """None unless many contiguous rows have the same indices, which pick much of each row."""
    size, inner, middle, extent = move.itemsize, nest.inner, nest.middle, move.lookup.extent
    if size not in tuning.PANEL_ITEMSIZES or move.lookup.digits != (Digit(extent, size),):
        return None
    rows, pitch = LANE // size, abs(middle.strides[SRC])
    if inner.strides[SRC] or middle.strides[INDEX] or middle.extent < rows:
        return None
    if min(extent, inner.extent) * size < cpu.isa.vector_bytes:
        return None
    if inner.extent * tuning.MAX_COLUMNS_PER_PICK < extent:
        return None
    if inner.extent * WORD_BYTES + LINE + extent * LANE > TABLE_BYTES:
        return None
    if inner.extent * LANE + tuning.STAGED_BYTES + 2 * LINE > STAGE_BYTES:
        return None
    is_far = pitch * middle.extent >= tuning.MIN_PREFETCHED_SPAN
    return Panels(size, floor_power_of_two(ceil_div(tuning.AHEAD_BYTES, extent * LANE)) * is_far)


def _short_rows(size: int, prefetch: bool) -> ShortRows:
    width = floor_power_of_two(size)
    return ShortRows(width, width == size, prefetch)


def _mover(
    move: IndexedMove,
    nest: _Nest,
    cpu: Processor,
    reach: tuple[int, int],
    prefetch: bool,
    is_large: bool,
) -> Mover:
    (low, high), size, read = reach, move.itemsize, move.src_itemsize
    lanes = max(cpu.isa.vector_bytes // 4, 4)
    if move.run is ONCE:
        may_gather = cpu.isa.name in tuning.GATHERING_SETS and read in _MACHINE_SIZES
        fits_offsets = 4 <= high - low + read < 1 << 31
        is_vector = nest.inner.strides[DST] == size and nest.inner.extent >= lanes
        # Far elements miss the cache, and then prefetching gains more than a gather does.
        if may_gather and fits_offsets and is_vector and high - low < tuning.MAX_GATHERED_SPAN:
            return Gather(read, move.conversion, lanes)
        if not move.conversion and size < 2 * LINE:
            return _short_rows(size, prefetch)
        if not move.conversion:
            return LongRows(is_large and size >= tuning.MIN_UNSTAGED_ROW, prefetch)
    is_contiguous = bool(move.conversion) and move.run.strides[: SRC + 1] == (size, read)
    lanes = min(lanes, floor_power_of_two(move.run.extent)) if is_contiguous else 1
    return Runs(read if read in _MACHINE_SIZES else 0, move.conversion, lanes, prefetch)


def _shuffle_width(cpu: Processor) -> int:
    """How many bytes one instruction can rearrange by a mask that is not a constant."""
    if cpu.permutes_bytes:
        return LINE
    return 0 if cpu.isa.name == "sse2" else LANE


def _pack(
    fields: dict[int, int], digits: Sequence[Digit], loops: Sequence[tuple[Loop, int]]
) -> "array[int]":
    """Each loop comes with its extent in one block."""
    words = [0] * Job.DIGITS
    for field, value in {**fields, Job.LOOP_COUNT: len(loops)}.items():
        words[field] = value
    words += [number for digit in reversed(digits) for number in digit]
    for loop, step in loops:
        words += (loop.extent, step, *loop.strides)
    return array("q", words)
