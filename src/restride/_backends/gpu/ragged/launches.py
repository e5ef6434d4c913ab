"""Turns ragged moves into launches and their table. It touches no device."""

from array import array
from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from restride._backends.gpu.device_move import VECTOR, Alignments
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.direct import CHUNKS_PER_THREAD
from restride._backends.gpu.launch import ALIGNED
from restride._backends.gpu.source import Launch
from restride._ir.ragged import RaggedMove
from restride._support.integers import ceil_div

from .source import RaggedKernel, Values, divisor, ragged_text, table_room

# A row of this many elements needs 64-bit counters. The margin is for its last group and its skew.
_WIDE_ROW = (1 << 31) - (1 << 16)


class _Part(NamedTuple):
    """A move whose elements a device can load, and its words of the table."""

    move: RaggedMove
    axes: "array[int]"
    rows: "array[int]"


class RaggedLaunches:
    def __init__(self, moves: Sequence[RaggedMove]) -> None:
        self._moves = moves
        self._parts = [
            _Part(part, _axes(part), part.rows()) for move in moves for part in _in_units(move)
        ]

    def table(self) -> bytes:
        """The table for all launches, on a device that does not take it among the arguments."""
        return b"".join([words for part in self._parts for words in (part.axes, part.rows)])

    def launches(self, alignments: Alignments, limits: Limits) -> Iterator[Launch]:
        """In `buffers`, the output is followed by the inputs, and those by the table."""
        room, table, start = table_room(limits), self._moves[-1].inputs.stop + 1, 0
        for move, axes, rows in self._parts:
            kernel, values = _kernel_and_values(move, alignments, limits.threads)
            text, row_words = ragged_text(kernel, limits), 2 * values.rank + len(move.starts)
            most = min(limits.arrays, (room - len(axes)) // row_words) if room else limits.arrays
            for first in range(0, len(move.inputs), most):
                inputs = move.inputs[first : first + most]
                numbers = values._replace(
                    dst_origin=values.dst_origin + first * values.input_pitch,
                    axes=len(values) if room else start,
                    rows=len(axes) + (len(values) if room else start + first * row_words),
                )
                if room:
                    words = axes + rows[first * row_words : (first + most) * row_words]
                    buffers = [0, *range(inputs.start + 1, inputs.stop + 1)]
                else:  # An empty input may have no buffer to pass.
                    words, extents = array("q"), move.extents[0][first : first + most]
                    used = zip(inputs, extents, strict=True)
                    buffers = [0, table, *[at + 1 if extent else 0 for at, extent in used]]
                yield Launch(
                    text,
                    (*numbers, *words, *[0] * (room - len(words) + 1)),
                    values.groups * len(inputs),
                    limits.threads,
                    (*buffers, *[0] * (limits.arrays - len(inputs))),
                    "ragged",
                )
            start += len(axes) + len(rows)

    def schedule(self, _: object, alignments: Alignments, limits: Limits) -> list[Launch]:
        """The launches, for an executable that takes a `Scheduler`."""
        return list(self.launches(alignments, limits))

    def explain(self, limits: Limits, device: str, source: bool) -> str:
        launches = list(self.launches(ALIGNED, limits))
        lines = [f"dialect: {limits.dialect.name}, for {device}"]
        lines += [move.describe() for move in self._moves]
        lines.append(f"launches: {len(launches)}")
        if source:
            lines += ["", *dict.fromkeys(launch.text for launch in launches)]
        return "\n".join(lines)


def _axes(move: RaggedMove) -> "array[int]":
    outer = zip(move.dst.shape[1:-1], move.dst.strides[1:-1], strict=True)
    return array("q", [word for extent, stride in outer for word in (*divisor(extent), stride)])


def _in_units(move: RaggedMove) -> list[RaggedMove]:
    """Cuts elements whose size is not a power of two up to 16 into units whose size is."""
    dst, fill = move.dst, move.fill
    unit = gcd(len(fill), VECTOR)
    if unit == len(fill):
        return [move]
    count, dst = len(fill) // unit, dst._replace(dtype=np.dtype((np.void, unit)))
    if move.has_contiguous_runs and fill == fill[:unit] * count:
        dst = dst.replace_axis(-1, (dst.shape[-1] * count,), (unit,))
        extents = [*move.extents[:-1], [extent * count for extent in move.extents[-1]]]
        strides = [*move.strides[:-1], [unit] * len(move.inputs)]
        starts = [*move.starts[:-1], *[[at * count for at in last] for last in move.starts[-1:]]]
        columns = move._replace(extents=extents, strides=strides, starts=starts)
        return [columns._replace(dst=dst, fill=fill[:unit])]
    return [
        move._replace(
            dst=dst._replace(origin=dst.origin + at), src_origin=at, fill=fill[at : at + unit]
        )
        for at in range(0, len(fill), unit)
    ]


def _kernel_and_values(
    move: RaggedMove, alignments: Alignments, threads: int
) -> tuple[RaggedKernel, Values]:
    (_, *outer, length), (*pitches, step), _, origin = move.dst
    size, runs = len(move.fill), prod(outer)
    run_alignment = gcd(VECTOR, alignments[0], origin, *pitches)
    src_alignment = gcd(move.src_itemsize, alignments[1], *[gcd(*steps) for steps in move.strides])
    dst_alignment = gcd(size, run_alignment, step)
    kernel = RaggedKernel(
        size,
        move.conversion,
        dst_alignment,
        src_alignment,
        runs * length >= _WIDE_ROW,
        bool(move.starts),
    )
    width = kernel.per_chunk * size
    # Runs that are shorter than a chunk have no whole one to align.
    is_skewed = step == dst_alignment == size and run_alignment < width <= length * size
    run_chunks = ceil_div(length + (kernel.per_chunk - 1) * is_skewed, kernel.per_chunk)
    groups = ceil_div(runs * run_chunks, threads * CHUNKS_PER_THREAD)
    fill_low, fill_high = array("q", move.fill * (VECTOR // size))
    return kernel, Values._make(
        (
            *divisor(groups),
            *divisor(run_chunks),
            *(runs * run_chunks, length, step, (width - 1) * is_skewed),
            *(pitches[0], origin, move.src_origin, len(outer) + 1, 0, 0, fill_low, fill_high),
        )
    )
