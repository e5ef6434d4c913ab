"""Lays out a GPU tile in the source, in the destination, and in shared memory between them.

A group loads a tile along the source into shared memory, and then stores it along the destination,
so both sides are accessed contiguously. On each side, the tile's innermost contiguous axes make a
*run*, and its other axes count *rows*. A run is cut into *chunks* of one load or store each. Shared
memory holds the source's rows, one after another.

Rows that are not aligned to a vector, or in the destination to a sector, are *shifted*: they are
still read and written in aligned vectors, which begin wherever the alignment falls within the row.
"""

from collections import Counter
from collections.abc import Sequence
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from restride._backends.blocking import source_order
from restride._backends.gpu.device_move import ARRAY, SECTOR, VECTOR, DeviceMove
from restride._ir.move import DST, SRC, Loop
from restride._support.integers import ceil_div, round_up

# Shorter misaligned runs are not shifted, and use narrower loads and stores instead.
_MIN_SHIFTED_RUN = 64
# Neighbouring threads write this many bytes of one row, which is all banks and one cache line.
SEGMENT_BYTES = 128
_BANK, _WARP = 4, 32


class Side(NamedTuple):
    """The tile's shape on one side. `rows` and `run` are loop numbers, outermost first."""

    rows: list[int]
    run: list[int]
    row_count: int
    run_bytes: int
    width: int
    shifted: bool
    granule: int  # The power of two, up to a cache line, that divides all rows' lengths and starts.


def _side(
    device_move: DeviceMove,
    extents: Sequence[int],
    steps: Sequence[int],
    side: int,
    order: list[int],
    start: int,
) -> Side:
    move = device_move.move
    loops, size = move.loops, move.itemsize if side == DST else move.src_itemsize
    axes = [at for at in order if extents[at] > 1]
    run: list[int] = []
    run_bytes = size
    while axes and abs(loops[axes[0]].strides[side]) == run_bytes:
        run.insert(0, axes.pop(0))
        run_bytes *= extents[run[0]]
    jumps = [loops[at].strides[side] for at in axes]
    for (whole, strides), extent, step in zip(loops, extents, steps, strict=True):
        if extent < whole:
            jumps += (step * strides[side], (whole - extent) * strides[side])
    unit = SECTOR if side == DST else VECTOR
    alignment = gcd(unit, device_move.alignments[side], start, run_bytes, *jumps)
    shifted = alignment < unit and run_bytes >= _MIN_SHIFTED_RUN
    row_count = prod(extents[at] for at in axes)
    outside = [loop.strides[side] for at, loop in enumerate(loops) if at not in run]
    granule = alignment if alignment < unit else gcd(SEGMENT_BYTES, run_bytes, *jumps, *outside)
    width = VECTOR if shifted else min(alignment, VECTOR)
    return Side(axes[::-1], run, row_count, run_bytes, width, shifted, granule)


