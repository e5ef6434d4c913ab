"""The differentiable functions, in terms that autograd and torch.compile can follow.

Each takes its public twin's arguments. A view costs nothing, so most are a view and one copy.
"""

from typing import Any

import einops
import torch
from torch import Tensor

from restride._ir.arguments import as_dtype
from restride._ops.rearrange import renamed
from restride._support.errors import ValidationError

from . import operators


def _dtype(dtype: Any, default: Any) -> Any:
    if dtype is None or isinstance(dtype, torch.dtype):
        return default if dtype is None else dtype
    return getattr(torch, _dtype_name(dtype))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _dtype_name(dtype: Any) -> str:
    return as_dtype(dtype).name


def _listed(value: Any, length: int = 1) -> list[Any]:
    """One number, repeated, or a sequence of them."""
    values = (
        list(value)
        if isinstance(value, (list, tuple, range)) or getattr(value, "ndim", False)
        else [value]
    )
    return values * length if len(values) == 1 else values


def _dense(x: Tensor, dtype: Any = None) -> Tensor:
    result: Tensor = operators.copy(x, _dtype(dtype, x.dtype))
    return result


def _reversed(x: Tensor) -> Tensor:
    return x.permute(list(range(x.ndim))[::-1])


def copy(x: Tensor, *, order: str = "C", dtype: Any = None) -> Tensor:
    if order not in ("C", "F"):
        raise ValidationError("copy: order is neither 'C' nor 'F'")
    return _dense(x, dtype) if order == "C" else _reversed(_dense(_reversed(x), dtype))


def transpose(x: Tensor, axes: Any = None, *, dtype: Any = None) -> Tensor:
    return _dense(_reversed(x) if axes is None else x.permute(_listed(axes)), dtype)


def matrix_transpose(x: Tensor, *, dtype: Any = None) -> Tensor:
    return _dense(x.transpose(-1, -2), dtype)


def reshape(x: Tensor, shape: Any, *, dtype: Any = None) -> Tensor:
    return _dense(x, dtype).view(-1).view(_listed(shape))


def col2im(x: Tensor, size: Any, *, groups: int = 1) -> Tensor:
    if groups < 1 or len(_listed(size)) != 2 or (groups > 1 and x.shape[-3] != groups):
        raise ValidationError("col2im: expected size (H, W), and x with as many groups as given")
    image = torch.unflatten(_dense(x.transpose(-1, -2)), -1, _listed(size))
    result: Tensor = image.flatten(-4, -3) if groups > 1 else image
    return result


def concat(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Any:
    items = [x.reshape(-1) if axis is None else x for x in arrays]
    return operators.concat(items, axis or 0, _dtype(dtype, None))


def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    return concat([x.unsqueeze(axis) for x in arrays], axis, dtype=dtype)


def unstack(x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(operators.unstack(x, axis))


def flip(x: Tensor, axis: Any = None) -> Any:
    axes = list(range(x.ndim)) if axis is None else _listed(axis)
    return operators.flip(x, axes) if axes else _dense(x)


def rearrange(
    x: Any, pattern: str, /, *, dtype: Any = None, sizes: Any = None, **axis_sizes: Any
) -> Tensor:
    known = {_renamed(name): size for name, size in {**(sizes or {}), **axis_sizes}.items()}
    whole = x if isinstance(x, Tensor) else stack(x, dtype=dtype)
    split, merge = _halves(pattern)
    return einops.rearrange(_dense(einops.rearrange(whole, split, **known), dtype), merge)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _renamed(name: str) -> str:
    return renamed(name)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _halves(pattern: str) -> tuple[str, str]:
    """A pattern as two that are views: one splits and permutes, the other merges what is dense."""
    left, _, right = renamed(pattern).partition("->")
    names = " ".join(
        name for name in right.replace("(", " ").replace(")", " ").split() if name != "1"
    )
    return f"{left} -> {names}", f"{names} -> {right}"


def _window(rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> list[int]:
    pairs = [_listed(entry, 2) for entry in _listed(padding, rank)]
    fields = [_listed(field, rank) for field in (kernel_size, stride, dilation)]
    return [n for field in (*fields, [p[0] for p in pairs], [p[1] for p in pairs]) for n in field]


def unfold(
    x: Tensor, kernel_size: Any, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Any:
    return im2col(
        x, kernel_size, stride=stride, padding=padding, dilation=dilation, layout="columns"
    )


def im2col(
    x: Tensor,
    kernel_size: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    layout: str = "NCHW",
    fill: Any = 0,
) -> Any:
    window = _window(x.ndim - 2, kernel_size, stride, padding, dilation)
    return operators.patches(x, window, layout, fill.item() if hasattr(fill, "item") else fill)


def fold(
    x: Tensor,
    output_size: Any,
    kernel_size: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
) -> Any:
    size = _listed(output_size)
    return operators.fold(x, size, _window(len(size), kernel_size, stride, padding, dilation))


BY_NAME: dict[str, Any] = {
    function.__name__: function
    for function in (
        col2im,
        concat,
        copy,
        flip,
        fold,
        im2col,
        matrix_transpose,
        rearrange,
        reshape,
        stack,
        transpose,
        unfold,
        unstack,
    )
}
