"""Lets NumPy work out a view of an array that does not exist, and turns that view into steps.

A *phantom* is a NumPy array of elements with no bytes, whose strides count elements. NumPy's own
functions check their arguments on it and give a view, whose strides and offset say what they did.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from restride._arrays.numpy.memory import address_of
from restride._ir.view import NDArray, Shape, dense_strides
from restride._ops.crop import Crop
from restride._ops.flip import Flip
from restride._ops.operation import Operation
from restride._ops.reshape import Reshape
from restride._ops.tile import Tile
from restride._ops.transpose import Transpose

Step = tuple[type[Operation], tuple[Any, ...]]

_NOTHING = np.empty(1, "V0")


@lru_cache(maxsize=1024)
def phantom(shape: Shape) -> NDArray:
    view: NDArray = np.lib.stride_tricks.as_strided(_NOTHING, shape, dense_strides(shape, 1))
    return view


def named_steps(shape: Shape, function: Callable[..., NDArray], *arguments: Any) -> Any:
    """The steps that do to an array of this shape what a function that gives a view does.

    Each has its class's name, since torch.compile can hold only plain constants.
    """
    steps = steps_between(whole := phantom(shape), function(whole, *arguments))
    return tuple([(kind.__name__, own) for kind, own in steps])


def steps_between(whole: NDArray, view: NDArray) -> tuple[Step, ...]:
    if not view.size:
        return (Tile, ((0,),)), (Reshape, (view.shape,))
    rank, weights = whole.ndim, dense_strides(whole.shape, 1)
    offset = address_of(view) - address_of(whole)
    starts = [offset // weight % n for weight, n in zip(weights, whole.shape, strict=True)]
    counts, steps, flipped = [1] * rank, [1] * rank, []
    sources: list[int | None] = []  # The axis that each of the view's comes from, if it moves.
    for extent, stride in zip(view.shape, view.strides, strict=True):
        if extent == 1 or not stride:
            sources.append(None)
            continue
        axis = next(at for at in range(rank) if weights[at] <= abs(stride) and whole.shape[at] > 1)
        counts[axis], steps[axis] = extent, abs(stride) // weights[axis]
        if stride < 0:
            starts[axis] -= (extent - 1) * steps[axis]
            flipped.append(axis)
        sources.append(axis)
    units = [axis for axis in range(rank) if axis not in sources]
    axes = [units.pop(0) if at is None and units else at for at in sources] + units
    order = tuple([axis for axis in axes if axis is not None])
    single = tuple([1 if axis is None else counts[axis] for axis in sources])
    repeats = tuple([n // own for n, own in zip(view.shape, single, strict=True)])
    needed: list[tuple[bool, type[Operation], tuple[Any, ...]]] = [
        (tuple(counts) != whole.shape, Crop, (tuple(starts), tuple(counts), tuple(steps))),
        (bool(flipped), Flip, (tuple(flipped),)),
        (order != tuple(range(rank)), Transpose, (order,)),
        (view.ndim != rank, Reshape, (single,)),
        (single != view.shape, Tile, (repeats,)),
    ]
    return tuple([(kind, arguments) for is_needed, kind, arguments in needed if is_needed])
