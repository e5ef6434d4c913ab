"""Builds the passes for a block that converts or sums.

The convert microkernel is fast when each input is contiguous or constant along the output's run. An
input that is neither is first copied, unconverted, into the scratch buffer in the output's order.
A conversion that narrows may instead run first, in the source's order, and be copied afterwards.
So the code that shuffles and the code that does arithmetic need not know of each other.
"""

from collections.abc import Iterator, Sequence

from restride._backends.blocking import source_order
from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LINE
from restride._backends.cpu.specs.converting import Access, ConvertKernel
from restride._backends.cpu.specs.words import CONSTANTS
from restride._ir.conversion import Conversion
from restride._ir.move import DST, SRC, Loop, Move, Unravel
from restride._ir.simplify import fuse
from restride._support.integers import floor_power_of_two

from .block import Block, dst_run, spans_arrays
from .copying import copy_pass, unravel_pass
from .passes import MemoryUse, Pass, listed_one_by_one
from .scratch import Scratch


def converting_passes(
    block: Block,
    conversion: Conversion,
    scratch: Scratch,
    memory_use: MemoryUse,
) -> Iterator[Pass]:
    # Where the output is streamed, memory is the limit, and arithmetic hides best beside stores.
    is_first = not memory_use.stream and _is_better_converted_first(block.move)
    passes = _converted_first if is_first else _converted_last
    return passes(block, conversion, scratch, memory_use)


def _converted_last(
    block: Block, conversion: Conversion, scratch: Scratch, memory_use: MemoryUse
) -> Iterator[Pass]:
    src_staged = False
    if not block.move.reduce_loops:
        run_loops = _run_loops(block.move)
        for operand, dtype in enumerate([conversion.src, *conversion.parameters], SRC):
            unravel = read if operand == SRC and type(read := block.move.read) is Unravel else None
            if not unravel and _is_linear(block.move.loops[-run_loops:], operand, dtype.itemsize):
                continue
            staging = _staging(block, operand, dtype.itemsize, run_loops)
            origin, strides = scratch.take(staging.move, dst_run(block.move)[1])
            staging = staging.redirected(DST, origin, strides)
            if unravel:
                yield unravel_pass(staging.without_unit_loops(), unravel)
            else:
                prefetch = memory_use.prefetch and operand == SRC
                pass_ = copy_pass(staging, memory_use._replace(prefetch=prefetch, stream=False))
                # What a lookup has left below `CONSTANTS` differs from block to block.
                is_fixed = not any(staging.travel[SRC]) and staging.move.origin[SRC] >= CONSTANTS
                yield pass_._replace(once=is_fixed)
            used = [
                stride * (loop.extent > 1)
                for stride, loop in zip(strides, staging.move.loops, strict=True)
            ]
            block = block.redirected(operand, origin, used)
            src_staged |= operand == SRC
    yield _convert_pass(
        block, conversion, memory_use.prefetch and not src_staged, memory_use.stream
    )


def _is_better_converted_first(move: Move) -> bool:
    """Whether a conversion narrows, and its source is reordered but has long runs of its own."""
    size = move.src_itemsize
    if move.read or move.reduce_loops or size <= move.itemsize:
        return False
    if _is_linear(move.loops[-_run_loops(move) :], SRC, size):
        return False
    run = size
    for at in source_order(move.loops):
        extent, strides = move.loops[at]
        if not strides[SRC]:
            return False
        run *= extent if abs(strides[SRC]) == run else 1
    return run >= tuning.MIN_NARROWED_RUN


def _converted_first(
    block: Block, conversion: Conversion, scratch: Scratch, memory_use: MemoryUse
) -> Iterator[Pass]:
    """Converts to the scratch buffer in the source's order, which leaves fewer bytes to shuffle."""
    move = block.move
    order = source_order(move.loops)[::-1]
    as_read = [Loop(move.loops[at].extent, (abs(move.loops[at].strides[SRC]),)) for at in order]
    _, run_loops = dst_run(Move(tuple(as_read), (0,), move.src_itemsize))
    origin, steps = scratch.take(move._replace(loops=tuple(as_read)), run_loops)
    strides = [0] * len(order)
    for at, step in zip(order, steps, strict=True):
        extent, own = move.loops[at]
        strides[at] = step if own[SRC] > 0 else -step
        origin += 0 if own[SRC] > 0 else (extent - 1) * step
    inward = block.redirected(DST, origin, strides).simplified()
    yield from _converted_last(inward, conversion, scratch, memory_use)
    block = block.only_operands(DST, SRC).redirected(SRC, origin, strides)
    yield copy_pass(block, memory_use._replace(prefetch=False))


