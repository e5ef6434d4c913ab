"""The arrays of a product: float32 on the CPU, or packed."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Self

import numpy as np

from restride._arrays.describe import describe, opened
from restride._dispatch.out import describe_out, meets
from restride._dispatch.plan import require_fit
from restride._dispatch.run import run_now
from restride._ir.operands import Arrays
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
    into = None if out is None else describe_out(out, "cpu")
    if into is not None:
        require_fit(into.views[0], shape, FLOAT32, "out")
        into.library.written(into.items[0])
    first = inputs[0]
    if into is None or any(meets(given, into) for given in inputs):
        result = first.library.allocate(View.dense(shape, FLOAT32), first)
    else:
        result = into
    if 0 not in shape:
        compute(result)
    if into is None:
        return first.library.deliver(result, first)
    if result is not into:
        run_now(Copy(), result.items[0], out)
    return out
