"""Finds the axes in which an operation is a plain copy.

A pattern splits the source's axes, permutes the parts and merges them. Those parts are the
*factors*: they are numbered in the result's order, and none has extent 1. Each axis of the source
or of the result is a group of factors, and every block is a box of factors.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from restride._ir.view import Shape
from restride._ops.pattern import factoring
from restride._ops.rearrange import Rearrange
from restride._ops.transpose import Transpose
from restride._support.integers import ceil_div

from .boxes import Box, Order, c_order, extents_of, run_length


class Factors(NamedTuple):
    """The factors' extents, and for each axis of one array its factors from the outermost in."""

    shape: Shape
    groups: tuple[tuple[int, ...], ...]

    def order(self, of_axes: Order) -> Order:
        return [factor for axis in of_axes for factor in reversed(self.groups[axis])]

    def merged(self, extents: Shape) -> Shape:
        return tuple(prod(extents[factor] for factor in group) for group in self.groups)

    def grain(self, chunks: Shape, *, exact: bool) -> Shape:
        """A block that holds a chunk. Unless it is exact, a chunk may lie across two of them."""
        grain = list(self.shape)
        for group, rest in zip(self.groups, chunks, strict=True):
            for factor in reversed(group):
                extent = self.shape[factor]
                if not exact or factor == group[0] or extent % rest == 0:
                    grain[factor], rest = min(rest, extent), ceil_div(rest, extent)
                else:
                    rest //= gcd(rest, extent)
        return tuple(grain)

    def parts(self, box: Box) -> Iterator[tuple[Box, tuple[slice, ...]]]:
        """A block as boxes of the array, each with its place in the block's merged axes."""
        for runs in product(*(enumerate(self._runs(box, group)) for group in self.groups)):
            places = (slice(at * len(run), (at + 1) * len(run)) for at, run in runs)
            yield tuple(run for _, run in runs), tuple(places)

    def _runs(self, box: Box, group: tuple[int, ...]) -> Iterator[range]:
        shape, sides = tuple(self.shape[at] for at in group), tuple(box[at] for at in group)
        length = run_length(shape, extents_of(sides), c_order(len(group)))
        steps = []
        for at, side in enumerate(sides):
            stride, is_in_run = prod(shape[at + 1 :]), prod(extents_of(sides[at:])) <= length
            steps.append([index * stride for index in (side[:1] if is_in_run else side)])
        return (range(start, start + length) for start in map(sum, product(*steps)))


def whole_axes(shape: Shape) -> Factors:
    """Each axis as one factor, even of extent 1, for work that is done in an array's own axes."""
    return Factors(shape, tuple((axis,) for axis in range(len(shape))))


def factors_of(op: Transpose | Rearrange, shape: Shape) -> tuple[Factors, Factors]:
    """Those of the source and of the result, which must not be empty."""
    if isinstance(op, Rearrange):
        split, axes, _ = factoring(op.pattern, op.sizes, shape)
    else:
        split, axes = shape, op.permutation(shape)
    kept = [axis for axis in axes if split[axis] > 1]
    extents = tuple(split[axis] for axis in kept)
    in_source = sorted(range(len(kept)), key=kept.__getitem__)
    return (
        _grouped(extents, in_source, shape),
        _grouped(extents, range(len(kept)), op.infer(shape)),
    )


def _grouped(extents: Shape, factors: Sequence[int], shape: Shape) -> Factors:
    pending, groups = iter(factors), []
    for extent in shape:
        group: list[int] = []
        while prod(extents[factor] for factor in group) < extent:
            group.append(next(pending))
        groups.append(tuple(group))
    return Factors(extents, tuple(groups))
