"""The geometry of blocks.

An *order* lists axes from the innermost out. A *grain* is the least block that cuts no chunk.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from math import prod

from restride._ir.view import Shape

Box = tuple[range, ...]
Order = Sequence[int]


def c_order(rank: int) -> Order:
    return range(rank)[::-1]


def extents_of(box: Box) -> Shape:
    return tuple(map(len, box))


def slices_of(box: Box) -> tuple[slice, ...]:
    return tuple(slice(side.start, side.stop) for side in box)


def within(box: Box, outer: Box) -> tuple[slice, ...]:
    """Where a box lies in an array that holds only the outer one."""
    return tuple(
        slice(side.start - origin.start, side.stop - origin.start)
        for side, origin in zip(box, outer, strict=True)
    )


def cut(side: range, step: int, origin: int = 0) -> list[range]:
    """The parts of a range between the lines of a grid."""
    first = side.start + step - (side.start - origin) % step
    ends = [side.start, *range(first, side.stop, step), side.stop]
    return [range(start, stop) for start, stop in pairwise(ends)]


def run_length(shape: Shape, extents: Sequence[int], order: Order) -> int:
    """How many of a block's elements follow each other in a file."""
    run = 1
    for axis in order:
        run *= extents[axis]
        if extents[axis] < shape[axis]:
            break
    return run


def _grow(shape: Shape, extents: list[int], grain: Shape, order: Order, most: int) -> bool:
    """Up to doubles the block's run in one order, if it can."""
    for axis in order:
        if extents[axis] < shape[axis]:
            before = extents[axis]
            wanted = min(2 * before, most // (prod(extents) // before))
            grown = shape[axis] if wanted >= shape[axis] else wanted - wanted % grain[axis]
            extents[axis] = max(before, grown)
            return grown > before
    return False


def block_for(shape: Shape, grain: Shape, most: int, *orders: Order) -> Shape:
    """Whole grains, of at most so many elements or else one, whose shortest run is long."""
    extents, growing = list(map(min, grain, shape)), list(orders)
    while growing:
        order = min(growing, key=lambda order: run_length(shape, extents, order))
        if not _grow(shape, extents, grain, order, most):
            growing.remove(order)
    return tuple(extents)


def boxes(shape: Shape, extents: Shape, order: Order) -> Iterator[Box]:
    """The blocks that cover an array, in one order."""
    outermost_first = list(reversed(order))
    for corner in product(*(range(0, shape[axis], extents[axis]) for axis in outermost_first)):
        starts = dict(zip(outermost_first, corner, strict=True))
        yield tuple(
            range(starts[at], min(starts[at] + extents[at], n)) for at, n in enumerate(shape)
        )
