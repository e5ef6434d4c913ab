"""Builds the nest of a move that resizes.

One pass writes the box of the resized image that a block needs to the scratch buffer, and ordinary
passes take it from there. Blocks follow from the output alone, so images of any size share a nest.
"""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from math import prod

from restride._backends.cpu import tuning
from restride._backends.cpu.code.loader import python_address
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._backends.cpu.specs.resample import ROW_VECTORS, Header, ResampleKernel
from restride._backends.cpu.specs.words import SCRATCH
from restride._ir.clip import without_last_operands
from restride._ir.filters import FILTERS, NEAREST
from restride._ir.move import DST, PARAMETERS, SRC, Move
from restride._ir.resample import Axis, Resample
from restride._support.integers import ceil_div, round_up
from restride._support.replay import larger, smaller
from restride._support.thread_count import get_num_threads

from .block import Block, cut_at, dst_run
from .nests import block_passes
from .passes import BlockedNest, Cursor, MemoryUse, Pass
from .scratch import Scratch

_ALLOCATOR = python_address("PyMem_RawMalloc"), python_address("PyMem_RawFree")


def resample_nest(move: Move, read: Resample, memory_use: MemoryUse) -> BlockedNest:
    bare = move._replace(read=read._replace(images=((Axis(1, 0, 1),) * len(read.images[0]),)))
    # A batch has new images at every call. Any other move may be replayed, and then has no hash.
    tiled_loops, (first, *others) = (_kept if read.fill else _nest)(
        bare, memory_use, get_num_threads()
    )
    images, parts = read.images, move.src_itemsize // read.stored.itemsize
    if parts > 1:
        count = images[0][-1].size * parts
        images = [(*images[0][:-1], Axis(count, read.dtype.itemsize, count))]
    words = chain.from_iterable(chain.from_iterable(images))
    return BlockedNest(tiled_loops, (first._replace(constants=(*first.constants, *words)), *others))


def _nest(move: Move, memory_use: MemoryUse, threads: int) -> BlockedNest:
    """The first pass still lacks the images."""
    read = move.read
    assert type(read) is Resample
    number = len(move.origin) - read.operands
    coordinates, size = range(number + 1, len(move.origin)), move.src_itemsize
    tiled_loops, block = cut_at(move, _block_extents(move, read, coordinates, threads))
    lows, highs = zip(*map(block.move.reach, coordinates), strict=True)
    extents = [high + 1 - low for low, high in zip(lows, highs, strict=True)]
    planes = next((loop for loop in block.move.loops if loop.strides[SRC]), None)
    pitch = _pitch(read, extents[-2] * extents[-1] * size)
    weights = [pitch, extents[-1] * size, size]
    for extent in reversed(extents[:-2]):
        weights.insert(0, weights[0] * extent)
    plane_bytes, *weights = weights
    scratch = Scratch()
    box = scratch.reserve(plane_bytes * (planes.extent if planes else 1))

    def offset(values: Sequence[int]) -> int:
        return sum([value * weight for value, weight in zip(values, weights, strict=True)])

    strides = [plane_bytes if s[SRC] else offset(s[number + 1 :]) for _, s in block.move.loops]
    origin = box + offset(block.move.origin[number + 1 :]) - offset(lows)
    rest, travel = block.redirected(SRC, origin, strides)
    rest = without_last_operands(rest, read.operands)._replace(read=None)
    is_streamed = rest.conversion and dst_run(rest)[0] >= tuning.MIN_STREAMED_RUN
    memory_use = memory_use._replace(prefetch=False, stream=memory_use.stream and bool(is_streamed))
    later = Block(rest, travel[:number]).simplified()
    passes = [*block_passes(later, tiled_loops, scratch, memory_use)]

    parts, starts = size // read.stored.itemsize, (move.origin[number], *lows)
    cursors = [Cursor(box, travel[SRC]), Cursor(move.origin[SRC], block.travel[SRC])]
    cursors += map(Cursor, starts, block.travel[number:])
    cursors[-1] = Cursor(lows[-1] * parts, tuple([step * parts for step in block.travel[-1]]))
    fill = array("q", read.fill.ljust(round_up(len(read.fill), WORD_BYTES), b"\0"))
    is_nearest = read.filter == NEAREST
    header = Header(
        0 if is_nearest else FILTERS.index(read.filter),
        *((planes.extent, planes.strides[SRC]) if planes else (1, 0)),
        pitch,
        len(fill),
        scratch.reserve(0) - SCRATCH,
        *_ALLOCATOR,
    )
    kernel = ResampleKernel(read.dtype, len(extents) - 1, is_nearest)
    constants = *header, *extents[:-1], extents[-1] * parts, *fill
    return BlockedNest(tiled_loops, (Pass(kernel, tuple(cursors), (), (), constants, 1), *passes))


