"""PyTorch's own ways to pick, shift and repeat, held to restride's rules.

Left alone, PyTorch refuses negative indices and most integer dtypes, takes bytes as a mask, and on
a GPU ends the process's use of the device at an index that is out of range.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from restride._ir.indexed import positions, require_in_range
from restride._ir.view import NDArray, Shape
from restride._ops.namespace import DeclinedError, Namespace, has_few_copies

from .state import is_capturing, is_wrapper, lacks_memory, without_subclass

_INDEX_DTYPES = {torch.uint8, torch.uint16, torch.uint32, torch.int8, torch.int16, torch.int32}
_INDEX_DTYPES |= {torch.int64, torch.uint64}
_LARGEST = (1 << 63) - 1
# Fetching this many indices from a GPU takes less time than the launches that would reduce them.
_MAX_FETCHED = 4096
_MIN_ELEMENTS_AN_INDEX = 8  # With fewer, copying a strided input whole is faster.
_MIN_INTERLEAVED = 1 << 14  # Elements. For fewer, the extra calls cost more than they save.
_MIN_FILLED_RUN = 2048  # Listing this many indices takes longer than one call that fills their run.
# Unlike `view`, this gives a tensor that autograd treats as one of its own.
reshaped_as_new: Callable[[Tensor, Shape], Tensor] = torch.ops.aten._unsafe_view.default


class IndexingNamespace(Namespace):
    is_traced = False

    @abstractmethod
    def finished(self, y: Tensor, out: Any) -> Tensor: ...

    def _require_kernels(self, x: Tensor) -> None:
        """Outside a trace, PyTorch raises by itself for a dtype that it cannot move."""

    def _converted(self, y: Tensor, dtype: Any, out: Any) -> Any:
        return self.finished(y, out) if dtype is None else self.dense(y, dtype, out)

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
        if not self.is_traced and (is_wrapper(indices) or lacks_memory(indices)):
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
            if not wide.numel():
                return self._beside(like, wide.clone())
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

    def dense_layers(self, x: Tensor, dtype: Any) -> Any:
        if self.is_traced or dtype is not None or x.requires_grad or not x.numel():
            return super().dense_layers(x, dtype)
        return torch.unbind_copy(x)

    def take(self, x: Tensor, indices: Any, axis: int, mode: str, dtype: Any, out: Any) -> Any:
        self._require_kernels(x)
        # PyTorch's own check comes after it has written part of `out`.
        if mode == "raise" and out is None and self._checks_itself(x, indices):
            try:
                return self._selected(x, indices, axis, dtype, out)
            except (IndexError, RuntimeError):  # A negative index is valid here.
                pass
        return self._selected(x, self._positions(x, indices, x.shape[axis], mode), axis, dtype, out)

    def _selected(self, x: Tensor, places: Tensor, axis: int, dtype: Any, out: Any) -> Any:
        # On axis 1 alone, `index_select` first copies the whole of a strided tensor.
        is_sparing = axis in (1, 1 - x.ndim) and self._is_read_in_place(x, places, x.shape[axis])
        if places.ndim == 1 and out is None and not is_sparing:
            return self._converted(x.index_select(axis, places), dtype, out)
        axis %= x.ndim
        before, after, line = x.shape[:axis], x.shape[axis + 1 :], places.reshape(-1)
        shape = (*before, *places.shape, *after)
        if is_sparing:
            y = x[None].index_select(axis + 1, line)
        elif _takes_directly(out, x, dtype, places):
            into = self.empty(x, shape, out).view((*before, len(line), *after))
            torch.index_select(x, axis, line, out=into)
            return out
        else:
            y = x.index_select(axis, line)
        return self._converted(self.as_shape(self.finished(y, None), shape), dtype, out)

    def _is_read_in_place(self, x: Tensor, places: Any, extent: int) -> bool:
        """Whether these are a few indices into a strided tensor."""
        if self.is_traced or x.is_contiguous() or not hasattr(places, "shape"):
            return False
        return prod(places.shape) * _MIN_ELEMENTS_AN_INDEX <= extent

    def take_flat(self, x: Tensor, indices: Any, mode: str, dtype: Any, out: Any) -> Any:
        if not self._is_read_in_place(x, indices, x.numel()):
            return super().take_flat(x, indices, mode, dtype, out)
        return self._converted(x.take(self._positions(x, indices, x.numel(), mode)), dtype, out)

    def take_along(self, x: Tensor, indices: Any, axis: int, dtype: Any, out: Any) -> Any:
        self._require_kernels(x)
        if out is None and self._checks_itself(x, indices):
            try:
                return self._converted(torch.gather(*_matched(x, indices, axis)), dtype, out)
            except (IndexError, RuntimeError):
                pass
        places = self._positions(x, indices, x.shape[axis], "raise")
        x, axis, places = _matched(x, places, axis)
        if _takes_directly(out, x, dtype, places):
            return torch.gather(x, axis, places, out=self.empty(x, places.shape, out))
        return self._converted(x.gather(axis, places), dtype, out)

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
        if dtype is None and not self.is_traced and not x.requires_grad:
            if x.is_cpu and x.numel() >= _MIN_INTERLEAVED and has_few_copies(x.shape, count, axis):
                return self.interleaved(x, count, axis, out)
            if out is None:
                return self.finished(x.repeat_interleave(count, axis), None)
        return super().repeated(x, count, axis, dtype, out)

    def repeated_each(self, x: Tensor, counts: NDArray, axis: int, dtype: Any, out: Any) -> Any:
        if self.is_traced:
            return None
        total = int(counts.sum())
        if total < _MIN_FILLED_RUN * len(counts) or x.requires_grad or not x.is_cpu:
            narrow = counts.astype(np.int64 if max(total, len(counts)) >> 31 else np.int32)
            own = self._beside(x, torch.from_numpy(narrow))
            places = torch.repeat_interleave(own, output_size=total)
            return self._selected(x, places, axis, dtype, out)
        x = x if dtype is None else self.dense(x, dtype, None)
        y = self.empty(x, (*x.shape[:axis], total, *x.shape[axis + 1 :]), out)
        runs = y.split_with_sizes(counts.tolist(), axis)
        for run, entry in zip(runs, x.split(1, axis), strict=True):
            run.copy_(entry)
        return y

    def rolled(self, x: Tensor, shifts: Shape, axes: Shape, dtype: Any, out: Any) -> Any:
        if not axes or not x.numel():
            return self.dense(x, dtype, out)
        self._require_kernels(x)
        # Extents may be symbolic, so only a shift that PyTorch cannot read is reduced.
        if self.is_traced or max(map(abs, shifts)) > _LARGEST:
            pairs = zip(shifts, axes, strict=True)
            shifts = tuple([n if abs(n) <= _LARGEST else n % x.shape[axis] for n, axis in pairs])
        return self._converted(x.roll(shifts, axes), dtype, out)


def suits_split_copy(x: Tensor, axis: int, sizes: Sequence[int], dtype: Any) -> bool:
    """Whether one call of PyTorch's makes all the parts."""
    return dtype is None and sum(sizes) == x.shape[axis] and all(sizes) and not x.requires_grad


def _takes_directly(out: Any, x: Tensor, dtype: Any, places: Tensor) -> bool:
    """Whether PyTorch can pick straight into `out`."""
    if out is None or (dtype is not None and dtype is not x.dtype):
        return False
    read, start = places.untyped_storage(), out.data_ptr()
    return not -out.nbytes < start - read.data_ptr() < read.nbytes()


def _matched(x: Tensor, places: Tensor, axis: int) -> tuple[Tensor, int, Tensor]:
    """For `gather`, which does not broadcast, and ignores what the indices do not cover."""
    own, other = list(x.shape), list(places.shape)
    extent, count = own.pop(axis), other.pop(axis)
    if own != other:
        if len(own) != len(other):
            raise DeclinedError
        # `expand` refuses extents that do not match. `torch.broadcast_shapes` would import sympy.
        shared = [theirs if ours == 1 else ours for ours, theirs in zip(own, other, strict=True)]
        x = x.expand((*shared[:axis], extent, *shared[axis:]))
        places = places.expand((*shared[:axis], count, *shared[axis:]))
    return x, axis, places
