"""`pad_stack` in PyTorch's own operations, for tensors that nothing follows."""

from collections.abc import Sequence
from operator import mul
from typing import Any

import torch
from torch import Tensor

from restride._ir.view import Shape
from restride._ops.fill_value import FillValue
from restride._ops.namespace import DeclinedError, Namespace

_pad_sequence = torch._C._nn.pad_sequence  # `torch.nn.utils.rnn.pad_sequence` calls it.


def pad_stack(
    xp: Namespace,
    arrays: Sequence[Any],
    shapes: Sequence[Shape],
    starts: Sequence[Shape],
    row: Shape,
    fill: FillValue,
    dtype: Any,
    out: Any,
) -> Tensor | None:
    """None where the tensors should be padded one by one and then stacked.

    That is so for a gradient, since autograd would copy the whole batch for each assignment to it.
    """
    own, device, wants_gradients = arrays[0].dtype, arrays[0].device, torch.is_grad_enabled()
    rest, is_alike, is_sequence = row[1:], True, bool(row)
    for item, shape in zip(arrays, shapes, strict=True):
        if type(item) is not Tensor or (wants_gradients and item.requires_grad):
            return None
        if item.device != device:  # An assignment would copy it over.
            raise DeclinedError
        if item.dtype is not own:
            is_alike = False
        if tuple(shape)[1:] != rest:
            is_sequence = False
    if dtype is not None:
        arrays = [item if item.dtype is dtype else xp.dense(item, dtype, None) for item in arrays]
    elif not is_alike:
        raise DeclinedError

    value = xp.constant(fill, arrays[0])
    fits_double = type(value) is float or (type(value) is int and abs(value) < 1 << 53)
    if is_sequence and fits_double and out is None and row in shapes:
        if not any(map(any, starts)):
            return _pad_sequence(tuple(arrays), True, value)
        if all(start[0] + shape[0] == row[0] for start, shape in zip(starts, shapes, strict=True)):
            return _pad_sequence(tuple(arrays), True, value, "left")
    y: Tensor = xp.empty(arrays[0], (len(arrays), *row), out).fill_(value)
    pitch, *strides = y.stride()
    for at, (item, start, shape) in enumerate(zip(arrays, starts, shapes, strict=True)):
        offset = y.storage_offset() + at * pitch + sum(map(mul, start, strides))
        y.as_strided(shape, strides, offset).copy_(item)
    return y
