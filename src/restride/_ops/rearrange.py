"""An einops pattern: split axes, permute them, and merge them, in one move."""

from collections.abc import Mapping
from typing import Any

from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.arguments import as_integer, shown
from restride._support.errors import mismatch

from .namespace import Namespace
from .operation import Call, Takes, UnaryOperation
from .pattern import factoring
from .reshape import kept_axis
from .transpose import Transpose, inverse


class Rearrange(UnaryOperation):
    name = "rearrange"
    takes = Takes.EITHER

    def __init__(
        self, pattern: str, sizes: Mapping[str, Any] | None, axis_sizes: Mapping[str, Any]
    ) -> None:
        if not isinstance(pattern, str):
            raise mismatch("pattern", shown(pattern), "text such as 'b h w c -> b c h w'")
        if sizes is not None:
            if not isinstance(sizes, Mapping) or not all(isinstance(name, str) for name in sizes):
                raise mismatch("sizes", shown(sizes), "a mapping from axis names to sizes")
            if twice := sizes.keys() & axis_sizes.keys():
                raise mismatch(f"the size of {min(twice)!r}", "given twice", "it once")
            axis_sizes = {**sizes, **axis_sizes}
        self.pattern = pattern
        self.sizes = tuple([(name, as_integer(n, name, 0)) for name, n in axis_sizes.items()])

    def infer(self, shape: Shape) -> Shape:
        return factoring(self.pattern, self.sizes, shape).merged

    def lower(self, src: View, dst: View) -> list[Move]:
        split, axes, _ = factoring(self.pattern, self.sizes, src.shape)
        src = src.refine(split).permute(axes)
        return [Move.between(dst.refine(src.shape), src)]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if isinstance(x, (list, tuple)):
            x = xp.stack(x, 0, dtype, None)
        shape = x.shape
        split, axes, merged = factoring(self.pattern, self.sizes, shape)
        if len(split) == len(shape) == len(merged) and split == shape:
            permuted = tuple([shape[axis] for axis in axes])
            if permuted == merged:
                return xp.transposed(x, axes, dtype, out)
        return xp.dense(xp.permute(x.reshape(split), axes), dtype, out, merged)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        split, axes, _ = factoring(self.pattern, self.sizes, shape)
        if list(axes) != sorted(axes):
            permuted = gradient.reshape(tuple([split[axis] for axis in axes]))
            gradient = call(Transpose, (inverse(axes),), permuted)
        return gradient.reshape(shape)

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        split, axes, merged = factoring(self.pattern, self.sizes, shape)
        place = kept_axis(axis, shape, split)
        if place is None:
            return None
        return kept_axis(axes.index(place), tuple(split[at] for at in axes), merged)
