"""Lowers packing and unpacking to moves, whose loops run over groups of elements that share words.

Along the packed axis, groups and the parameters' blocks need not line up. Their pattern repeats
after the least common multiple of the two lengths, so one such *period* is cut into *spans* of
groups that read the parameters alike. Where one length divides the other, there is only one.
"""

from collections.abc import Iterator
from math import lcm
from typing import NamedTuple

from restride._ir.codes import Group
from restride._ir.conversion import Conversion
from restride._ir.move import Loop, Move, advance
from restride._ir.view import Shape, View
from restride._ops.blocks import block_moves

from .bits import Packing


class _Span(NamedTuple):
    first_group: int
    groups: int
    periods: int  # How many times it recurs.
    first_entry: int
    entries: Shape  # For each element of a group, counted from the first.


def _spans(count: int, size: int, block: int, lead: int) -> Iterator[_Span]:
    """For `count` elements in groups of `size`. The first block lacks its first `lead` elements."""

    def walk(group: int, stop: int, periods: int, elements: int) -> Iterator[_Span]:
        while group < stop:
            first, place = divmod(group * size + lead, block)
            entries = tuple([(place + element) // block for element in range(elements)])
            groups = min(max((block - place) // size, 1), stop - group)
            yield _Span(group, groups, periods, first, entries)
            group += groups

    whole, period = count // size, lcm(size, block) // size
    if whole >= period:
        yield from walk(0, period, whole // period, size)
    yield from walk(whole - whole % period, whole, 1, size)
    if count % size:
        yield from walk(whole, whole + 1, 1, count % size)


def group_moves(
    packing: Packing,
    conversion: Conversion,
    dst: View,
    src: View,
    parameters: list[View],
    blocks: Shape,
    is_flipped: bool = False,
) -> list[Move]:
    """The views differ only along the packed axis, which `is_flipped` reverses in the result."""
    axis, size = packing.axis_in(dst.shape), len(packing.order)
    packs = conversion.packs
    count = (src if packs else dst).shape[axis]
    block, lead = blocks[axis], 0
    if is_flipped:
        dst, *parameters = (view.flip((axis,)) for view in (dst, *parameters))
        lead = -count % block
    if not any(view.strides[axis] for view in parameters):
        block, lead = size, 0

    views = dst, src, *parameters
    strides = tuple([view.strides[axis] for view in views])
    sides = (packing.words, size) if packs else (size, packing.words)

    def step(groups: int, entries: int) -> tuple[int, ...]:
        counts = groups * sides[0], groups * sides[1], *[entries] * len(parameters)
        return tuple([n * stride for n, stride in zip(counts, strides, strict=True)])

    dst, src, *parameters = (view.select(axis, 0) for view in views)
    others = block_moves(dst, src, parameters, blocks[:axis] + blocks[axis + 1 :])
    period, fields = lcm(size, block), packing.fields
    return [
        Move(
            (
                *move.loops,
                Loop(span.periods, step(period // size, period // block)),
                Loop(span.groups, step(1, 0)),
            ),
            advance(move.origin, Loop(1, step(span.first_group, span.first_entry)), 1),
            move.itemsize,
            conversion=conversion,
            read=Group(packing.words, strides, fields[: len(span.entries)], span.entries),
        )
        for span in _spans(count, size, block, lead)
        for move in others
    ]
