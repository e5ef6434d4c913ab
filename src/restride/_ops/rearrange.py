"""An einops pattern: split axes, permute them, and merge them, in one move."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from restride._ir.arguments import as_integer, shown
from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.errors import ValidationError, mismatch
from restride._support.lock import BUILD_LOCK

from .operation import UnaryOperation
from .reshape import kept_axis

_RESERVED = re.compile(r"\b((?:tensor|pattern|reduction)\w*)")


def renamed(text: str) -> str:
    """einops' own parameters would clash with axes of the same names."""
    return _RESERVED.sub(r"\1_axis", text)


class Steps(NamedTuple):
    """`x.reshape(split).transpose(axes).reshape(merged)`."""

    split: Shape
    axes: Shape
    merged: Shape


class _Recorder:
    """Stands in for an array and for its namespace, and notes what einops does to it."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.ndim = shape, len(shape)
        self.split, self.axes = shape, tuple(range(len(shape)))
        self._started = False

    def __array_namespace__(self) -> "_Recorder":
        return self

    def reshape(self, _: object, shape: Shape) -> "_Recorder":
        if not self._started:
            self.split, self.axes = tuple(shape), tuple(range(len(shape)))
        self.shape, self._started = tuple(shape), True
        return self

    def permute_dims(self, _: object, axes: Shape) -> "_Recorder":
        self.shape, self.axes = tuple(self.shape[axis] for axis in axes), tuple(axes)
        self._started = True
        return self


@lru_cache(maxsize=1024)
def steps_for(pattern: str, sizes: tuple[tuple[str, int], ...], shape: Shape) -> Steps:
    with BUILD_LOCK:
        from einops import EinopsError
        from einops.array_api import rearrange

    recorder = _Recorder(shape)
    try:
        safe = [renamed(text) for text in (pattern, *dict(sizes))]
        rearrange(recorder, safe[0], **dict(zip(safe[1:], dict(sizes).values(), strict=True)))
    except (EinopsError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        cause = str(error).rpartition("\n")[2].strip()
        expected = f"one that fits shape {shape} and sizes {dict(sizes)}: {cause}"
        raise ValidationError(f"pattern is {pattern!r}, expected {expected}") from None
    if recorder.axes == tuple(range(len(recorder.axes))):
        # With nothing permuted, a lone reshape may have been the merge and not the split.
        split = _common_factors(shape, recorder.shape)
        return Steps(split, tuple(range(len(split))), recorder.shape)
    return Steps(recorder.split, recorder.axes, recorder.shape)


def _common_factors(first: Shape, second: Shape) -> Shape:
    cuts = sorted({prod(shape[:at]) for shape in (first, second) for at in range(len(shape) + 1)})
    return tuple(high // low for low, high in pairwise(cuts)) if cuts[0] else (0,)


class Rearrange(UnaryOperation):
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
        return steps_for(self.pattern, self.sizes, shape).merged

    def lower(self, src: View, dst: View) -> list[Move]:
        split, axes, _ = steps_for(self.pattern, self.sizes, src.shape)
        src = src.refine(split).permute(axes)
        return [Move.between(dst.refine(src.shape), src)]

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        split, axes, merged = steps_for(self.pattern, self.sizes, shape)
        place = kept_axis(axis, shape, split)
        if place is None:
            return None
        return kept_axis(axes.index(place), tuple(split[at] for at in axes), merged)
