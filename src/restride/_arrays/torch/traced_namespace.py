"""PyTorch's own operations, for tensors that a tracer, a transform or the compiler follows."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from restride._ir.view import Shape
from restride._ops.namespace import DeclinedError, Index, Steps

from .casts import FLOAT8, WIDE_UNSIGNED
from .indexing import IndexingNamespace, reshaped_as_new
from .namespace import TorchNamespace, apply_anew


def _larger(first: Any, second: Any) -> Any:
    """Of two extents. Those of `jit.trace` are tensors."""
    if isinstance(first, Tensor):
        return first.maximum(second)
    return torch.sym_max(first, second)  # type: ignore[no-untyped-call]


class TracedNamespace(TorchNamespace):
    """For tensors of any subclass, whose extents may be symbolic."""

    is_traced = True
    pad_stack = IndexingNamespace.pad_stack
    largest = staticmethod(partial(reduce, _larger))

    def is_plain(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def _require_subnormals(self, x: Tensor) -> None:
        """A graph does not run under the mode in which it was recorded."""

    def _require_kernels(self, x: Tensor) -> None:
        """A tracer would record a flip or a sum that PyTorch cannot run."""
        if x.dtype in WIDE_UNSIGNED or x.dtype in FLOAT8:
            raise DeclinedError

    def finished(self, y: Tensor, out: Any) -> Tensor:
        return y.contiguous()

    def reverse(self, x: Tensor, axes: Shape) -> Tensor:
        self._require_kernels(x)
        return x.flip(axes)

    def flipped(self, x: Tensor, axes: Shape, out: Any) -> Tensor:
        return self.reverse(x, axes).contiguous()

    def add(self, y: Tensor, index: Index, values: Tensor) -> Tensor:
        self._require_kernels(y)
        return super().add(y, index, values)

    def transposed(self, x: Tensor, axes: Shape, dtype: Any, out: Any) -> Tensor:
        return self.dense(x.permute(axes), dtype, out)

    def as_shape(self, y: Tensor, shape: Shape) -> Tensor:
        # `jit.trace` would record the extents of the other call as constants.
        return y.reshape(shape) if torch._C._is_tracing() else reshaped_as_new(y, shape)

    def reshaped(self, x: Tensor, shape: Shape, dtype: Any, out: Any) -> Tensor:
        # Going through a vector keeps the graph free of guards on which extents divide which.
        return self.as_shape(self.as_shape(self.dense(x, dtype, None), (-1,)), shape)

    def _apply(self, operation: str, y: Tensor, *values: Any) -> Tensor:
        return apply_anew(operation, y, *values)

    def fold(self, x: Tensor, slides: Sequence[Any]) -> None:
        return None


class CompiledNamespace(TracedNamespace):
    """For torch.compile, which fuses multiplies with adds, and divides by multiplying."""

    def calculate(
        self, x: Tensor, steps: Steps, values: Sequence[Any], dtype: Any, out: Any
    ) -> Tensor:
        raise DeclinedError

    def extremes(self, x: Tensor, axes: Shape, keeps_nan: bool) -> tuple[Tensor, Tensor]:
        raise DeclinedError

    def add(self, y: Tensor, index: Index, values: Tensor) -> Tensor:
        raise DeclinedError
