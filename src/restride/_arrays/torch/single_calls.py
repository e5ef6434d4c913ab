"""Finds the one PyTorch call that an operation's `eager` comes down to, if there is one.

The native entry makes that call directly for layouts on which `eager` has already been right. It
then costs about what the user's own line does.
"""

from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor

from restride._ir.view import Shape
from restride._ops.fill_value import FillValue
from restride._ops.namespace import DeclinedError, Namespace, Widths

from .indexing import suits_split_copy
from .namespace import HALVES, TorchNamespace, is_plain_cast, meets_subnormals, suits_permute_copy

_PLAIN = TorchNamespace()


class SingleCalls(Namespace):
    """A function that would make a whole result gives a callable of the input instead."""

    def permute(self, x: Any, axes: Shape) -> Any:
        raise DeclinedError

    def reverse(self, x: Any, axes: Shape) -> Any:
        raise DeclinedError

    def broadcast(self, x: Any, shape: Shape) -> Any:
        raise DeclinedError

    def dense(self, x: Tensor, dtype: Any, out: Any, shape: Shape | None = None) -> Any:
        if shape is not None or (dtype is not None and not is_plain_cast(x.dtype, dtype)):
            raise DeclinedError
        if dtype is not None and x.is_cpu and meets_subnormals(x.dtype, dtype):
            raise DeclinedError
        dense: Any = {} if x.is_contiguous() else {"memory_format": torch.contiguous_format}
        if dtype is None or dtype is x.dtype:
            return partial(Tensor.clone, **dense) if dense else Tensor.clone
        return methodcaller("to", dtype=dtype, **dense)

    def transposed(self, x: Tensor, axes: Shape, dtype: Any, out: Any) -> Any:
        if dtype is None and suits_permute_copy(x):
            return partial(torch.permute_copy, dims=axes)
        finish = self.dense(x.permute(axes), dtype, out)
        return lambda x: finish(x.permute(axes))

    def flipped(self, x: Tensor, axes: Shape, out: Any) -> Any:
        return methodcaller("flip", axes)

    def flat(self, x: Any) -> Any:
        raise DeclinedError

    def cut(self, x: Any, axis: int, starts: Sequence[int], sizes: Sequence[int]) -> Any:
        raise DeclinedError

    def dense_parts(
        self, x: Tensor, axis: int, starts: Sequence[int], sizes: Sequence[int], dtype: Any
    ) -> Any:
        if not suits_split_copy(x, axis, sizes, dtype):
            raise DeclinedError
        return partial(torch.split_with_sizes_copy, split_sizes=sizes, dim=axis)

    def repeated(self, x: Tensor, count: int, axis: int, dtype: Any, out: Any) -> Any:
        if dtype is not None or x.requires_grad:
            raise DeclinedError
        return methodcaller("repeat_interleave", count, axis)

    def rolled(self, x: Tensor, shifts: Shape, axes: Shape, dtype: Any, out: Any) -> Any:
        if dtype is not None or not axes or (x.dtype in HALVES and x.is_cpu):
            raise DeclinedError
        shifts = tuple([shift % x.shape[axis] for shift, axis in zip(shifts, axes, strict=True)])
        return methodcaller("roll", shifts, axes)

    def _joining(self, join: Any, arrays: Sequence[Any], axis: int | None, dtype: Any) -> Any:
        # Under autocast, PyTorch refuses to join the other kind of half on the CPU.
        if axis is None or dtype is not None or (arrays[0].dtype in HALVES and arrays[0].is_cpu):
            raise DeclinedError
        return partial(join, dim=axis) if axis else join

    def concat(self, arrays: Sequence[Any], axis: int | None, dtype: Any, out: Any) -> Any:
        return self._joining(torch.cat, arrays, axis, dtype)

    def stack(self, arrays: Sequence[Any], axis: int, dtype: Any, out: Any) -> Any:
        return self._joining(torch.stack, arrays, axis, dtype)

    def pad(self, x: Tensor, widths: Widths, mode: str, fill: FillValue) -> Any:
        if mode != "constant":
            raise DeclinedError
        flat = [width for pair in widths[::-1] for width in pair]
        return partial(torch.constant_pad_nd, pad=flat, value=_PLAIN.constant(fill, x))

    def dtype(self, given: Any) -> Any:
        return _PLAIN.dtype(given)
