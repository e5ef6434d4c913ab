"""Blocks: the boxes of an array that share one entry of a parameter, such as a scale."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from restride._ir.move import Move
from restride._ir.view import Shape, View

from .namespace import Namespace


class Split(NamedTuple):
    """A shape in which some axes have become two: from block to block, and within a block."""

    shape: Shape
    is_split: tuple[bool, ...]  # For each original axis.

    def parameter_shape(self, own: Sequence[int]) -> Shape:
        pairs = zip(own, self.is_split, strict=True)
        return tuple([n for extent, is_split in pairs for n in (extent, 1)[: 1 + is_split]])


def in_blocks(shape: Shape, blocks: Shape) -> Split | None:
    """The shape against which parameters broadcast, or None if a last block is cut short."""
    extents: list[int] = []
    is_split = []
    for extent, block in zip(shape, blocks, strict=True):
        is_split.append(bool(1 < block < extent))
        if is_split[-1] and extent % block:
            return None
        extents += (extent // block, block) if is_split[-1] else (extent,)
    return Split(tuple(extents), tuple(is_split))


def per_element(xp: Namespace, values: Any, blocks: Shape, shape: Shape) -> Any:
    """Repeats each block's value over its elements."""
    for axis, block in enumerate(blocks):
        before, count, after = values.shape[:axis], values.shape[axis], values.shape[axis + 1 :]
        if block > 1 and count > 1:
            values = xp.broadcast(
                values.reshape((*before, count, 1, *after)), (*before, count, block, *after)
            ).reshape((*before, count * block, *after))
            values = values[(slice(None),) * axis + (slice(shape[axis]),)]
    return values


class Part(NamedTuple):
    """Blocks of one length along an axis."""

    first_block: int
    start: int
    blocks: int
    length: int


def parts_of(extent: int, block: int) -> Iterator[Part]:
    """An axis as whole blocks, and a last one that is cut short."""
    whole, rest = divmod(extent, block)
    if whole:
        yield Part(0, 0, whole, block)
    if rest:
        yield Part(whole, whole * block, 1, rest)


def block_moves(dst: View, src: View, parameters: list[View], blocks: Shape) -> list[Move]:
    """The moves in which each parameter has one entry for a block of the other two views."""
    return [
        _block_move(dst, src, parameters, parts)
        for parts in product(*map(parts_of, dst.shape, blocks))
    ]


def _block_move(dst: View, src: View, parameters: list[View], parts: tuple[Part, ...]) -> Move:
    for axis, (first_block, start, blocks, length) in reversed(list(enumerate(parts))):
        dst, src = (
            v.narrow(axis, start, blocks * length).split(axis, (blocks, length)) for v in (dst, src)
        )
        parameters = [
            view.replace_axis(
                axis, (blocks, length), (view.strides[axis], 0), first_block * view.strides[axis]
            )
            for view in parameters
        ]
    return Move.between(dst, src, *parameters)
