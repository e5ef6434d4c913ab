"""Six moves as PyTorch operators, with their shapes and gradients. The rest are views of them."""

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from restride._arrays.describe import describe, describe_list
from restride._dispatch.call import call
from restride._ops.concat import Concat
from restride._ops.flip import Flip
from restride._ops.fold import Fold
from restride._ops.geometry import Slide
from restride._ops.im2col import Im2Col
from restride._ops.transpose import Copy
from restride._ops.unfold import Unfold
from restride._ops.unstack import Unstack

# A window is one list: the kernel, the stride, the dilation, the padding before and the padding
# after, each with one entry for each spatial axis.
WINDOW_FIELDS = 5


def _fields(window: list[int]) -> list[list[int]]:
    rank = len(window) // WINDOW_FIELDS
    return [window[at * rank : (at + 1) * rank] for at in range(WINDOW_FIELDS)]


def _geometry(window: list[int]) -> tuple[Any, Any, Any, Any]:
    kernel, stride, dilation, before, after = _fields(window)
    return kernel, stride, list(zip(before, after, strict=True)), dilation


def _patches(spatial: Any, window: list[int]) -> tuple[int, int]:
    """The size of the kernel and the number of its positions."""
    slides = list(map(Slide, spatial, *_fields(window)))
    return prod(slide.kernel for slide in slides), prod(slide.positions for slide in slides)


def _as(gradient: Tensor, dtype: torch.dtype) -> Tensor:
    return (gradient.real if gradient.is_complex() and not dtype.is_complex else gradient).to(dtype)


def _define(operator: Any, shape: Any, backward: Any) -> None:
    """`backward` gets the gradient, then the arguments with each tensor as its shape and dtype."""

    def outline(value: Any) -> Any:
        if isinstance(value, list):
            return [outline(item) for item in value]
        return (value.shape, value.dtype) if isinstance(value, Tensor) else value

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.arguments = [outline(value) for value in inputs]

    def gradients(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        rest: list[Any] = [[] if value == [] else None for value in ctx.arguments[1:]]
        return backward(gradient, *ctx.arguments), *rest

    operator.register_fake(shape)
    operator.register_autograd(gradients, setup_context=remember)


@custom_op("restride::copy", mutates_args=())
def copy(x: Tensor, dtype: torch.dtype) -> Tensor:
    result: Tensor = call(Copy(), describe(x.detach(), "x"), None, dtype)
    return result


_define(copy, lambda x, dtype: x.new_empty(x.shape, dtype=dtype), lambda g, x, _: _as(g, x[1]))


@custom_op("restride::flip", mutates_args=())
def flip(x: Tensor, axes: list[int]) -> Tensor:
    result: Tensor = call(Flip(axes), describe(x.detach(), "x"))
    return result


_define(flip, lambda x, _: x.new_empty(x.shape), lambda g, _, axes: flip(g, axes))


@custom_op("restride::concat", mutates_args=())
def concat(arrays: list[Tensor], axis: int, dtype: torch.dtype | None) -> Tensor:
    inputs = describe_list(tuple(x.detach() for x in arrays), "arrays")
    result: Tensor = call(Concat(axis), inputs, None, dtype)
    return result


def _concat_shape(arrays: list[Tensor], axis: int, dtype: torch.dtype | None) -> Tensor:
    shape = list(arrays[0].shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    return arrays[0].new_empty(shape, dtype=dtype)


def _concat_gradient(gradient: Tensor, arrays: list[Any], axis: int, _: Any) -> list[Tensor]:
    parts = torch.split(gradient, [shape[axis] for shape, _ in arrays], axis)
    return [_as(part, dtype) for part, (_, dtype) in zip(parts, arrays, strict=True)]


_define(concat, _concat_shape, _concat_gradient)


@custom_op("restride::unstack", mutates_args=())
def unstack(x: Tensor, axis: int) -> list[Tensor]:
    return list(call(Unstack(axis), describe(x.detach(), "x")))


_define(
    unstack,
    lambda x, axis: [x.new_empty(layer.shape) for layer in x.unbind(axis)],
    lambda gradients, _, axis: concat([g.unsqueeze(axis) for g in gradients], axis, None),
)


@custom_op("restride::fold", mutates_args=())
def fold(x: Tensor, size: list[int], window: list[int]) -> Tensor:
    result: Tensor = call(Fold(size, *_geometry(window)), describe(x.detach(), "x"))
    return result


@custom_op("restride::patches", mutates_args=())
def patches(x: Tensor, window: list[int], layout: str, fill: int | float | bool) -> Tensor:
    """`unfold` if `layout` is "columns", and else `im2col`."""
    geometry = _geometry(window)
    op = Unfold(*geometry) if layout == "columns" else Im2Col(*geometry, layout, fill)
    result: Tensor = call(op, describe(x.detach(), "x"))
    return result


def _patches_shape(x: Tensor, window: list[int], layout: str, _: Any) -> Tensor:
    batch, channels, *spatial = (x.movedim(-1, 1) if layout == "NHWC" else x).shape
    kernel, positions = _patches(spatial, window)
    shape = (channels * kernel, positions)
    return x.new_empty(batch, *(shape if layout == "columns" else shape[::-1]))


def _patches_gradient(gradient: Tensor, x: Any, window: list[int], layout: str, _: Any) -> Tensor:
    shape = list(x[0])
    if layout == "NHWC":
        kernel = _patches(shape[1:-1], window)[0]
        columns = (
            torch.unflatten(gradient, 2, (kernel, shape[-1])).permute(0, 3, 2, 1).flatten(1, 2)
        )
        result: Tensor = fold(columns, shape[1:-1], window).movedim(1, -1)
    else:
        result = fold(gradient if layout == "columns" else gradient.mT, shape[2:], window)
    return result


_define(patches, _patches_shape, _patches_gradient)
_define(
    fold,
    lambda x, size, window: x.new_empty(x.shape[0], x.shape[1] // _patches(size, window)[0], *size),
    lambda g, _, size, window: patches(g, window, "columns", 0),
)
