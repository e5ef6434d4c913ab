"""einops' `rearrange` and `repeat`, with restride making the copies.

einops solves the pattern, so both accept the same ones. Its steps are to split axes, permute them,
add repeated ones and merge. Only the last can need a copy, and that is a `Reshape` of a view.
Whatever cannot be served here goes to einops, which then also raises the errors.
"""

from functools import lru_cache
from itertools import accumulate
from math import prod
from operator import index, mul
from sys import modules
from typing import Any, NamedTuple

import einops
from einops import einops as solver
from numpy import ndarray

from restride._arrays.libraries import library_of, tracing_compiler
from restride._arrays.library import Library
from restride._arrays.numpy.library import NUMPY
from restride._dispatch.call import call
from restride._dispatch.mode import get_jit
from restride._ir.move import Loop
from restride._ir.simplify import fuse
from restride._ir.view import Shape
from restride._ops.rearrange import Rearrange
from restride._ops.reshape import Reshape
from restride._ops.stack import Stack
from restride._support.errors import OWN_ERRORS

# The library's own reshape has copied fewer elements than this before a call could be dispatched.
_MIN_DISPATCHED_ELEMENTS = 4096


class _Steps(NamedTuple):
    """A step that would change nothing is None."""

    split: Shape | None
    axes: Shape | None
    single: Shape | None  # With a unit axis for each repeated one,
    repeated: Shape | None  # and with those at their extents.
    merged: Shape | None
    size: int


def rearrange(tensor: Any, pattern: str, **axes_lengths: Any) -> Any:
    """`einops.rearrange`. The result is a view exactly where that function's is.

    >>> rearrange(np.arange(6).reshape(2, 3), "h w -> (w h)")
    array([0, 3, 1, 4, 2, 5])
    """
    result = _served(tensor, pattern, "rearrange", axes_lengths)
    return einops.rearrange(tensor, pattern, **axes_lengths) if result is None else result


def repeat(tensor: Any, pattern: str, **axes_lengths: Any) -> Any:
    """`einops.repeat`. The result is a view exactly where that function's is.

    >>> repeat(np.arange(3), "w -> (w 2)")
    array([0, 0, 1, 1, 2, 2])
    """
    result = _served(tensor, pattern, "repeat", axes_lengths)
    return einops.repeat(tensor, pattern, **axes_lengths) if result is None else result


def _served(x: Any, pattern: str, operation: str, sizes: dict[str, Any]) -> Any:
    """The result, or None if einops must make it."""
    if "torch._dynamo" in modules and tracing_compiler():
        return None
    if type(x) is list:
        return _served_list(x, pattern, operation, sizes)
    library: Library = NUMPY
    if type(x) is not ndarray and not (library := library_of(x)).shows_strides(x):
        return None
    xp: Any = library.namespace
    try:
        split, axes, single, repeated, merged, size = _solved(
            pattern, operation, x.shape, *sizes.items()
        )
        if split is not None:
            x = x.reshape(split)
        if axes is not None:
            x = xp.permute(x, axes)
        if repeated is not None:
            x = xp.broadcast(x.reshape(single), repeated)
    except Exception:
        return None
    # einops repeats a NumPy array by tiling it, so that result is never a view.
    if repeated is None or library is not NUMPY:
        if merged is None:
            return x
        if size < _MIN_DISPATCHED_ELEMENTS and get_jit() != "always":
            return x.reshape(merged)
        shape, strides = x.shape, x.strides if library is NUMPY else x.stride()
        if _merges_in_place(shape, strides, merged):
            return x.reshape(merged)
    try:
        return call(Reshape, (repeated if merged is None else merged,), x, None, None, ())
    except OWN_ERRORS:
        return None


def _served_list(arrays: list[Any], pattern: str, operation: str, sizes: dict[str, Any]) -> Any:
    if len(set(map(type, arrays))) != 1:
        return None
    if type(first := arrays[0]) is not ndarray and not library_of(first).shows_strides(first):
        return None
    if type(first) is ndarray and (first.dtype.names or not first.dtype.isnative):
        return None  # NumPy would change such a dtype as it stacks.
    try:
        steps = _solved(pattern, operation, (len(arrays), *first.shape), *sizes.items())
    except Exception:
        return None
    try:
        is_small = steps.size < _MIN_DISPATCHED_ELEMENTS and get_jit() != "always"
        if operation == "rearrange" and steps.axes and steps.merged and not is_small:
            return call(Rearrange, (pattern, None, sizes), arrays, None, None, ())
        return _served(call(Stack, (0,), arrays, None, None, ()), pattern, operation, sizes)
    except OWN_ERRORS:
        return None


@lru_cache(maxsize=1024)
def _solved(pattern: str, operation: str, shape: Shape, *sizes: tuple[str, Any]) -> _Steps:
    names = tuple([name for name, _ in sizes])
    recipe = solver._prepare_transformation_recipe(pattern, operation, names, len(shape))
    split, axes, _, added, merged, _ = solver._reconstruct_from_shape_uncached(
        recipe, list(shape), list(sizes)
    )
    extents = shape if split is None else split
    single = [extents[axis] for axis in axes or range(len(extents))]
    repeated = single[:]
    for at in sorted(added):
        single.insert(at, 1)
        repeated.insert(at, added[at])
    if min(repeated, default=1) < 1:  # What the libraries do with these differs.
        raise ValueError("an axis is empty")
    steps = split, axes, single if added else None, repeated if added else None, merged
    as_tuples = [None if step is None else tuple(map(index, step)) for step in steps]
    return _Steps._make([*as_tuples, prod(repeated)])


@lru_cache(maxsize=1024)
def _merges_in_place(shape: Shape, strides: Shape, merged: Shape) -> bool:
    """Whether every axis of `merged` lies within axes that continue each other."""
    runs = fuse(Loop(n, (stride,)) for n, stride in zip(shape, strides, strict=True) if n != 1)
    return set(accumulate([run.extent for run in runs], mul)) <= set(accumulate(merged, mul))
