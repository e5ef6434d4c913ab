"""Unfold copies each position of a sliding patch to a column. Fold, its adjoint, sums them back.

Each output of a fold gathers its own terms, so nothing is written twice. Which kernel offsets reach
an output depends on its *phase*: its padded coordinate modulo the stride.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, prod
from typing import Any, NamedTuple

from restride._ir.conversion import Arithmetic, Conversion, is_number
from restride._ir.move import Bounded, Constant, Loop, Move
from restride._ir.view import DType, Shape, View
from restride._support.arguments import Integers, as_integers
from restride._support.errors import mismatch

from .fill_value import ZERO
from .geometry import (
    Geometry,
    Padding,
    Slide,
    fixed_rank,
    padding_of,
    patch_move,
    patches,
    spatial_extents,
    unit_vector,
)
from .namespace import Index, Namespace
from .operation import Call, UnaryOperation

_POSITION_COST = 2  # A position's terms lie far apart, so they are slower to add than an offset's.


class Unfold(UnaryOperation):
    name = "unfold"

    def __init__(
        self, kernel_size: Integers, stride: Integers, padding: Padding, dilation: Integers
    ) -> None:
        self.geometry = Geometry.parse(kernel_size, stride, padding, dilation)
        self.rank = fixed_rank(kernel_size, stride, padding, dilation)

    def _lacks_batch(self, shape: Shape) -> bool:
        return self.rank is not None and len(shape) == self.rank + 1

    def infer(self, shape: Shape) -> Shape:
        if self._lacks_batch(shape):
            return self.infer((1, *shape))[1:]
        return _columns_shape(shape, self.geometry.over(spatial_extents(shape)))

    def lower(self, src: View, dst: View) -> list[Move]:
        if self._lacks_batch(src.shape):
            src, dst = _batched(src), _batched(dst)
        slides = self.geometry.over(src.shape[2:])
        dst = dst.split(2, tuple(slide.positions for slide in slides))
        dst = dst.split(1, (src.shape[1], *(slide.kernel for slide in slides)))
        return [patch_move(dst, src, slides, bytes(dst.dtype.itemsize))]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        shape = self.infer(tuple(x.shape))
        x = x[None] if self._lacks_batch(x.shape) else x
        slides = self.geometry.over(tuple(x.shape[2:]))
        positions, kernel = range(2, x.ndim), range(x.ndim, 2 * x.ndim - 2)
        columns = xp.permute(patches(xp, x, slides, ZERO), (0, 1, *kernel, *positions))
        return xp.dense(columns, None, out, shape)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return call(
            Fold, (shape[2 - self._lacks_batch(shape) :], *self.geometry.arguments()), gradient
        )

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return 0 if axis == 0 and not self._lacks_batch(shape) else None


def _batched(view: View) -> View:
    return view._replace(shape=(1, *view.shape), strides=(0, *view.strides))


def _columns_shape(image: Shape, slides: Sequence[Slide]) -> Shape:
    return image[0], image[1] * prod(s.kernel for s in slides), prod(s.positions for s in slides)


class _Phases(NamedTuple):
    """Outputs `first + p + q * stride` for `p < size` and `q < repeats`, along one axis.

    The first term of output `first` is kernel offset `offset` at patch position `position`.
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
    name = "fold"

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
        self.rank = fixed_rank(output_size, kernel_size, stride, padding, dilation)
        if fixed_rank(output_size) is None:  # One number applies to every spatial axis.
            self.output_size *= self.rank or 1
        if not 1 <= len(self.output_size) <= 3:
            raise mismatch("output_size", self.output_size, "1 to 3 spatial extents")

    def check_dtypes(self, src: DType, dst: DType) -> None:
        if not is_number(src):
            raise mismatch("the dtype of x", src, "numbers, which can be added")

    def infer(self, shape: Shape) -> Shape:
        slides = self.geometry.over(self.output_size)
        offsets, positions = prod(s.kernel for s in slides), prod(s.positions for s in slides)
        ranks = (3,) if self.rank is None else (2, 3)
        if len(shape) not in ranks or shape[-2] % offsets or shape[-1] != positions:
            expected = f"(N, C * {offsets}, {positions})"
            if self.rank is None:
                expected += (
                    "; for more than one spatial axis, or no batch, give a tuple as output_size"
                )
            raise mismatch("the shape of x", shape, expected)
        return *shape[:-2], shape[-2] // offsets, *self.output_size

    def lower(self, src: View, dst: View) -> list[Move]:
        slides = self.geometry.over(self.output_size)
        if len(src.shape) == 2:
            src, dst = _batched(src), _batched(dst)
        src = src.split(2, tuple(slide.positions for slide in slides))
        src = src.split(1, (dst.shape[1], *(slide.kernel for slide in slides)))
        return [_gather(src, dst, slides, phases) for phases in product(*map(_phases, slides))]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        result, slides = self.infer(tuple(x.shape)), self.geometry.over(self.output_size)
        if out is None and (image := xp.fold(x, slides)) is not None:
            return image
        shape = (1,) * (x.ndim == 2) + result
        widths, kernel = padding_of(slides), [slide.kernel for slide in slides]
        columns = x.reshape((*shape[:2], *kernel, *[slide.positions for slide in slides]))
        total = xp.empty(x, tuple([n + sum(w) for n, w in zip(shape, widths, strict=True)]), None)
        total = xp.assign(total, (...,), xp.constant(ZERO, x))
        for reached, terms in _terms(slides):
            total = xp.add(total, (..., *reached), columns[(slice(None), slice(None), *terms)])
        if out is None and not any(map(any, widths)):
            return xp.as_shape(total, result) if x.ndim == 2 else total
        inside = [slice(slide.before, slide.before + slide.extent) for slide in slides]
        return xp.dense(total[(*[0] * (x.ndim == 2), ..., *inside)], None, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        columns = call(
            Unfold, self.geometry.arguments(), gradient[None] if len(shape) == 2 else gradient
        )
        return columns.reshape(shape)

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return 0 if axis == 0 and len(shape) == 3 else None


def _terms(slides: Sequence[Slide]) -> Iterator[tuple[Index, Index]]:
    """Where each addition goes in the padded image, and which offsets and positions it adds.

    There is one for each kernel offset, or for each position if those are far fewer. An output's
    offsets rise as its positions fall, so either way it gets its terms in the same order.
    """
    offsets, positions = prod(s.kernel for s in slides), prod(s.positions for s in slides)

    def spaced(start: int, count: int, step: int) -> slice:
        return slice(start, start + (count - 1) * step + 1, step)

    if type(positions) is int and positions * _POSITION_COST < offsets:  # A symbol must stay one.
        for at in product(*[range(s.positions)[::-1] for s in slides]):
            pairs = zip(at, slides, strict=True)
            yield tuple([spaced(n * s.stride, s.kernel, s.dilation) for n, s in pairs]), (..., *at)
    else:
        for at in product(*[range(s.kernel) for s in slides]):
            pairs = zip(at, slides, strict=True)
            yield tuple([spaced(n * s.dilation, s.positions, s.stride) for n, s in pairs]), at


def _gather(src: View, dst: View, slides: list[Slide], groups: tuple[_Phases, ...]) -> Move:
    """The move for one group of phases. Its last operands are the patch's coordinates."""
    rank = len(slides)
    still = (0,) * rank
    loops = [Loop(dst.shape[at], (dst.strides[at], src.strides[at], *still)) for at in (0, 1)]
    reduce_loops, dst_origin, src_origin = [], dst.origin, src.origin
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
        reduce_loops.append(Loop(group.terms, next_term))
    size = dst.dtype.itemsize
    if any(group.terms == 0 for group in groups):
        zeros = tuple(Loop(extent, (strides[0], 0)) for extent, strides in loops)
        return Move(zeros, (dst_origin, 0), size, Constant(bytes(size)))
    return Move(
        tuple(loops),
        (dst_origin, src_origin, *(group.position for group in groups)),
        size,
        conversion=Conversion(src.dtype, dst.dtype, (Arithmetic("sum", dst.dtype),)),
        read=Bounded(tuple(slide.positions for slide in slides)),
        reduce_loops=tuple(reduce_loops),
    )
