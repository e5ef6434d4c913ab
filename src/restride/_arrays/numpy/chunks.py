"""Cuts work that needs temporaries into parts, so that those stay in the cache."""

from collections.abc import Iterator
from itertools import product
from math import prod

from restride._ir.view import Shape
from restride._ops.namespace import Index


def chunks(shape: Shape, limit: int) -> Iterator[Index]:
    """Covers a non-empty array in C order, with dense parts that keep its rank."""
    axis = next(at for at in range(len(shape)) if prod(shape[at + 1 :]) <= limit)
    step = limit // prod(shape[axis + 1 :])
    for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        yield (*[slice(at, at + 1) for at in outer], slice(start, start + step))
