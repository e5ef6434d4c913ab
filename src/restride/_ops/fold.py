"""Sums the columns of a sliding window back into an image.

Each output gathers its own terms, so nothing is written twice. Which kernel offsets reach an
output depends on its *phase*: its padded coordinate modulo the stride.
"""

from itertools import product
from math import gcd, prod
from typing import NamedTuple

from restride._ir.arguments import Integers, as_integers
from restride._ir.conversion import Conversion, Formula, is_number
from restride._ir.move import Loop, Move
from restride._ir.view import DType, Shape, View
from restride._support.errors import mismatch

from .geometry import Geometry, Padding, Slide, unit_vector
from .operation import UnaryOperation


class _Phases(NamedTuple):
    """Outputs `first + p + q * stride` for `p < size` and `q < repeats`, along one axis.

    The first term of output `first` is kernel offset `offset` at window position `position`.
    """

    first: int
    size: int
    repeats: int
    terms: int
    offset: int
    position: int


def _phases(slide: Slide) -> list[_Phases]:
    extent, kernel, stride, dilation, before, _ = slide
    period = stride // gcd(stride, dilation)
    first_offsets = {k * dilation % stride: k for k in range(min(kernel, period))}
    groups: list[_Phases] = []
    for first in range(min(stride, extent)):
        repeats, offset = (
            len(range(first, extent, stride)),
            first_offsets.get((first + before) % stride),
        )
        if offset is None:
            group = _Phases(first, 1, repeats, 0, first, 0)
        else:
            position = (first + before - offset * dilation) // stride
            group = _Phases(first, 1, repeats, len(range(offset, kernel, period)), offset, position)
        last = groups[-1] if groups else None
        if last and group[2:] == last._replace(offset=last.offset + last.size)[2:]:
            groups[-1] = last._replace(size=last.size + 1)
        else:
            groups.append(group)
    return groups


class Fold(UnaryOperation):
    def __init__(
        self,
        output_size: Integers,
        kernel_size: Integers,
        stride: Integers,
        padding: Padding,
        dilation: Integers,
    ) -> None:
        self.output_size = as_integers(output_size, "output_size", 0)
        self.geometry = Geometry.parse(kernel_size, stride, padding, dilation)
        if not 1 <= len(self.output_size) <= 3:
            raise mismatch("output_size", self.output_size, "1 to 3 spatial extents")

    def check_dtypes(self, src: DType, dst: DType) -> None:
        if not is_number(src):
            raise mismatch("the dtype of x", src, "numbers, which can be added")

    def infer(self, shape: Shape) -> Shape:
        slides = self.geometry.over(self.output_size)
        offsets, positions = prod(s.kernel for s in slides), prod(s.positions for s in slides)
        if len(shape) != 3 or shape[1] % offsets or shape[2] != positions:
            raise mismatch("the shape of x", shape, f"(N, C * {offsets}, {positions})")
        return shape[0], shape[1] // offsets, *self.output_size

    def lower(self, src: View, dst: View) -> list[Move]:
        slides = self.geometry.over(self.output_size)
        src = src.split(2, tuple(slide.positions for slide in slides))
        src = src.split(1, (dst.shape[1], *(slide.kernel for slide in slides)))
        return [_gather(src, dst, slides, phases) for phases in product(*map(_phases, slides))]

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return 0 if axis == 0 else None


def _gather(src: View, dst: View, slides: list[Slide], groups: tuple[_Phases, ...]) -> Move:
    """The last columns are the window's position on each axis."""
    rank = len(slides)
    still = (0,) * rank
    loops = [Loop(dst.shape[at], (dst.strides[at], src.strides[at], *still)) for at in (0, 1)]
    terms, dst_origin, src_origin = [], dst.origin, src.origin
    for axis, (slide, group) in enumerate(zip(slides, groups, strict=True)):
        by_output = dst.strides[2 + axis]
        by_offset, by_position = src.strides[2 + axis], src.strides[2 + rank + axis]
        dst_origin += group.first * by_output
        src_origin += group.offset * by_offset + group.position * by_position
        onward = unit_vector(axis, rank)
        loops.append(Loop(group.repeats, (slide.stride * by_output, by_position, *onward)))
        loops.append(Loop(group.size, (by_output, by_offset, *still)))
        common = gcd(slide.stride, slide.dilation)
        offsets, back = slide.stride // common, slide.dilation // common
        next_term = (0, offsets * by_offset - back * by_position, *(-back * n for n in onward))
        terms.append(Loop(group.reduce_loops, next_term))
    size = dst.dtype.itemsize
    if any(group.reduce_loops == 0 for group in groups):
        zeros = tuple(Loop(extent, (strides[0], 0)) for extent, strides in loops)
        return Move(zeros, (dst_origin, 0), size, fill=bytes(size))
    return Move(
        tuple(loops),
        (dst_origin, src_origin, *(group.position for group in groups)),
        size,
        conversion=Conversion(src.dtype, dst.dtype, Formula.SUM),
        limits=tuple(slide.positions for slide in slides),
        reduce_loops=tuple(terms),
    )