def _run_loops(move: Move) -> int:
    """Returns how many of the innermost loops the microkernel should treat as a single run."""
    count, most = 1, dst_run(move)[1]
    while count < most and move.loops[-count - 1].strides[DST] < tuning.CONVERTED_RUN:
        count += 1
    return count


def _is_linear(loops: Sequence[Loop], operand: int, itemsize: int) -> bool:
    """Whether an operand is contiguous or constant over all of these loops."""
    fused = fuse(Loop(extent, (strides[operand],)) for extent, strides in loops)
    return not fused or (len(fused) == 1 and fused[0].strides[0] in (0, itemsize))


def _staging(block: Block, operand: int, itemsize: int, run_loops: int) -> Block:
    """Returns the copy that stages one input. It is broadcast along the run, but no further."""
    move, outside = block.move, len(block.move.loops) - run_loops
    loops = [
        Loop(extent if strides[operand] or at >= outside else 1, (strides[DST], strides[operand]))
        for at, (extent, strides) in enumerate(move.loops)
    ]
    copy = Move(tuple(loops), (move.origin[DST], move.origin[operand]), itemsize)
    return Block(copy, (block.travel[DST], block.travel[operand]))


def _choose_run(move: Move, loops: Sequence[Loop]) -> int | None:
    """Returns the number of the loop to vectorize, or None if every loop spans arrays."""
    within = [at for at, loop in enumerate(loops) if not loop.spans_arrays]
    if not within:
        return None
    if not move.reduce_loops:
        return within[-1]
    # A sum reads several times as much as it writes, so it runs along its source.
    by_src = [at for at in source_order(loops) if at in within]
    return next((at for at in by_src if loops[at].extent >= 4), by_src[0])


def _convert_pass(block: Block, conversion: Conversion, prefetch: bool, stream: bool) -> Pass:
    move, loops = block.move, list(fuse(block.move.loops))
    sizes = [dtype.itemsize for dtype in (conversion.dst, conversion.src, *conversion.parameters)]
    position = _choose_run(move, loops)
    length, strides = Loop(1, tuple(sizes)) if position is None else loops.pop(position)
    accesses = tuple(
        Access.CONTIGUOUS if stride == size else Access.STRIDED if stride else Access.UNIFORM
        for stride, size in zip(strides, sizes, strict=True)
    )
    per_line = LINE // move.itemsize
    most_lanes = tuning.STRIDED_LANES if Access.STRIDED in accesses else per_line
    lanes = floor_power_of_two(min(length, most_lanes))
    stream = stream and accesses[DST] is Access.CONTIGUOUS and lanes == per_line
    prefetch = prefetch and accesses[SRC] is Access.CONTIGUOUS
    if stream or prefetch:
        loops = listed_one_by_one(loops, len(sizes))
    offsets = [0] if move.reduce_loops else []
    for extent, reduce_strides in move.reduce_loops:
        offsets = [at + turn * reduce_strides[SRC] for at in offsets for turn in range(extent)]
    unrolled = len(offsets) if len(offsets) <= tuning.MAX_UNROLLED_TERMS else 0
    microkernel = ConvertKernel(
        conversion,
        lanes,
        accesses,
        bool(move.reduce_loops),
        unrolled,
        stream,
        prefetch,
        spans_arrays(move),
    )
    constants = (length, *strides, len(offsets), *offsets)
    body_bytes = length * max(sizes[DST], sizes[SRC] * len(offsets or [0]))
    return Pass(
        microkernel, block.cursors(), tuple(loops), (1,) * len(loops), constants, body_bytes
    )
