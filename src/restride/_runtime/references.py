"""Arrays whose elements point to something: objects and variable-width strings.

Their bytes must never be copied. The operation moves their positions, and NumPy the elements.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from restride._arrays.describe import describe, join
from restride._core.operands import Arrays
from restride._core.view import View
from restride._ops.operation import Operation


def move_references(
    op: Operation,
    inputs: Arrays,
    dst: View,
    target: Arrays | None,
    call: Callable[[Operation, Arrays], Any],
) -> Any:
    # Position 0 is what zero bytes of padding stand for.
    elements = np.zeros(1 + sum(item.size for item in inputs.items), dst.dtype)
    numbered, start = [], 1
    for item in inputs.items:
        elements[start : start + item.size] = item.reshape(-1)
        numbered.append(describe(np.arange(start, start + item.size).reshape(item.shape), "x"))
        start += item.size
    positions = call(
        op.for_itemsize(dst.dtype.itemsize), join(numbered, "x") if inputs.is_list else numbered[0]
    )
    result = elements[positions.reshape(-1)].reshape(dst.shape)
    if target is not None:
        target.items[0][...] = result
        return target.items[0]
    return result if result.strides == dst.strides else result.copy(order="F")
