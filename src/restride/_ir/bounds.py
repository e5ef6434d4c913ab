"""Splits a `Bounded` move into boxes that need no bounds test, and so can be vectorized."""

from collections.abc import Iterator

from .clip import partition, without_last_operands
from .move import Bounded, Constant, Loop, Move, advance


def resolve_limits(move: Move) -> Iterator[Move]:
    """Yields moves without limits that together write the same values as this one."""
    if type(read := move.read) is not Bounded:
        yield move
        return
    operand, limit = len(move.origin) - len(move.limits), move.limits[0]
    parts = (
        _bounded_sums(move, operand, limit)
        if move.reduce_loops
        else partition(move, operand, 0, limit)
    )
    for inside, box in parts:
        if inside:
            yield from resolve_limits(_without_operand(box, operand, read))
        else:
            bare = without_last_operands(box, len(box.origin) - 1)
            loops = tuple(Loop(extent, (dst, 0)) for extent, (dst,) in bare.loops)
            yield Move(
                loops, (box.origin[0], 0), box.itemsize, Constant(read.fill or bytes(box.itemsize))
            )


def _without_operand(move: Move, operand: int, read: Bounded) -> Move:
    def drop(values: tuple[int, ...]) -> tuple[int, ...]:
        return values[:operand] + values[operand + 1 :]

    return move._replace(
        loops=tuple(Loop(extent, drop(strides)) for extent, strides in move.loops),
        reduce_loops=tuple(Loop(extent, drop(strides)) for extent, strides in move.reduce_loops),
        origin=drop(move.origin),
        read=Bounded(read.limits[1:], read.fill) if read.limits[1:] else None,
    )


def _bounded_sums(move: Move, operand: int, limit: int) -> Iterator[tuple[bool, Move]]:
    """Splits a sum into boxes of outputs that have the same terms in range.

    Each box has its reduce loop narrowed to those terms, and comes after a flag that says whether
    there are any. At most one reduce loop may change the operand, and its stride must be negative.
    """
    at = next((at for at, loop in enumerate(move.reduce_loops) if loop.strides[operand]), None)
    if at is None:
        yield from partition(move, operand, 0, limit)
        return
    reduce_loop = move.reduce_loops[at]
    step = -reduce_loop.strides[operand]
    # Term j is in range where j * step <= operand < limit + j * step.
    edges = sorted({j * step + end for j in range(reduce_loop.extent) for end in (0, limit)})
    least, greatest = move.reach(operand)
    for low, high in zip([min(least, 0), *edges], [*edges, greatest + 1], strict=True):
        first, stop = max((low - limit) // step + 1, 0), min(low // step + 1, reduce_loop.extent)
        reduce_loops = (
            *move.reduce_loops[:at],
            Loop(stop - first, reduce_loop.strides),
            *move.reduce_loops[at + 1 :],
        )
        for inside, box in partition(move, operand, low, high) if low < high else ():
            if inside:
                yield (
                    first < stop,
                    box._replace(
                        reduce_loops=reduce_loops, origin=advance(box.origin, reduce_loop, first)
                    ),
                )
