"""Where a tile's elements are: in memory on each side, and in shared memory between them.

On each side the tile's innermost axes that are contiguous make a *run*, and the other axes count
its *rows*. A run is cut into *chunks*, one access each. Shared memory holds the source's rows.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from restride._backends.blocking import source_order
from restride._ir.move import DST, SRC, Loop
from restride._support.integers import ceil_div, round_up

from .device_move import ARRAY, VECTOR, DeviceMove, alignment_of

# Rows that are not aligned to a vector are *shifted*: read and written in aligned vectors that
# start wherever the alignment falls. That took odd_f32 from 0.74 of a copy to 0.92.
_MIN_SHIFTED_RUN = 64
SECTOR = 32  # The least that a GPU's memory writes without reading first.


class Side(NamedTuple):
    """Positions of loops, outermost first."""

    rows: list[int]
    run: list[int]
    row_count: int
    run_bytes: int
    width: int
    shifted: bool


def _side(
    device_move: DeviceMove,
    extents: Sequence[int],
    steps: Sequence[int],
    side: int,
    order: list[int],
    start: int,
) -> Side:
    loops, size = (
        device_move.move.loops,
        device_move.move.itemsize if side == DST else device_move.move.src_itemsize,
    )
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
    width = alignment_of(device_move.alignments[side], start, run_bytes, *jumps)
    shifted = width < VECTOR and run_bytes >= _MIN_SHIFTED_RUN
    row_count = prod(extents[at] for at in axes)
    return Side(axes[::-1], run, row_count, run_bytes, VECTOR if shifted else width, shifted)


class TileLayout:
    def __init__(self, device_move: DeviceMove, steps: Sequence[int]) -> None:
        move = device_move.move
        loops: Sequence[Loop] = move.loops
        self.dst_size, self.src_size = move.itemsize, move.src_itemsize
        # Tiles start `steps` apart, which is less than their extent where they overlap.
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

        # An axis that is broadcast is loaded once. One that is reversed is loaded from its end.
        by_src = [at for at in source_order(loops) if _moves_source(loops[at])]
        reversed_run = [
            at
            for at in _side(device_move, extents, steps, SRC, by_src, 0).run
            if loops[at].strides[SRC] < 0
        ]
        self.src_shift = sum((extents[at] - 1) * loops[at].strides[SRC] for at in reversed_run)
        self.src = src = _side(
            device_move, extents, steps, SRC, by_src, move.origin[SRC] + self.src_shift
        )

        self.pitch = round_up(src.run_bytes, src.width)
        self.strides = [0] * len(loops)
        for at in src.run:
            self.strides[at] = loops[at].strides[SRC]
        step = self.pitch
        for at in reversed(src.rows):
            self.strides[at], step = step, step * extents[at]
        self.start = -self.src_shift

        # Neighbouring threads gather neighbouring chunks. If those lie an even number of vectors
        # apart, they meet in few banks; one unused vector between them makes the number odd.
        run = self._offsets(self.dst.run)
        per_chunk = self.dst.width // self.dst_size
        apart = abs(int(run[per_chunk])) if per_chunk < len(run) else 0
        self.skew = max(src.width, 4)
        self.period = apart if apart and apart % (2 * self.skew) == 0 else 0
        self.shared_bytes = self.skewed(step) + VECTOR

    def _offsets(self, axes: list[int]) -> np.ndarray[tuple[int, ...], np.dtype[np.int64]]:
        offsets = np.zeros(1, np.int64)
        for at in axes:
            offsets = np.add.outer(offsets, np.arange(self.extents[at]) * self.strides[at]).ravel()
        return offsets

    def skewed(self, offsets: Any) -> Any:
        """Where offsets, a number or an array of them, are once the unused vectors are in."""
        return offsets + offsets // self.period * self.skew if self.period else offsets

    def chunk_pattern(self) -> list[int] | None:
        """Each element's distance from its chunk's first, if that is the same in all chunks."""
        if self.dst.shifted:
            return None
        places = self.skewed(self.start + self._offsets(self.dst.rows + self.dst.run))
        chunks = places.reshape(-1, self.dst.width // self.dst_size)
        distances = chunks - chunks[:, :1]
        return distances[0].tolist() if (distances == distances[0]).all() else None


def _moves_source(loop: Loop) -> bool:
    return bool(loop.strides[SRC] or loop.strides[ARRAY + SRC])
