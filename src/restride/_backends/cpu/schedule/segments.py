"""Finds moves that share cache lines of the output, such as an image's rows and their padding.

If such moves ran one after the other, each would fetch the shared lines again. A *slab* is a
contiguous part of the output that one iteration of some outer loops covers. Moves that together
fill the same slabs become the *segments* of one nest, which finishes a block of slabs before it
starts the next.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter

from restride._backends.cpu import tuning
from restride._ir.move import DST, Loop, Move
from restride._ir.simplify import fuse, simplify
from restride._support.named_tuple import NamedTuple

from .block import dst_run
from .scratch import MAX_STAGED_BYTES, staged_bytes


class Segments(NamedTuple):
    """Moves that together fill a series of slabs.

    `moves` write the first slab, and the `outer` loops go from slab to slab. Each of those loops
    has the slabs' own stride first, and then a stride for every operand of every move.
    """

    origin: int
    slab_bytes: int
    outer: tuple[Loop, ...]
    moves: list[Move]


def group(moves: Sequence[Move]) -> Iterator[Segments | Move]:
    """Yields every move once, either among `Segments` or alone and simplified."""
    simple = [simplify(move) for move in moves]
    left = dict(enumerate(moves))
    if len(moves) > 1 and any(dst_run(move)[0] < tuning.LONG_SEGMENT_RUN for move in simple):
        strides = [s[DST] for move in moves for extent, s in move.loops if extent > 1]
        pitches = sorted([s for s in strides if 0 < s <= tuning.MAX_SLAB_BYTES], reverse=True)
        for pitch, _ in islice(groupby(pitches), tuning.MAX_SLAB_PITCHES):
            yield from _take_complete(left, pitch)
    yield from (simple[at] for at in left)


def _take_complete(left: dict[int, Move], pitch: int) -> Iterator[Segments]:
    """Removes from `left`, and yields, each group of moves that fills slabs of `pitch` bytes."""
    placed = []
    for at, move in left.items():
        loops = sorted(
            (loop for loop in move.loops if loop.extent > 1), key=lambda loop: -loop.strides[DST]
        )
        outer = [loop for loop in loops if loop.strides[DST] >= pitch]
        inner = move._replace(loops=tuple(loops[len(outer) :]))
        low, high = inner.reach(DST)
        if outer and low // pitch == (high + move.itemsize - 1) // pitch:
            key = (low // pitch, *[(loop.extent, loop.strides[DST]) for loop in outer])
            placed.append((key, at, outer, inner))
    for _, members in groupby(sorted(placed), key=itemgetter(0)):
        _, numbers, outers, inners = zip(*members, strict=True)
        fits = max(map(staged_bytes, inners)) <= MAX_STAGED_BYTES
        if fits and len(numbers) > 1 and sum(inner.nbytes for inner in inners) == pitch:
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
