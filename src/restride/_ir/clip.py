"""Cuts moves to a range of one operand, or to a window of the output.

Clip before calling `simplify`. That merges axes, and a range of one axis is many boxes once merged.
"""

from collections.abc import Iterator, Sequence
from operator import itemgetter

from restride._support.replay import larger, smaller

from .move import DST, Loop, Move
from .view import Shape, View, dense_strides, split_address

_FEW_CUTS = 64


def partition(
    move: Move, operand: int, low: int, high: int, order: int = DST
) -> Iterator[tuple[bool, Move]]:
    """Splits a move into boxes that are wholly inside or outside `low <= operand < high`.

    It yields each box after a flag that is true for those inside. It cuts the loop that is
    outermost for the operand `order`, which keeps rows whole, unless that makes very many boxes.
    """
    least, greatest = move.reach(operand)
    inside = low <= least and greatest < high
    if inside or greatest < low or least >= high:
        yield inside, move
        return
    moving = [at for at, loop in enumerate(move.loops) if loop.extent > 1 and loop.strides[operand]]
    moving.sort(key=lambda at: -abs(move.loops[at].strides[order]))
    options = []
    for at in moving:
        cuts = _cuts(move, at, operand, low, high)
        options.append((sum([count for _, count in cuts]), at, cuts))
        if options[-1][0] <= _FEW_CUTS:
            break
    _, position, cuts = min(options, key=itemgetter(0))
    edges, start = [first + turn for first, count in cuts for turn in range(count)], 0
    for stop in (*edges, move.loops[position].extent):
        if stop > start:
            yield from partition(move.narrow(position, start, stop), operand, low, high, order)
            start = stop


def _cuts(move: Move, position: int, operand: int, low: int, high: int) -> list[tuple[int, int]]:
    """Returns, for each of the two bounds, the first index at which to cut a loop, and how many.

    An iteration that straddles a bound becomes a box of its own. The others stay together.
    """
    extent, strides = move.loops[position]
    stride = strides[operand]
    least, greatest = move.narrow(position, 0, 1).reach(operand)
    if stride < 0:
        stride, least, greatest, low, high = -stride, -greatest, -least, 1 - high, 1 - low

    def first_turn(value: int, limit: int) -> int:
        """Returns the first index at which `value` has risen to `limit`."""
        return smaller(larger(-((value - limit) // stride), 0), extent)

    spans = [(first_turn(greatest, end), first_turn(least, end)) for end in (low, high)]
    return [(first, last + 1 - first) for first, last in spans]


def clip(moves: Sequence[Move], operand: int, low: int, high: int) -> list[Move]:
    """Returns the parts of the moves where `low <= operand < high`."""
    boxes = (box for move in moves if move.nbytes for box in partition(move, operand, low, high))
    return [box for inside, box in boxes if inside]


def clip_to_buffers(moves: Sequence[Move], operand: int, buffers: range) -> list[Move]:
    """Returns the parts of the moves where an address lies in these buffers.

    The buffer's number becomes an operand of its own, so that only loops over arrays are cut.
    """

    def numbered(values: Shape) -> Shape:
        return (*values, split_address(values[operand])[0])

    extended = [
        move._replace(
            loops=tuple(Loop(extent, numbered(strides)) for extent, strides in move.loops),
            origin=numbered(move.origin),
        )
        for move in moves
    ]
    return [
        without_last_operands(box, 1) for box in clip(extended, -1, buffers.start, buffers.stop)
    ]


def clip_to_window(moves: Sequence[Move], dst: View, window: Sequence[range]) -> list[Move]:
    """Keeps the parts of the moves that write inside `window`, and redirects them to `dst`.

    The moves must have been lowered for a dense output of `dst`'s shape. There an offset determines
    its coordinates, so each move can be given them as extra operands and be clipped on those.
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
    return [without_last_operands(box, rank) for box in boxes]


def without_last_operands(move: Move, count: int) -> Move:
    """Drops the last `count` operands of a move."""
    kept = len(move.origin) - count
    loops = tuple(Loop(extent, strides[:kept]) for extent, strides in move.loops)
    reduce_loops = tuple(Loop(extent, strides[:kept]) for extent, strides in move.reduce_loops)
    return move._replace(loops=loops, origin=move.origin[:kept], reduce_loops=reduce_loops)
