"""Turns a move with a `Table` into launches. New shapes change only their numbers."""

from array import array
from collections.abc import Iterator
from itertools import chain
from math import gcd, prod
from typing import cast

from restride._backends.gpu.device_move import TABLE, VECTOR, Alignments
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.points import divisor
from restride._backends.gpu.source import Launch
from restride._ir.move import DST, SRC, Loop, Move, Table
from restride._ir.view import split_address
from restride._support.integers import ceil_div

from .direct import CHUNKS_PER_THREAD
from .table_text import TableKernel, Values, table_room, table_text

# A row of this many elements needs 64-bit counters. The margin is for its last group and its skew.
_WIDE_ROW = (1 << 31) - (1 << 16)


def table_launches(whole: Move, alignments: Alignments, limits: Limits) -> Iterator[Launch]:
    room, start = table_room(limits), split_address(whole.origin[SRC])[0]
    for move, table in _in_units(whole, cast(Table, whole.read)):
        kernel, values = _kernel_and_values(move, table, alignments, limits.threads)
        text, columns = table_text(kernel, limits), (*table.extents, *table.strides, *table.starts)
        axes = [word for n, steps in move.loops[1:-1] for word in (*divisor(n), steps[DST])]
        rows, width = [*chain.from_iterable(zip(*columns, strict=True))], len(columns)
        uploaded = b"" if room else array("q", axes + rows).tobytes()
        most = min(limits.arrays, (room - len(axes)) // width) if room else limits.arrays
        for first in range(0, move.loops[0].extent, most):
            extents = table.extents[0][first : first + most]
            numbers = values._replace(
                dst_origin=values.dst_origin + first * values.input_pitch,
                axes=len(values) if room else 0,
                rows=len(axes) + (len(values) if room else first * width),
            )
            words = axes + rows[first * width : (first + most) * width] if room else []
            # An empty input may have no buffer to pass.
            inputs = [at if extent else 0 for at, extent in enumerate(extents, start + first)]
            yield Launch(
                text,
                (*numbers, *words, *[0] * (room - len(words) + 1)),
                values.groups * len(inputs),
                limits.threads,
                (0, *[TABLE] * (not room), *inputs, *[0] * (limits.arrays - len(inputs))),
                f"a table of {len(inputs)} arrays",
                table=uploaded,
            )


def _in_units(move: Move, table: Table) -> list[tuple[Move, Table]]:
    """Cuts elements whose size is not a power of two up to 16 into units whose size is."""
    (extents, strides, starts, fill), size = table, move.itemsize
    if (unit := gcd(size, VECTOR)) == size:
        return [(move, table)]
    count, (*outer, run), move = size // unit, move.loops, move._replace(itemsize=unit)
    if {run.strides[DST], *strides[-1]} == {size} and fill == fill[:unit] * count:
        extents = [*extents[:-1], [extent * count for extent in extents[-1]]]
        starts = [*starts[:-1], *[[at * count for at in last] for last in starts[-1:]]]
        table = Table(extents, [*strides[:-1], [unit] * len(strides[-1])], starts, fill[:unit])
        return [(move._replace(loops=(*outer, Loop(run.extent * count, (unit, 0)))), table)]
    dst, src = move.origin
    return [
        (move._replace(origin=(dst + at, src + at)), table._replace(fill=fill[at : at + unit]))
        for at in range(0, size, unit)
    ]


def _kernel_and_values(
    move: Move, table: Table, alignments: Alignments, threads: int
) -> tuple[TableKernel, Values]:
    (count, *outer, length), strides = zip(*move.loops, strict=True)
    (*pitches, step), origin = [steps[DST] for steps in strides], move.origin[DST]
    size, runs, (first, src_origin) = move.itemsize, prod(outer), split_address(move.origin[SRC])
    run_alignment = gcd(VECTOR, *alignments[:1], origin, *pitches)
    src_steps = chain(alignments[first : first + count], *table.strides)
    src_alignment = gcd(move.src_itemsize, src_origin, *src_steps)
    dst_alignment, is_wide = gcd(size, run_alignment, step), runs * length >= _WIDE_ROW
    kernel = TableKernel(
        size, move.conversion, dst_alignment, src_alignment, is_wide, bool(table.starts)
    )
    width = kernel.per_chunk * size
    # Runs that are shorter than a chunk have no whole one to align.
    is_skewed = step == dst_alignment == size and run_alignment < width <= length * size
    run_chunks = ceil_div(length + (kernel.per_chunk - 1) * is_skewed, kernel.per_chunk)
    groups = ceil_div(runs * run_chunks, threads * CHUNKS_PER_THREAD)
    fill_low, fill_high = array("q", table.fill * (VECTOR // size))
    return kernel, Values._make(
        (
            *divisor(groups),
            *divisor(run_chunks),
            *(runs * run_chunks, length, step, (width - 1) * is_skewed),
            *(pitches[0], origin, src_origin, len(outer) + 1, 0, 0, fill_low, fill_high),
        )
    )