_kept = lru_cache(maxsize=64)(_nest)


def _pitch(read: Resample, row_bytes: int) -> int:
    """An odd number of lines, with room for what the microkernel writes past the image's end."""
    chunk = ROW_VECTORS * LINE * read.stored.itemsize // max(read.dtype.itemsize, 4)
    lines = ceil_div(round_up(row_bytes, chunk) + chunk * bool(read.fill), LINE)
    return (lines // 2 * 2 + 1) * LINE


def _block_extents(move: Move, read: Resample, coordinates: range, threads: int) -> list[int]:
    """Fills a block with all channels, then with long rows, and then with as many as fit."""
    loops, size, extents = move.loops, move.src_itemsize, [1] * len(move.loops)
    moving = {
        at: [n for n in coordinates if strides[n]]
        for at, (_, strides) in enumerate(loops)
        if not strides[coordinates[0] - 1] and not loops[at].spans_arrays
    }

    def grow(coordinate: int, most: int) -> int:
        own = [at for at in moving if moving[at] == [coordinate] and not loops[at].strides[SRC]]
        covered = 1
        for at in sorted(own, key=lambda at: abs(loops[at].strides[coordinate])):
            extent, step = loops[at].extent, abs(loops[at].strides[coordinate])
            if step >= covered:  # Loops that overlap would have more elements than the box.
                fitting = smaller(larger(most - covered, 0) // step + 1, extent)
                extents[at] = ceil_div(extent, ceil_div(extent, fitting))
                covered += (extents[at] - 1) * step
        return covered

    *outer, along, channel = coordinates
    staged = _staged_bytes(move, outer[-1])
    row_bytes = tuning.RESIZED_ROW_BYTES if len(outer) == 1 else tuning.RESIZED_VOLUME_ROW_BYTES
    pixel = grow(channel, larger(tuning.RESIZED_PIXEL_BYTES // size, 1)) * size
    width = grow(along, larger(row_bytes // pixel, 1)) * pixel
    rows = larger(tuning.RESIZED_BLOCK_BYTES // (_pitch(read, width) * (size + staged) // size), 1)
    if threads > 1:
        every = prod([loop.extent for loop in loops]) * size // width
        share = ceil_div(every, threads * tuning.RESIZED_BLOCKS_PER_THREAD)
        rows = smaller(rows, larger(share, tuning.MIN_RESIZED_ROWS))
    for coordinate in reversed(outer):
        most = rows if coordinate == outer[0] else smaller(rows, tuning.RESIZED_VOLUME_ROWS)
        rows //= grow(coordinate, most)
    planes = [at for at in moving if loops[at].strides[SRC] and not moving[at]]
    if planes:
        extent = loops[planes[-1]].extent
        extents[planes[-1]] = ceil_div(extent, ceil_div(extent, rows))
    return extents


def _staged_bytes(move: Move, rows: int) -> int:
    """The scratch bytes that the later passes may need for each element."""
    conversion = move.conversion
    if conversion is None:
        return 0
    inner = [s[DST] for _, s in move.loops if s[rows]]
    varying = [
        dtype.itemsize
        for operand, dtype in enumerate(conversion.parameters, PARAMETERS)
        if any(
            strides[operand] and not (inner and strides[DST] > max(*inner, tuning.CONVERTED_RUN))
            for _, strides in move.loops
        )
    ]
    return conversion.src.itemsize + sum(varying)
