"""Cuts moves along a column or to a window. This comes before `simplify`, which merges axes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from .move import DST, Loop, Move
from .view import Shape, View, dense_strides

_FEW_CUTS = 64


def partition(move: Move, operand: int, low: int, high: int) -> Iterator[tuple[bool, Move]]:
    """Splits a move into boxes, each with whether `low <= column < high` holds all over it."""
    least, greatest = move.reach(operand)
    inside = low <= least and greatest < high
    if inside or greatest < low or least >= high:
        yield inside, move
        return
    # The outermost loop is cut first, so that boxes share their rows, unless that makes very many.
    moving = [at for at, loop in enumerate(move.loops) if loop.extent > 1 and loop.strides[operand]]
    moving.sort(key=lambda at: -abs(move.loops[at].strides[DST]))
    cuts = {at: _cuts(move, at, operand, low, high) for at in moving}
    position = min(moving, key=lambda at: max(sum(map(len, cuts[at])), _FEW_CUTS))
    edges = {0, move.loops[position].extent}.union(*cuts[position])
    for start, stop in pairwise(sorted(edges)):
        yield from partition(move.narrow(position, start, stop), operand, low, high)


def _cuts(move: Move, position: int, operand: int, low: int, high: int) -> list[range]:
    """Turns that straddle a limit are taken one by one; those between need no cut on this loop."""
    extent, strides = move.loops[position]
    stride = strides[operand]
    least, greatest = move.narrow(position, 0, 1).reach(operand)
    if stride < 0:
        stride, least, greatest, low, high = -stride, -greatest, -least, 1 - high, 1 - low

    def first_turn(value: int, limit: int) -> int:
        """The first turn at which `value` has risen to `limit`."""
        return min(max(-((value - limit) // stride), 0), extent)

    return [range(first_turn(greatest, end), first_turn(least, end) + 1) for end in (low, high)]


def clip(moves: Sequence[Move], operand: int, low: int, high: int) -> list[Move]:
    """The parts of the moves where `low <= column < high`."""
    boxes = (box for move in moves if move.nbytes for box in partition(move, operand, low, high))
    return [box for inside, box in boxes if inside]


def clip_to_window(moves: Sequence[Move], dst: View, window: Sequence[range]) -> list[Move]:
    """Keeps what moves lowered for a *dense* output write inside `window`, and aims it at `dst`.

    In a dense output an offset names its coordinates, so each move gets them as extra columns.
    """
    weights = dense_strides(dst.shape, dst.dtype.itemsize)
    rank = len(weights)

    def with_coordinates(operands: Shape, first: int = 0) -> Shape:
        offset = operands[DST] - first
        sign, rest = (-1, -offset) if offset < 0 else (1, offset)
        coordinates = []
        for weight in weights:
            coordinate, rest = divmod(rest, weight)
            coordinates.append(sign * coordinate)
        address = first + sum(c * s for c, s in zip(coordinates, dst.strides, strict=True))
        return (address, *operands[1:], *coordinates)

    boxes = [
        move._replace(
            loops=tuple(Loop(extent, with_coordinates(strides)) for extent, strides in move.loops),
            origin=with_coordinates(move.origin, dst.origin),
        )
        for move in moves
    ]
    for axis, wanted in enumerate(window):
        boxes = clip(boxes, axis - rank, wanted.start, wanted.stop)
    return [without_last_columns(box, rank) for box in boxes]


def without_last_columns(move: Move, count: int) -> Move:
    kept = len(move.origin) - count
    loops = tuple(Loop(extent, strides[:kept]) for extent, strides in move.loops)
    reduce_loops = tuple(Loop(extent, strides[:kept]) for extent, strides in move.reduce_loops)
    return move._replace(loops=loops, origin=move.origin[:kept], reduce_loops=reduce_loops)
