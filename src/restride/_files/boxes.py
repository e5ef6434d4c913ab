"""Chooses the blocks in which a file is moved. An *order* lists axes from the innermost out."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from restride._ir.view import Shape

Box = tuple[range, ...]


def run_length(shape: Shape, extents: Sequence[int], order: Sequence[int]) -> int:
    """How many of a block's elements follow each other in a file."""
    run = 1
    for axis in order:
        run *= extents[axis]
        if extents[axis] < shape[axis]:
            break
    return run


def _grow(shape: Shape, extents: list[int], order: Sequence[int], most: int) -> bool:
    """Up to doubles the block's run in one order, if it can."""
    for axis in order:
        if extents[axis] < shape[axis]:
            before = extents[axis]
            extents[axis] = min(2 * before, shape[axis], most // (prod(extents) // before))
            return extents[axis] > before
    return False


def block_for(shape: Shape, most: int, *orders: Sequence[int]) -> Shape:
    """A block of at most so many elements, whose shortest run in these orders is long."""
    extents, growing = [1] * len(shape), list(orders)
    while growing:
        order = min(growing, key=lambda order: run_length(shape, extents, order))
        if not _grow(shape, extents, order, most):
            growing.remove(order)
    return tuple(extents)


def boxes(shape: Shape, extents: Shape, order: Sequence[int]) -> Iterator[Box]:
    """The blocks that cover an array, in one order."""
    outermost_first = list(reversed(order))
    for corner in product(*(range(0, shape[axis], extents[axis]) for axis in outermost_first)):
        starts = dict(zip(outermost_first, corner, strict=True))
        yield tuple(
            range(starts[at], min(starts[at] + extents[at], n)) for at, n in enumerate(shape)
        )
