"""Finds moves that share the output's lines, such as an image's rows and their padding.

Written one after the other, each would fetch those lines again. A *slab* is a contiguous part of
the output, one turn of some outer loops. Moves that fill the same slabs between them are the
*segments* of one task, which completes each slab before it goes on.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from restride._backends.cpu import tuning
from restride._ir.move import DST, Loop, Move
from restride._ir.simplify import fuse, simplify

from .block import dst_run
from .scratch import MAX_STAGED_BYTES, staged_bytes


class Segments(NamedTuple):
    """`outer` has the slabs' stride, then every column of each move. `moves` are within a slab."""

    origin: int
    slab_bytes: int
    outer: tuple[Loop, ...]
    moves: list[Move]


def group(moves: Sequence[Move]) -> Iterator[Segments | Move]:
    """Each move once: as a segment, or alone and simplified."""
    simple = [simplify(move) for move in moves]
    left = dict(enumerate(moves))
    if len(moves) > 1 and any(dst_run(move)[0] < tuning.LONG_SEGMENT_RUN for move in simple):
        strides = {s[DST] for move in moves for extent, s in move.loops if extent > 1}
        for pitch in sorted((s for s in strides if 0 < s <= tuning.MAX_SLAB_BYTES), reverse=True)[
            : tuning.MAX_SLAB_PITCHES
        ]:
            yield from _take_complete(left, pitch)
    yield from (simple[at] for at in left)


def _take_complete(left: dict[int, Move], pitch: int) -> Iterator[Segments]:
    slabs: dict[Hashable, list[tuple[int, list[Loop], Move]]] = defaultdict(list)
    for at, move in left.items():
        loops = sorted(
            (loop for loop in move.loops if loop.extent > 1), key=lambda loop: -loop.strides[DST]
        )
        outer = [loop for loop in loops if loop.strides[DST] >= pitch]
        inner = move._replace(loops=tuple(loops[len(outer) :]))
        low, high = inner.reach(DST)
        if outer and low // pitch == (high + move.itemsize - 1) // pitch:
            key = (low // pitch, *[(loop.extent, loop.strides[DST]) for loop in outer])
            slabs[key].append((at, outer, inner))
    for members in slabs.values():
        numbers, outers, inners = zip(*members, strict=True)
        fits = max(map(staged_bytes, inners)) <= MAX_STAGED_BYTES
        if fits and len(members) > 1 and sum(inner.nbytes for inner in inners) == pitch:
            shared = [
                Loop(
                    alike[0].extent,
                    (alike[0].strides[DST], *(s for loop in alike for s in loop.strides)),
                )
                for alike in zip(*outers, strict=True)
            ]
            for at in numbers:
                del left[at]
            yield Segments(
                inners[0].origin[DST] // pitch * pitch, pitch, fuse(shared), list(inners)
            )
