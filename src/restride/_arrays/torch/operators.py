"""The operator `restride::call`, which stands for a call that PyTorch's would not do exactly.

Saved graphs hold an operation's class name and arguments, so those must keep their meaning.
"""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from restride._arrays.library import as_items
from restride._ops.operation import KINDS, Call, Operation
from restride._support.lazy_import import lazy_import

GRADIENTS = f"{__package__}.gradients"
_TENSOR = "tensor"  # Marks a parameter that is among the operator's tensors.


def register(call: Call) -> Any:
    """Defines the operator, which lasts as long as the object that this gives."""
    operators: Any = torch.library.Library("restride", "FRAGMENT")  # type: ignore[no-untyped-call]
    try:
        _register_call(operators, call)
    except BaseException:  # After a Ctrl-C, the next call must be able to define it.
        operators._destroy()
        raise
    return operators


def opaque_call(
    kind: type[Operation],
    arguments: tuple[Any, ...],
    x: Any,
    parameters: Sequence[Any],
    dtype: torch.dtype,
    shape: Sequence[int],
) -> Any:
    """Puts `restride::call` in the graph. `dtype` and `shape` are the result's."""
    is_list = type(x) in (list, tuple)
    inputs = list(x) if is_list else [x]
    extents: list[Any] = [0]  # `jit.trace` cannot record an empty list.

    def as_json(value: Any) -> Any:
        if isinstance(value, torch.SymInt):
            extents.append(value)
            return {"extent": len(extents) - 1}
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, torch.SymFloat):
            return float(value)
        return value.tolist() if hasattr(value, "tolist") else list(value)

    constants = [_TENSOR if isinstance(value, Tensor) else value for value in parameters]
    text = json.dumps([kind.__name__, arguments, constants, is_list, len(inputs)], default=as_json)
    tensors = inputs + [value for value in parameters if isinstance(value, Tensor)]
    if torch._C._is_tracing():  # It shows extents as tensors, and never asks for this shape.
        shape = [0]
    return torch.ops.restride.call(tensors, text, extents, dtype, shape)


def _decoded(tensors: list[Tensor], text: str, extents: list[int]) -> tuple[Any, ...]:
    """The operation's class, its arguments, its input and its parameters."""

    def from_json(fields: dict[str, Any]) -> Any:
        if fields.keys() == {"extent"}:
            return extents[fields["extent"]]
        return complex(*fields["complex"]) if fields.keys() == {"complex"} else fields

    name, arguments, constants, is_list, count = json.loads(text, object_hook=from_json)
    rest = iter(tensors[count:])
    parameters = tuple(next(rest) if value == _TENSOR else value for value in constants)
    return KINDS[name], tuple(arguments), tensors[:count] if is_list else tensors[0], parameters


def _register_call(operators: Any, call: Call) -> None:
    def run(tensors: list[Tensor], text: str, extents: list[int], dtype: Any, _: Any) -> Any:
        kind, arguments, x, parameters = _decoded([t.detach() for t in tensors], text, extents)
        converts = kind.default_dtype or any(tensor.dtype != dtype for tensor in as_items(x))
        return call(kind, arguments, x, None, dtype if converts else None, parameters)

    def outline(tensors: list[Tensor], text: str, extents: Any, dtype: Any, shape: Any) -> Tensor:
        kind, arguments, _, _ = _decoded(tensors, text, extents)
        if kind(*arguments).in_fortran_order:
            axes = list(reversed(range(len(shape))))
            return tensors[0].new_empty(shape[::-1], dtype=dtype).permute(axes)
        return tensors[0].new_empty(shape, dtype=dtype)

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        kind, arguments, x, parameters = _decoded(*inputs[:3])
        op, is_list = kind(*arguments).bind(parameters), type(x) is list
        ctx.adjoint = lazy_import(GRADIENTS).Adjoint(op, x if is_list else [x], is_list, call)
        ctx.tensor_count = len(inputs[0])
        ctx.no_gradients = [[] if value == [] else None for value in inputs[1:]]

    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        gradients = ctx.adjoint(gradient)
        return gradients + [None] * (ctx.tensor_count - len(gradients)), *ctx.no_gradients

    schema = "call(Tensor[] tensors, str call, SymInt[] extents, ScalarType dtype, SymInt[] shape)"
    operators.define(schema + " -> Tensor")
    operators.impl("call", run, "CompositeExplicitAutograd")
    operators.impl("call", outline, "Meta")
    torch.library.register_autograd(
        "restride::call", backward, setup_context=remember, lib=operators
    )
