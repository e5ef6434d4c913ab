"""Lets einops take a `Lazy`. einops finds its backends among the subclasses of its own class."""

from typing import Any

import numpy as np
from einops._backends import AbstractBackend, get_backend

from .array import Lazy
from .fallback import computed


class _LazyBackend(AbstractBackend):
    """Rearranging is recorded. Reductions and products compute first."""

    framework_name = "restride"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, Lazy)

    def transpose(self, x: Any, axes: Any) -> Any:
        """After a reduction, `x` is an array of any library."""
        return np.transpose(x, axes) if isinstance(x, Lazy) else _backend_of(x).transpose(x, axes)

    def add_axis(self, x: Any, new_position: int) -> Any:
        return np.expand_dims(x, new_position)

    def tile(self, x: Any, repeats: Any) -> Any:
        return np.tile(x, repeats)

    def stack_on_zeroth_dimension(self, tensors: list[Any]) -> Any:
        return np.stack(tensors)

    def concat(self, tensors: Any, axis: int) -> Any:
        return np.concatenate(tensors, axis)

    def is_float_type(self, x: Any) -> Any:
        return _backend_of(x._first_input()).is_float_type(x)

    def reduce(self, x: Any, operation: str, axes: Any) -> Any:
        x = computed(x)
        return _backend_of(x).reduce(x, operation, axes)

    def einsum(self, pattern: str, *x: Any) -> Any:
        arrays = computed(x)
        return _backend_of(arrays[0]).einsum(pattern, *arrays)

    def to_numpy(self, x: Any) -> Any:
        x = computed(x)
        return _backend_of(x).to_numpy(x)


def _backend_of(array: Any) -> Any:
    return get_backend(array)
