"""Takes in the operands of a recorded step: the terms of arithmetic, and parameters."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from restride._arrays.describe import host_values, plain, plain_parameters
from restride._arrays.libraries import library_of
from restride._arrays.library import Library
from restride._arrays.numpy.library import NUMPY
from restride._dispatch.call import call
from restride._ir.indexed import require_in_range
from restride._ir.view import Shape
from restride._ops.indices import require_index_dtype
from restride._ops.operation import INDICES, Operation
from restride._ops.take import Take
from restride._ops.transpose import Copy
from restride._support.arguments import as_dtype

from .arithmetic import EXACT
from .array import Lazy
from .nodes import Node

_PLAIN_VALUES = {int, float, ndarray}


def is_followed(operands: Sequence[Any], library: Library) -> bool:
    """Whether a tracer or autograd must see what is done with one of a library's operands."""
    arrays = [operand for operand in operands if library_of(operand) is library]
    return any(library.is_followed((x,)) or library.needs_gradient((x,)) for x in arrays)


def admitted(operand: Any, node: Node, shape: Shape) -> tuple[Any, Any]:
    """An operand as a step takes it, and all of it that the step depends on, or else None."""
    kind, is_tensor = type(operand), not isinstance(node.dtype, np.dtype)
    if kind is int:  # Whether an integer dtype holds a number depends on its value.
        is_exact = -EXACT < operand < EXACT and node.link.dtype.kind not in "biu"
        return operand, int if is_exact else (int, operand)
    if kind is bool or kind is complex:
        return operand, kind
    if kind is not ndarray:
        if isinstance(operand, np.generic):
            return admitted(operand.item(), node, shape) if is_tensor else (operand, kind)
        if isinstance(operand, Lazy):
            operand = operand.compute()
        elif kind in (list, tuple) and not is_tensor:
            operand = np.asarray(operand)
    if type(operand) is float:
        return operand, float
    if type(operand) is ndarray:
        operand = operand.view()  # The caller may yet assign to its shape or its dtype.
        is_ordinary = not is_tensor or operand.dtype.kind in "biuf"
    else:
        library = library_of(operand)
        is_ordinary = (
            library is node.library is not NUMPY
            and not is_followed((operand,), library)
            and library.device_of(operand := library.detached(operand)) in ("cpu", node.device)
        )
    if not is_ordinary or not _broadcasts(operand.shape, shape):
        return operand, None
    return operand, (operand.dtype, operand.ndim > 0, is_tensor and prod(operand.shape) == 1)


def _broadcasts(own: Shape, shape: Shape) -> bool:
    last = shape[len(shape) - len(own) :]
    if own == last:
        return True
    return len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own, last, strict=True))


def with_plain_parameters(op: Operation, given: Any, node: Node, shape: Shape) -> Operation:
    """Indices are copied and checked now, so that computing has no need to check them."""
    if not _PLAIN_VALUES.issuperset(map(type, given)):
        node.library.connect(call)
        given = plain_parameters(type(op), given, node.library)
    op = op.bind(given)
    values = [
        value if type(value) in _PLAIN_VALUES else plain(value, name)
        for name, value in op.parameters().items()
    ]
    if not isinstance(op, Take):
        return op.with_parameters(values)
    if op.mode != "raise":
        require_index_dtype(as_dtype(values[0].dtype), given[0])
        return op.with_parameters([call(Copy, ("C",), values[0], None, None, ())])
    indices = host_values(values[0], INDICES)
    require_index_dtype(indices.dtype, given[0])
    op = op.with_parameters([indices := indices.copy()])
    require_in_range(indices, op.extent(shape))
    op.mode = "wrap"
    return op