class TileLayout:
    def __init__(self, device_move: DeviceMove, steps: Sequence[int]) -> None:
        move = device_move.move
        loops: Sequence[Loop] = move.loops
        self.dst_size, self.src_size = move.itemsize, move.src_itemsize
        # Tiles start `steps` indices apart. Where they overlap, that is less than their extent.
        self.extents, self.steps = extents, steps = list(steps), list(steps)
        by_dst = list(reversed(range(len(loops))))
        self.dst = _side(device_move, extents, steps, DST, by_dst, move.origin[DST])
        if self.dst.shifted and extents[outer := self.dst.run[0]] < loops[outer].extent:
            overlap = ceil_div(SECTOR, loops[outer].strides[DST])
            extents[outer] = min(extents[outer] + overlap, loops[outer].extent)
            if extents[outer] == loops[outer].extent:
                steps[outer] = extents[outer]
            run_bytes = extents[outer] * loops[outer].strides[DST]
            self.dst = self.dst._replace(run_bytes=run_bytes)

        # A broadcast axis is loaded only once, and a reversed axis is loaded from its far end.
        by_src = [at for at in source_order(loops) if _moves_source(loops[at])]
        reversed_run = [
            at
            for at in _side(device_move, extents, steps, SRC, by_src, 0).run
            if loops[at].strides[SRC] < 0
        ]
        self.src_shift = sum((extents[at] - 1) * loops[at].strides[SRC] for at in reversed_run)
        src = _side(device_move, extents, steps, SRC, by_src, move.origin[SRC] + self.src_shift)
        self.pitch, self.start = round_up(src.run_bytes, src.width), -self.src_shift
        self._arrange(src, loops)
        # With rows in the destination's order, an element is found with fewer divisions, which
        # matters for small elements. Short rows must keep their order, to be loaded together.
        if self.src_size < _BANK and src.run_bytes >= _MIN_SHIFTED_RUN and len(src.rows) > 1:
            conflicts = self.bank_conflicts()
            self._arrange(src._replace(rows=sorted(src.rows)), loops)
            if self.bank_conflicts() > conflicts:
                self._arrange(src, loops)

    def _arrange(self, src: Side, loops: Sequence[Loop]) -> None:
        """Places the source's rows in shared memory, in the order that `src` gives them."""
        self.src, self.strides, step = src, [0] * len(loops), self.pitch
        for at in src.run:
            self.strides[at] = loops[at].strides[SRC]
        for at in reversed(src.rows):
            self.strides[at], step = step, step * self.extents[at]

        # Neighbouring threads gather neighbouring chunks. If those lie an even number of vectors
        # apart in shared memory, the threads compete for a few banks. An unused vector (the skew)
        # after every `period` bytes makes the number odd.
        run = self._offsets(self.dst.run)
        per_chunk = self.dst.width // self.dst_size
        apart = abs(int(run[per_chunk])) if per_chunk < len(run) else 0
        self.skew = max(src.width, _BANK)
        self.period = apart if apart and apart % (2 * self.skew) == 0 else 0
        self.shared_bytes = self.skewed(step) + VECTOR

    def bank_conflicts(self) -> int:
        """Returns the most words that the first warp reads from one bank, in its first load."""
        leaders = self._offsets(self.dst.run)[:: max(self.dst.width // self.dst_size, 1)]
        lanes = SEGMENT_BYTES // self.dst.width
        segments = leaders.reshape(-1, 1, lanes if len(leaders) % lanes == 0 else len(leaders))
        places = (segments[:_WARP] + self._offsets(self.dst.rows)[:_WARP, None]).ravel()[:_WARP]
        words = set((self.skewed(self.start + places) // _BANK).tolist())
        return max(Counter(word % _WARP for word in words).values())

    def _offsets(self, axes: list[int]) -> np.ndarray[tuple[int, ...], np.dtype[np.int64]]:
        offsets = np.zeros(1, np.int64)
        for at in axes:
            offsets = np.add.outer(offsets, np.arange(self.extents[at]) * self.strides[at]).ravel()
        return offsets

    def skewed(self, offsets: Any) -> Any:
        """Adjusts an offset, or an array of offsets, for the unused vectors in shared memory."""
        return offsets + offsets // self.period * self.skew if self.period else offsets

    def chunk_pattern(self) -> list[int] | None:
        """Returns each element's offset from the first of its chunk, or None if chunks differ."""
        if self.dst.shifted:
            return None
        places = self.skewed(self.start + self._offsets(self.dst.rows + self.dst.run))
        chunks = places.reshape(-1, self.dst.width // self.dst_size)
        distances = chunks - chunks[:, :1]
        return distances[0].tolist() if (distances == distances[0]).all() else None


def source_run(loops: Sequence[Loop], extents: Sequence[int], size: int, gap: int) -> int:
    """Returns how many bytes a box reads from one place, skipping up to `gap` bytes at a time."""
    span = run = size
    for at in source_order(loops):
        extent, stride = extents[at], abs(loops[at].strides[SRC])
        if extent > 1 and stride > span + gap:
            break
        span, run = span + (extent - 1) * stride, run * extent
    return run


def _moves_source(loop: Loop) -> bool:
    return bool(loop.strides[SRC] or loop.strides[ARRAY + SRC])
