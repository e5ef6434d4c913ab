"""Cuts an array into parts along an axis."""

from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any, SupportsIndex

from restride._ir.move import Move
from restride._ir.view import Shape, View, split_address
from restride._support.arguments import Integers, as_integer, as_integers, resolve_axis, shown
from restride._support.errors import mismatch
from restride._support.integers import ceil_div

from .concat import Concat
from .namespace import DeclinedError, Namespace
from .operation import Call
from .parts import MAX_PARTS, PartsOperation


class Split(PartsOperation):
    name = "split"

    def __init__(
        self, indices_or_sections: Integers | None, axis: SupportsIndex, sizes: Integers | None
    ) -> None:
        if (indices_or_sections is None) == (sizes is None):
            given = "None" if sizes is None else "given beside sizes"
            raise mismatch("indices_or_sections", given, "either it or sizes")
        self.axis = as_integer(axis, "axis")
        cuts, name = (
            (indices_or_sections, "indices_or_sections") if sizes is None else (sizes, "sizes")
        )
        self.is_number = not (isinstance(cuts, Sequence) or getattr(cuts, "ndim", False))
        least = 1 if self.is_number else None if sizes is None else 0
        self.cuts = (
            (as_integer(cuts, name, least),) if self.is_number else as_integers(cuts, name, least)
        )
        self.are_sizes = sizes is not None
        if self.are_sizes and not self.cuts:
            raise mismatch("sizes", "empty", "at least one extent")

    def _bounds(self, shape: Shape) -> tuple[list[int], list[int]]:
        """The start and the extent of each part. As in NumPy, falling indices give overlaps."""
        extent, numbers = shape[resolve_axis(self.axis, len(shape))], self.cuts
        if self.is_number:
            count = max(ceil_div(extent, numbers[0]), 1) if self.are_sizes else numbers[0]
            if count > MAX_PARTS:
                raise mismatch("the number of results", count, f"at most {MAX_PARTS}")
            if self.are_sizes:
                sizes = [numbers[0]] * (count - 1) + [extent - numbers[0] * (count - 1)]
            else:
                size, longer = extent // count, int(extent % count)
                sizes = [size + 1] * longer + [size] * (count - longer)
        elif self.are_sizes:
            sizes = list(numbers)
            if sum(sizes) != extent:
                raise mismatch("sizes", shown(numbers), f"extents that add up to {extent}")
        else:
            cuts = [max(at + extent, 0) if at < 0 else min(at, extent) for at in numbers]
            return [0, *cuts], [max(b - a, 0) for a, b in pairwise([0, *cuts, extent])]
        return [0, *accumulate(sizes[:-1])], sizes

    def _with_extent(self, shape: Shape, extent: int) -> Shape:
        axis = self.axis % len(shape)
        return (*shape[:axis], extent, *shape[axis + 1 :])

    def infer(self, shape: Shape) -> Shape:
        _, sizes = self._bounds(shape)
        return (len(sizes), *self._with_extent(shape, ceil_div(sum(sizes), len(sizes))))

    def part_shapes(self, shape: Shape) -> list[tuple[int, Shape]]:
        runs = groupby(self._bounds(shape)[1])
        return [(len(list(run)), self._with_extent(shape, size)) for size, run in runs]

    def lower(self, src: View, dst: View) -> list[Move]:
        (starts, sizes), axis, moves = self._bounds(src.shape), self.axis % len(src.shape), []
        for run in self.parts(src.shape, dst.dtype):
            # Parts of one extent follow each other in the source, as only an empty part steps back.
            first, count = split_address(run.origin)[0], run.shape[0]
            whole = src.narrow(axis, starts[first], count * sizes[first])
            if run.nbytes:
                parts = whole.split(axis, (count, sizes[first])).move_axis(axis, 0)
                moves.append(Move.between(run, parts))
        return moves

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if out is not None:
            raise DeclinedError
        return xp.dense_parts(x, self.axis % x.ndim, *self._bounds(x.shape), dtype)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        (starts, sizes), axis = self._bounds(shape), self.axis % len(shape)
        if sum(sizes) == shape[axis]:
            return call(Concat, (axis,), gradient)
        total = xp.assign(xp.empty(gradient[0], shape, None), (...,), 0)
        for start, size, part in zip(starts, sizes, gradient, strict=True):
            total = xp.add(total, (*[slice(None)] * axis, slice(start, start + size)), part)
        return total

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return None if axis == self.axis % len(shape) else axis + 1
