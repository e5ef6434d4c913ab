"""Arrays whose elements point to something: objects and variable-width strings.

Their bytes must never be copied. The operation moves their positions, and NumPy the elements.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from restride._arrays.describe import describe, join
from restride._arrays.library import as_items
from restride._ir.operands import Arrays
from restride._ir.view import View
from restride._ops.operation import Operation

from .check import Operands
from .plan import infer
from .run import plan_for, run


def move_references(operands: Operands, out: Any) -> Any:
    result = _moved(operands.op, operands.inputs, operands.dst, operands.parameters)
    if operands.out is None:
        return result.copy("F") if operands.op.in_fortran_order else result
    for into, values in zip(operands.out.items, as_items(result), strict=True):
        into[...] = values
    return out


def _moved(op: Operation, inputs: Arrays, dst: View, parameters: Sequence[Arrays]) -> Any:
    """A new array with the shape of `dst`, or a tuple of them if the operation gives a list."""
    # Position 0 is what zero bytes of padding stand for.
    parts, numbered, count = [np.zeros(1, dst.dtype)], [], 1
    for item in inputs.items:
        parts.append(item.reshape(-1))
        numbered.append(describe(np.arange(count, count + item.size).reshape(item.shape), "x"))
        count += item.size

    def position_of(constant: Any) -> int:
        parts.append(np.zeros(1, dst.dtype))
        parts[-1][0] = constant
        return sum(map(len, parts)) - 1

    twin = op.on_positions(dst.dtype.itemsize, position_of)
    numbers = join(numbered, "x") if inputs.views[0].is_list else numbered[0]
    places = infer(twin, numbers.views, None, "out")
    plan = plan_for(twin, numbers.views, places, "cpu", generate=False)
    positions = run(plan, numbers, None, parameters)
    elements = np.concatenate(parts)
    if op.gives_list:
        return tuple(elements[part.reshape(-1)].reshape(part.shape) for part in positions)
    return elements[positions.reshape(-1)].reshape(dst.shape)
