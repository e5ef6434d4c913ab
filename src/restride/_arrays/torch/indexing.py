"""PyTorch's own ways to pick, shift and repeat, held to restride's rules.

Left alone, PyTorch refuses negative indices and most integer dtypes, takes bytes as a mask, and on
a GPU ends the process's use of the device at an index that is out of range.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from restride._ir.indexed import positions, require_in_range
from restride._ir.view import Shape
from restride._ops.namespace import DeclinedError, Namespace

from .state import is_capturing, is_wrapper, without_subclass

_INDEX_DTYPES = {torch.uint8, torch.uint16, torch.uint32, torch.int8, torch.int16, torch.int32}
_INDEX_DTYPES |= {torch.int64, torch.uint64}
_LARGEST = (1 << 63) - 1
# Fetching this many indices from a GPU takes less time than the launches that would reduce them.
_MAX_FETCHED = 4096
# Unlike `view`, this gives a tensor that autograd treats as one of its own.
reshaped_as_new: Callable[[Tensor, Shape], Tensor] = torch.ops.aten._unsafe_view.default


class IndexingNamespace(Namespace):
    is_traced = False

    @abstractmethod
    def _finished(self, y: Tensor, out: Any) -> Tensor: ...

    def _require_kernels(self, x: Tensor) -> None:
        """Outside a trace, PyTorch raises by itself for a dtype that it cannot move."""

    def _converted(self, y: Tensor, dtype: Any, out: Any) -> Any:
        return self._finished(y, out) if dtype is None else self.dense(y, dtype, out)

    def _checks_itself(self, x: Tensor, indices: Any) -> bool:
        """Whether PyTorch gives our result or else raises, for these indices as they are."""
        is_plain = type(indices) is Tensor and indices.dtype is torch.int64 and indices.is_cpu
        if not (is_plain and x.is_cpu) or self.is_traced:
            return False
        # Autograd would keep the caller's indices, which may change before the backward pass.
        return bool(indices.data_ptr()) and not (x.requires_grad and torch.is_grad_enabled())

    def _positions(self, like: Tensor, indices: Any, extent: int, mode: str) -> Tensor:
        """Indices beside `like`, none of them negative. In a trace, PyTorch checks them.

        They are new ones wherever autograd would keep them.
        """
        if not extent:
            raise DeclinedError
        if type(indices) is np.ndarray and indices.dtype.kind in "iu":
            if type(extent) is int:
                if mode == "raise":
                    require_in_range(indices, extent)
                return self._beside(like, torch.from_numpy(positions(indices, extent, mode)))
            indices = torch.from_numpy(indices.astype(indices.dtype.name))
        elif self.is_traced and isinstance(indices, (torch.SymInt, tuple)):
            indices = torch.tensor(indices)
        if not isinstance(indices, Tensor) or indices.dtype not in _INDEX_DTYPES:
            raise DeclinedError
        if not self.is_traced and (is_wrapper(indices) or not indices.data_ptr()):
            raise DeclinedError
        wide = without_subclass(indices).long()
        if indices.dtype is torch.uint64:  # From 2^63 up, these have become negative.
            excess = _LARGEST % extent + 1
            over = (wide & _LARGEST) % extent + excess if mode == "wrap" else _LARGEST
            wide = torch.where(wide < 0, over, wide)
        if mode != "raise":
            return self._beside(
                like, wide % extent if mode == "wrap" else wide.clamp(0, extent - 1)
            )
        if self.is_traced:  # A compiler would wrap an index that is still negative once more.
            wide = torch.where(wide < -extent, extent, wide)
        else:
            if is_capturing(wide):
                raise DeclinedError
            few = wide if wide.numel() <= _MAX_FETCHED else torch.stack(wide.aminmax())
            least, greatest = map(int, few.cpu().aminmax())
            if least < -extent or greatest >= extent:
                raise DeclinedError
            if least >= 0 and not like.requires_grad and wide.device == like.device:
                return wide
        return self._beside(like, torch.where(wide < 0, wide + extent, wide))

    def _beside(self, like: Tensor, places: Tensor) -> Tensor:
        if places.device == like.device:
            return places
        # A CUDA graph would read the host at each replay.
        if not places.is_cpu or (not self.is_traced and is_capturing(like)):
            raise DeclinedError
        return places.to(like.device, non_blocking=True)

    def as_shape(self, y: Tensor, shape: Shape) -> Any:
        return reshaped_as_new(y, shape)

    def cut(self, x: Tensor, axis: int, starts: Sequence[int], sizes: Sequence[int]) -> Any:
        if sum(sizes) == x.shape[axis]:
            return x.split_with_sizes(sizes, axis)
        return super().cut(x, axis, starts, sizes)

    def dense_parts(
        self, x: Tensor, axis: int, starts: Sequence[int], sizes: Sequence[int], dtype: Any
    ) -> Any:
        if self.is_traced or not suits_split_copy(x, axis, sizes, dtype):
            return super().dense_parts(x, axis, starts, sizes, dtype)
        return torch.split_with_sizes_copy(x, sizes, axis)

    def take(self, x: Tensor, indices: Any, axis: int, mode: str, dtype: Any, out: Any) -> Any:
        self._require_kernels(x)
        if mode == "raise" and self._checks_itself(x, indices):
            try:
                return self._selected(x, indices, axis, dtype, out)
            except (IndexError, RuntimeError):  # A negative index is valid here.
                pass
        return self._selected(x, self._positions(x, indices, x.shape[axis], mode), axis, dtype, out)

    def _selected(self, x: Tensor, places: Tensor, axis: int, dtype: Any, out: Any) -> Any:
        if places.ndim == 1:
            return self._converted(x.index_select(axis, places), dtype, out)
        axis %= x.ndim
        y = self._finished(x.index_select(axis, places.reshape(-1)), None)
        y = self.as_shape(y, (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))
        return self._converted(y, dtype, out)

    def take_along(self, x: Tensor, indices: Any, axis: int, dtype: Any, out: Any) -> Any:
        self._require_kernels(x)
        if self._checks_itself(x, indices):
            try:
                return self._converted(_gathered(x, indices, axis), dtype, out)
            except (IndexError, RuntimeError):
                pass
        places = self._positions(x, indices, x.shape[axis], "raise")
        return self._converted(_gathered(x, places, axis), dtype, out)

    def add_at(self, shape: Shape, indices: Any, axis: int, mode: str, values: Tensor) -> Tensor:
        total = values.new_zeros(shape)
        if not values.numel():
            return total
        places = self._positions(values, indices, shape[axis], mode).reshape(-1)
        flat = values.reshape((*shape[:axis], places.shape[0], *shape[axis + 1 :]))
        return total.index_add(axis, places, flat)

    def add_along(self, shape: Shape, indices: Any, axis: int, values: Tensor) -> Tensor:
        total = values.new_zeros(shape)
        if not values.numel():
            return total
        places = self._positions(values, indices, shape[axis], "raise")
        return total.scatter_add(axis, places.expand(values.shape), values)

    def repeated(self, x: Tensor, count: int, axis: int, dtype: Any, out: Any) -> Any:
        if dtype is None and out is None and not self.is_traced and not x.requires_grad:
            return self._finished(x.repeat_interleave(count, axis), None)
        return super().repeated(x, count, axis, dtype, out)

    def rolled(self, x: Tensor, shifts: Shape, axes: Shape, dtype: Any, out: Any) -> Any:
        if not axes or not x.numel():
            return self.dense(x, dtype, out)
        self._require_kernels(x)
        if self.is_traced:  # Its extents may be symbolic, so only a huge shift is reduced.
            pairs = zip(shifts, axes, strict=True)
            shifts = tuple([n if abs(n) <= _LARGEST else n % x.shape[axis] for n, axis in pairs])
        return self._converted(x.roll(shifts, axes), dtype, out)


def suits_split_copy(x: Tensor, axis: int, sizes: Sequence[int], dtype: Any) -> bool:
    """Whether one call of PyTorch's makes all the parts."""
    return dtype is None and sum(sizes) == x.shape[axis] and all(sizes) and not x.requires_grad


def _gathered(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """`gather` does not broadcast, and ignores the part of `x` that the indices do not cover."""
    own, other = list(x.shape), list(places.shape)
    extent, count = own.pop(axis), other.pop(axis)
    if own != other:
        if len(own) != len(other):
            raise DeclinedError
        shared = list(torch.broadcast_shapes(own, other))  # type: ignore[no-untyped-call]
        x = x.expand((*shared[:axis], extent, *shared[axis:]))
        places = places.expand((*shared[:axis], count, *shared[axis:]))
    return x.gather(axis, places)
