"""Gives every operation a gradient, from its own `adjoint`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from restride._arrays.library import adjoints
from restride._ops.operation import Call, Operation

from .traced_namespace import TracedNamespace

_NAMESPACE = TracedNamespace()


class Adjoint:
    """Maps the gradient of a call's result to those of its inputs. It holds none of the inputs."""

    def __init__(self, op: Operation, inputs: Sequence[Tensor], is_list: bool, call: Call) -> None:
        if op.parameters():  # The caller may change them before the backward pass.
            op = op.with_parameters([_snapshot(value) for value in op.parameters().values()])
        self._op, self._is_list, self._call = op, is_list, call
        self._shapes = [tuple(item.shape) for item in inputs]
        self._dtypes = [item.dtype for item in inputs]

    def __call__(self, gradient: Any) -> list[Tensor | None]:
        parts = adjoints(self._op, _NAMESPACE, self._call, gradient, self._shapes, self._is_list)
        return list(map(_as_gradient_for, parts, self._dtypes))


def _snapshot(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    return value.copy() if hasattr(value, "copy") else value


def _as_gradient_for(gradient: Tensor, dtype: torch.dtype) -> Tensor | None:
    if gradient.dtype is dtype:
        return gradient
    if not (dtype.is_floating_point or dtype.is_complex):
        return None
    return (gradient.real if gradient.is_complex() and not dtype.is_complex else gradient).to(dtype)


class Recorded(torch.autograd.Function):
    """A call that `run` makes by address, out of autograd's sight."""

    @staticmethod
    def forward(ctx: Any, run: Callable[[], Any], adjoint: Adjoint, *inputs: Tensor) -> Any:
        ctx.adjoint = adjoint
        result = run()
        ctx.gives_list = type(result) is tuple
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.adjoint(gradients if ctx.gives_list else gradients[0])
