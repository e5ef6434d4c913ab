"""Joins like moves that lie evenly apart into one, with a further loop.

A list whose arrays alternate between a few layouts has one move for each array. Joined, it has one
for each layout, and planning no longer grows with the list.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import sub

from .move import PARAMETERS, SRC, Lookup, Loop, Move
from .resample import Resample
from .view import split_address


def merge_alike(moves: Sequence[Move]) -> Iterator[Move]:
    origins: dict[Move, list[tuple[int, ...]]] = {}
    for move in moves:
        # Only the source and the destination of a plain read may cross from array to array.
        fixed = move.origin[SRC if type(move.read) in (Lookup, Resample) else PARAMETERS :]
        buffers = tuple([split_address(address)[0] for address in fixed])
        origins.setdefault(move._replace(origin=buffers), []).append(move.origin)
    for move, places in origins.items():
        steps = [tuple(map(sub, later, earlier)) for earlier, later in pairwise(places)]
        start = 0
        while start < len(places):
            last = start
            while last < len(steps) and steps[last] == steps[start]:
                last += 1
            repeats = (Loop(last - start + 1, steps[start]),) if last > start else ()
            yield move._replace(loops=repeats + move.loops, origin=places[start])
            start = last + 1
