"""The arrays of a product: float32 on the CPU, or packed."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Self

import numpy as np

from restride._arrays.describe import describe
from restride._dispatch.call import call
from restride._dispatch.recipe import require_fit
from restride._dispatch.target import describe_target, meets
from restride._ir.operands import Arrays
from restride._ir.overlap import as_numpy
from restride._ir.view import NDArray, Shape, View
from restride._ops.transpose import Copy
from restride._support.errors import mismatch

FLOAT32 = np.dtype(np.float32)


class _Packed:
    """Panels for this process's instruction set. They are not a storage format."""

    def __init__(self, shape: Shape, panels: NDArray, groups: int = 1) -> None:
        self.shape, self._panels, self._groups = shape, panels, groups

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.shape}>"

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("packed weights suit one processor and cannot be stored; pack them again")


class PackedMatrix(_Packed):
    """What `pack` gives."""


class PackedFilters(_Packed):
    """What `pack_filters` gives."""


def operand(value: Any, name: str) -> Arrays:
    given = describe(value, name)
    if given.device != "cpu":
        expected = "cpu; on a GPU, use im2col, your library's matmul and col2im"
        raise mismatch(f"the device of {name}", given.device, expected)
    if given.views[0].dtype != FLOAT32:
        raise mismatch(f"the dtype of {name}", given.views[0].dtype, "float32")
    return given


def opened(given: Arrays) -> NDArray:
    """A NumPy view, valid while the caller holds the array."""
    array = given.items[0]
    if type(array) is np.ndarray:
        return array
    return as_numpy(given.views[0], given.addresses[0], owner=array).view(FLOAT32)


def broadcast(array: NDArray, shape: Shape) -> NDArray:
    if array.size == prod(shape) and shape[len(shape) - array.ndim :] == array.shape:
        return array.reshape(shape)  # The same view, ten times sooner.
    return np.broadcast_to(array, shape)


def bias_for(bias: Any, shape: Shape, inputs: list[Arrays]) -> NDArray:
    """The bias with the given shape. It joins the inputs, which `out` must not overlap."""
    if bias is None:  # A real row of zeros lets the microkernel load whole vectors.
        return broadcast(np.zeros(shape[-1:], FLOAT32), shape)
    inputs.append(operand(bias, "bias"))
    try:
        return broadcast(opened(inputs[-1]), shape)
    except ValueError:
        given = inputs[-1].views[0].shape
        raise mismatch("the shape of bias", given, f"one that broadcasts to {shape}") from None


def write(
    compute: Callable[[Arrays], None], shape: Shape, inputs: Sequence[Arrays], out: Any
) -> Any:
    """Has `compute` fill `out`, or a new array, which stands in for an `out` that overlaps."""
    target = None if out is None else describe_target(out, "cpu")
    if target is not None:
        require_fit(target.views[0], shape, FLOAT32, "out")
        target.library.written(target.items[0])
    first = inputs[0]
    if target is None or any(meets(given, target) for given in inputs):
        result = first.library.allocate(View.dense(shape, FLOAT32), first)
    else:
        result = target
    if 0 not in shape:
        compute(result)
    if target is None:
        return first.library.deliver(result, first)
    return out if result is target else call(Copy(), result, out)
