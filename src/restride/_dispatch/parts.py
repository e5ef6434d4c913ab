"""Checks the `out` of an operation that gives several arrays."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from restride._arrays.describe import join
from restride._ir.operands import Arrays
from restride._ir.overlap import overlaps_itself, share_bytes
from restride._ir.view import View, members
from restride._support.arguments import shown
from restride._support.errors import mismatch

from .out import describe_out
from .plan import require_fit

# Arrays that interleave unevenly are compared in pairs. After this many, they are refused.
_MAX_PAIRS = 100_000


def describe_parts(out: Any, wanted: Sequence[View], inputs: Arrays) -> Arrays:
    """Checks that `out` has an array for each part of `wanted`, and that all are apart."""
    count = sum([run.array_count for run in wanted])
    if type(out) not in (list, tuple):
        raise mismatch(
            "out", f"of type {type(out).__name__}", f"a list or a tuple of {count} arrays"
        )
    if len(out := tuple(out)) != count:
        raise mismatch("the length of out", len(out), count)
    parts = [describe_out(item, inputs.device) for item in out]
    for at, (part, view) in enumerate(zip(parts, members(wanted), strict=True)):
        require_fit(part.views[0], view.shape, view.dtype, f"out[{at}]")
    if _overlap([part for part in parts if part.views[0].nbytes]):
        shapes = shown([part.views[0].shape for part in parts])
        raise mismatch("out", f"arrays of shapes {shapes} that overlap", "ones that are apart")
    return join(parts, "out") if parts else inputs._replace(items=(), addresses=(), views=())


def _overlap(parts: Sequence[Arrays]) -> bool:
    placed = sorted(
        [(part.addresses[0] + part.views[0].span()[0], part.views[0]) for part in parts],
        key=lambda pair: pair[0],
    )
    pitches = {second[0] - first[0] for first, second in pairwise(placed)}
    if len(pitches) == 1 and len({view for _, view in placed}) == 1:
        view = placed[0][1]  # They are the layers of one view, such as the columns of a matrix.
        return overlaps_itself(
            View((len(placed), *view.shape), (*pitches, *view.strides), view.dtype)
        )
    pairs = 0
    for at, (start, view) in enumerate(placed):
        offset, nbytes = view.room()
        for later in range(at + 1, len(placed)):
            other_start, other = placed[later]
            if other_start >= start + nbytes:
                break
            pairs += 1
            distance = other_start + other.room()[0] - start - offset
            if pairs > _MAX_PAIRS or share_bytes(view, other, distance):
                return True
    return False
