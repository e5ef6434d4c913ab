"""The levels of a pyramid: their shapes, and the writing of each from the level before it."""

from collections.abc import Container
from dataclasses import replace

from restride._ir.filters import NEAREST
from restride._ir.view import DType, Shape
from restride._ops.resize import Resize, as_filter
from restride._support.errors import mismatch

from . import tuning
from .budget import divide_for_level
from .factors import whole_axes
from .passes import transfer
from .progress import Tally
from .stores.coarser import Coarser
from .stores.sliced import SlicedArray


def shapes_of_levels(shape: Shape, halved: Container[int], count: int) -> list[Shape]:
    """An odd extent is rounded down, and an extent of 1 stays."""
    shapes = [shape]
    while len(shapes) < count:
        sides = enumerate(shapes[-1])
        shapes.append(tuple(n // 2 if at in halved and n > 1 else n for at, n in sides))
        if shapes[-1] == shapes[-2]:
            expected = f"at most {len(shapes) - 1}, which halve {shape} down to {shapes[-1]}"
            raise mismatch("levels", count, expected)
    return shapes


def method_for(given: str | None, dtype: DType, holds_labels: bool) -> str:
    """A mean of two labels would be the label of something else."""
    if not (holds_labels or dtype.kind == "b" or "enum" in (dtype.metadata or {})):
        return as_filter(given or "box", True).name
    if given not in (None, NEAREST.name):
        raise mismatch("level_method", repr(given), "'nearest', as src holds labels or booleans")
    return NEAREST.name


class Level:
    """A level that is yet to be written. Making it checks the budget."""

    def __init__(self, finer: SlicedArray, chunks: Shape, array: SlicedArray, memory: int) -> None:
        """`chunks` are those of `finer`. They can be read one by one, also from shards."""
        self._finer, self._array = replace(finer, chunks=chunks), array
        self._budget = divide_for_level(memory, self._finer, array)
        self._part_bytes = min(int(memory * tuning.FINER_LEVEL_SHARE), tuning.MAX_BLOCK_BYTES)

    def write(self, method: str, folder: str, tally: Tally) -> None:
        shape, budget = self._array.shape, self._budget
        op = Resize(shape, method)
        source = Coarser(self._finer, op, budget.source.allowance, self._part_bytes)
        result = self._array.by_factors(whole_axes(shape), budget.result.allowance)
        transfer(source, result, budget, folder, tally)
