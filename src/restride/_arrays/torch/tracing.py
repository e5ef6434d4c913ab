"""A call that PyTorch follows: in a trace, under a transform, or on an unknown device."""

from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from restride._arrays.library import as_items, check_shapes
from restride._ops.namespace import DeclinedError
from restride._ops.operation import Arguments
from restride._support.arguments import as_dtype
from restride._support.errors import ValidationError, mismatch

from .casts import MOVED_DTYPES
from .operators import opaque_call
from .state import has_tangent, require_strided
from .traced_namespace import CompiledNamespace, TracedNamespace

TRACED, _COMPILED = TracedNamespace(), CompiledNamespace()
WILL_BE_FUSED = ContextVar("will_be_fused", default=False)  # The trace is torch.compile's.


def follow(given: Arguments) -> Any:
    """PyTorch's own operations where they give the same bits, and otherwise `restride::call`."""
    kind, arguments, x, out, dtype, parameters = given
    op, inputs = kind(*arguments).bind(parameters), as_items(x)
    xp = _COMPILED if WILL_BE_FUSED.get() else TRACED
    if out is not None:
        raise mismatch("out", "given in a trace or a transform", "none, as it cannot be followed")
    for item in inputs:
        if not isinstance(item, Tensor):
            raise mismatch("an input", f"of type {type(item).__name__}", "tensors only in a trace")
        require_strided(item, kind.input_name)
    for name, value in op.parameters().items():
        if isinstance(value, Tensor) and _needs_gradient(value):
            raise ValidationError(f"{name} needs a gradient, expected a tensor that does not")
    dtype = None if dtype is None else xp.dtype(dtype)
    try:
        if inputs[0].dtype not in MOVED_DTYPES:
            raise DeclinedError
        with torch._C._DisableAutocast():
            return op.eager(xp, x, dtype, None)
    except Exception as error:
        shape, result = check_shapes(op, x, None if dtype is None else as_dtype(dtype))
        with suppress(DeclinedError):  # `restride::call` checks the values when the graph runs.
            op.check_values(result.type.__name__, xp.readable)
        if not isinstance(error, (DeclinedError, NotImplementedError)):
            raise
    if any(map(_needs_gradient, inputs)):
        op.check_gradient()
    if (
        kind.gives_list
        or torch._C._are_functorch_transforms_active()
        or any(map(has_tangent, inputs))
    ):
        expected = "one that PyTorch's own operations do exactly, as a transform follows it"
        raise mismatch("the call", f"from {inputs[0].dtype} to {result}", expected)
    return opaque_call(kind, arguments, x, parameters, xp.dtype(result), shape)


def _needs_gradient(tensor: Tensor) -> bool:
    return (tensor.requires_grad and torch.is_grad_enabled()) or has_tangent(tensor)
