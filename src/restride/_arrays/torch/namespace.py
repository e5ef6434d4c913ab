"""PyTorch's own operations, held to restride's rules.

Left alone, PyTorch keeps channels-last order, promotes mixed dtypes, skips empty vectors when it
joins, rounds twice on the way to the narrow floats, saturates float8 and wraps floats to integers.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from restride._ir.conversion import FLOAT32, Arithmetic, Calibration, Cast
from restride._ir.evaluate import UNDER_HALF, as_numbers, converted
from restride._ir.view import DType, Shape, dense_strides
from restride._ops.fill_value import FillValue
from restride._ops.namespace import DeclinedError, Index, Steps, Widths
from restride._support.arguments import as_dtype
from restride._support.errors import mismatch
from restride._support.narrow_types import raw_dtype
from restride._support.quiet import flushes_subnormals, quietly

from . import ragged
from .calibration import calibrated, extremes
from .casts import (
    FLOAT8,
    FLOATS,
    INTEGERS,
    PARAMETER_DTYPES,
    REAL,
    is_plain_cast,
    meets_subnormals,
    saturated,
)
from .indexing import IndexingNamespace
from .state import (
    PLAIN_TYPES,
    has_forward_gradients,
    is_capturing,
    lacks_memory,
    real_values,
    without_subclass,
)

_DENSE = torch.contiguous_format
_MIN_BLOCKED_ELEMENTS = 3600
_PAD_MODES = {"edge": "replicate", "reflect": "reflect"}


def suits_permute_copy(x: Tensor) -> bool:
    """It saves a call, but only `clone` has PyTorch's blocked loop for large CPU matrices."""
    return x.numel() < _MIN_BLOCKED_ELEMENTS or x.ndim != 2 or x.is_cuda


def apply_anew(operation: str, y: Tensor, *values: Any) -> Tensor:
    return getattr(y, operation)(*values)  # type: ignore[no-any-return]


def _written(out: Tensor, values: Tensor, dtype: torch.dtype, shape: Shape | None = None) -> Tensor:
    if out.dtype is not dtype or out.shape != (values.shape if shape is None else shape):
        raise DeclinedError
    (out if shape is None else out.view(values.shape)).copy_(values)
    return out


def has_c_strides(y: Tensor) -> bool:
    """`is_contiguous` ignores axes of extent 1, from which PyTorch may still guess a format."""
    return y.is_contiguous() and (1 not in (shape := y.shape) or y.stride() == _c_strides(shape))


@lru_cache(maxsize=256)
def _c_strides(shape: Shape) -> Shape:
    return dense_strides(tuple([extent or 1 for extent in shape]), 1)


def _span(tensor: Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


class TorchNamespace(IndexingNamespace):
    """For plain tensors. `TracedNamespace` serves those that a tracer or a transform follows."""

    pad_stack = ragged.pad_stack

    def accept_out(self, out: Any, x: Any) -> None:
        if type(out) is not Tensor or not out.is_contiguous() or out.is_conj() or out.is_neg():
            raise DeclinedError
        written, wants_gradients = _span(out), torch.is_grad_enabled()
        if lacks_memory(out) or has_forward_gradients() or (wants_gradients and out.requires_grad):
            raise DeclinedError
        for item in x if type(x) in (list, tuple) else (x,):
            if not isinstance(item, Tensor):
                raise DeclinedError
            read = _span(item)
            overlaps = read.start < written.stop and written.start < read.stop
            if overlaps or item.device != out.device or (wants_gradients and item.requires_grad):
                raise DeclinedError

    def permute(self, x: Tensor, axes: Shape) -> Tensor:
        return x.permute(axes)

    def reverse(self, x: Tensor, axes: Shape) -> Tensor:
        return x.flip(axes)

    def broadcast(self, x: Tensor, shape: Shape) -> Tensor:
        return x.expand(shape)

    def unbind(self, x: Tensor) -> Sequence[Tensor]:
        return x.unbind()

    def slide(self, x: Tensor, axis: int, size: int, step: int) -> Tensor:
        return x.unfold(axis, size, step)

    def dense(self, x: Tensor, dtype: Any, out: Any, shape: Shape | None = None) -> Tensor:
        if dtype is not None and not is_plain_cast(x.dtype, dtype):
            x = saturated(x, dtype, apply_anew)
        elif dtype is not None and meets_subnormals(x.dtype, dtype):
            self._require_subnormals(x)
        if out is not None:
            return _written(out, x, x.dtype if dtype is None else dtype, shape)
        if dtype is None or dtype is x.dtype:
            y = x.clone(memory_format=_DENSE)
        else:
            y = x.to(dtype=dtype, memory_format=_DENSE)
        return y if shape is None else self.as_shape(y, shape)

    def transposed(self, x: Tensor, axes: Shape, dtype: Any, out: Any) -> Tensor:
        if dtype is None and out is None and suits_permute_copy(x):
            return torch.permute_copy(x, axes)
        return self.dense(x.permute(axes), dtype, out)

    def reshaped(self, x: Tensor, shape: Shape, dtype: Any, out: Any) -> Tensor:
        if out is not None:
            shape = tuple(out.view(shape).shape)
        return self.dense(x, dtype, out, shape)

    def flipped(self, x: Tensor, axes: Shape, out: Any) -> Tensor:
        return self.finished(x.flip(axes), out)

    def _require_subnormals(self, x: Tensor) -> None:
        """PyTorch would flush them on this thread, and perhaps not on its others."""
        if flushes_subnormals() and x.is_cpu:
            raise DeclinedError

    def finished(self, y: Tensor, out: Any) -> Tensor:
        """The result, from a new tensor in any order."""
        if out is not None:
            return _written(out, y, y.dtype)
        return y if has_c_strides(y) else y.clone(memory_format=_DENSE)

    def _alike(self, arrays: Sequence[Any], dtype: Any) -> Sequence[Tensor]:
        """The tensors with one dtype. PyTorch itself refuses mixed devices and other objects."""
        first = arrays[0]
        own, rank = first.dtype, first.ndim
        for item in arrays:
            if item.dtype is not own or item.ndim != rank or type(item) is not Tensor:
                break
        else:
            if dtype is None or dtype is own:
                return arrays
        if any(not self.is_plain(item) or item.ndim != rank for item in arrays):
            raise DeclinedError
        if dtype is None and any(item.dtype is not own for item in arrays):
            raise DeclinedError
        wanted = own if dtype is None else dtype
        return [item if item.dtype is wanted else self.dense(item, wanted, None) for item in arrays]

    def is_plain(self, value: Any) -> bool:
        return type(value) in PLAIN_TYPES

    def concat(self, arrays: Sequence[Any], axis: int | None, dtype: Any, out: Any) -> Tensor:
        if axis is None:
            arrays, axis = [item.reshape(-1) for item in arrays], 0
        arrays = self._alike(arrays, dtype)
        if out is None:
            y = torch.cat(arrays, axis)  # type: ignore[arg-type]
            if axis and not -y.ndim <= axis < y.ndim:  # PyTorch ignores the axis of empty vectors.
                raise DeclinedError
            return self.finished(y, None)
        shape = list(arrays[0].shape)
        shape[axis] = sum([item.shape[axis] for item in arrays])
        if out.dtype is not arrays[0].dtype or out.shape != tuple(shape):
            raise DeclinedError
        return torch.cat(arrays, axis, out=out)  # type: ignore[arg-type]

    def stack(self, arrays: Sequence[Any], axis: int, dtype: Any, out: Any) -> Tensor:
        if out is None:
            return self.finished(torch.stack(self._alike(arrays, dtype), axis), None)  # type: ignore[arg-type]
        if any(item.shape != arrays[0].shape for item in arrays):
            raise DeclinedError
        return self.concat([item.unsqueeze(axis) for item in arrays], axis, dtype, out)

    def calculate(
        self, x: Tensor, steps: Steps, values: Sequence[Any], dtype: Any, out: Any
    ) -> Tensor:
        quantizes = type(steps[-1]) is Cast and steps[-1].saturates
        if x.dtype not in REAL or (quantizes and x.requires_grad and torch.is_grad_enabled()):
            raise DeclinedError
        if not (dtype in INTEGERS or dtype in (FLOAT8 if quantizes else FLOATS)):
            raise DeclinedError
        self._require_subnormals(x)
        y, remaining = x, iter(values)
        for step in steps[: len(steps) - quantizes]:
            own = torch.float32 if step.dtype is FLOAT32 else self.dtype(step.dtype)
            # The first step can make the copy that the later ones overwrite.
            if y.dtype is not own or (y is x and (self.is_traced or not x.is_contiguous())):
                y = self.dense(y, own, None)
            if type(step) is Arithmetic:
                value = None if step.parameter is None else next(remaining)
                y = self._step(step.operation, y, value, apply_anew if y is x else self._apply)
        if dtype in INTEGERS and y.dtype in FLOATS:
            y = saturated(y, dtype, apply_anew if y is x else self._apply, quantizes)
        elif quantizes:
            y = self._apply("clamp", y, -torch.finfo(dtype).max, torch.finfo(dtype).max)
        elif y is x or (y.dtype is not torch.float32 and y.dtype is not dtype):
            return self.dense(y, dtype, out)
        return self.finished(y.to(dtype), out)

    def _step(self, operation: str, y: Tensor, value: Any, apply: Any) -> Tensor:
        if y.dtype is torch.bool:  # PyTorch's result depends on which true bytes there are.
            raise DeclinedError
        if operation == "round_away":
            return (y + y.new_full((), UNDER_HALF).copysign(y)).trunc()
        if value is None:
            return apply({"rint": "round"}.get(operation, operation), y)  # type: ignore[no-any-return]
        is_plain = operation in ("add", "subtract", "multiply") or (
            operation == "divide" and y.is_cpu
        )
        if not isinstance(value, Tensor) and not is_plain:
            value = y.new_full((), value)  # A GPU would multiply by a number's reciprocal.
        if operation in ("minimum", "maximum"):  # PyTorch's own differ in the zero of a tie.
            return y.where(
                y.isnan() | (y <= value if operation == "minimum" else y >= value), value
            )
        if " " in operation:
            return apply_anew(operation.split()[0], value, y)
        return apply(operation, y, value)  # type: ignore[no-any-return]

    def _apply(self, operation: str, y: Tensor, *values: Any) -> Tensor:
        return getattr(y, operation + "_")(*values)  # type: ignore[no-any-return]

    def full(self, like: Tensor, shape: Shape, value: int, dtype: Any) -> Tensor:
        return like.new_full(shape, value, dtype=dtype)

    def extremes(self, x: Tensor, axes: Shape, keeps_nan: bool) -> tuple[Tensor, Tensor]:
        self._require_subnormals(x)
        if x.dtype not in REAL:
            raise DeclinedError
        x = x if x.dtype in FLOATS else self.dense(x, torch.float32, None)
        return extremes(x, axes, keeps_nan, x.is_cpu and not self.is_traced)

    def calibrated(self, calibration: Calibration, low: Tensor, high: Tensor, dtype: Any) -> Tensor:
        y = calibrated(calibration, low, high, dtype)
        return (
            self.finished(y, None) if calibration.gives == "scale" else self.dense(y, dtype, None)
        )

    def codes_as(self, codes: Tensor, dtype: Any) -> Tensor:
        if dtype is not torch.bool:  # PyTorch has almost no operations on its smaller types.
            raise DeclinedError
        return codes.bool()

    def empty(self, like: Tensor, shape: Shape, out: Any) -> Tensor:
        if out is None:
            return like.new_empty(shape)
        if out.dtype is not like.dtype or out.shape != shape:
            raise DeclinedError
        return out  # type: ignore[no-any-return]

    def add(self, y: Tensor, index: Index, values: Tensor) -> Tensor:
        self._require_subnormals(y)
        y[index].add_(values)
        return y

    def dtype(self, given: Any) -> torch.dtype:
        if isinstance(given, torch.dtype):
            return given
        described = as_dtype(given)
        found = vars(torch).get(described.name) if described.isnative else None
        if not isinstance(found, torch.dtype):
            raise mismatch("the result's dtype", described, "one that PyTorch has")
        return found

    def name_of(self, dtype: Any) -> str:
        return str(dtype).removeprefix("torch.")

    def constant(self, fill: FillValue, like: Tensor) -> Any:
        if fill.is_zero:
            return 0
        dtype, described = like.dtype, as_dtype(like.dtype)
        held = np.frombuffer(fill.as_bytes(described), raw_dtype(described))
        value = as_numbers(held).item()
        if value != value and dtype not in (torch.float32, torch.float64):
            raise DeclinedError
        if value != value and quietly(np.array, [value], described).tobytes() != held.tobytes():
            raise DeclinedError  # A Python number would lose this NaN's payload.
        return value

    def parameter(self, value: Any, like: Tensor, dtype: DType = FLOAT32) -> Any:
        own = torch.float32 if dtype is FLOAT32 else self.dtype(dtype)
        is_number = type(value) is float or (type(value) is int and abs(value) < 1 << 53)
        if is_number and own is torch.float32:
            return float(value)
        if not isinstance(value, Tensor):
            if not self.is_traced and hasattr(value, "__cuda_array_interface__"):
                raise DeclinedError  # Generated code reads it in place, in its stream's order.
            host = quietly(np.array, value)
            if host.dtype.kind not in "biuf" or type(value).__name__ == "MaskedArray":
                raise DeclinedError
            value = torch.from_numpy(quietly(converted, host, dtype).view(f"i{own.itemsize}")).view(
                own
            )
        value = without_subclass(value)
        needs_gradient = value.requires_grad and torch.is_grad_enabled()
        if value.dtype not in PARAMETER_DTYPES or needs_gradient or not self.is_plain(value):
            raise DeclinedError
        if not self.is_traced and lacks_memory(value):
            raise DeclinedError
        self._require_subnormals(value)
        if value.device == like.device:
            return value.float() if own is torch.float32 else self.dense(value, own, None)
        if not value.is_cpu or is_capturing(like):  # A graph would read the host at each replay.
            raise DeclinedError
        if value.dtype is not own and own is not torch.float32:
            value = self.dense(value, own, None)
        return value.to(own, copy=True).to(like.device, non_blocking=True)

    def readable(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if is_capturing(value) and not self.is_traced:
            return None
        if (values := real_values(value)) is None:
            raise DeclinedError
        return values

    def pad(self, x: Tensor, widths: Widths, mode: str, fill: FillValue) -> Tensor | None:
        flat = [width for pair in widths[::-1] for width in pair]
        if mode == "constant":
            return self.finished(torch.constant_pad_nd(x, flat, self.constant(fill, x)), None)
        while flat[-2:] == [0, 0]:
            del flat[-2:]
        spatial = len(flat) // 2
        fits = 1 <= spatial <= 3 and 1 <= x.ndim - spatial <= 2 and x.dtype in FLOATS
        if not fits or mode not in _PAD_MODES or (x.is_cpu and torch.is_autocast_enabled("cpu")):
            return None
        if mode == "reflect" and any(max(w) >= n for w, n in zip(widths, x.shape, strict=True)):
            return None
        return self.finished(torch.nn.functional.pad(x, flat, _PAD_MODES[mode]), None)

    def fold(self, x: Tensor, slides: Sequence[Any]) -> Tensor | None:
        """Only on the CPU does PyTorch add in restride's order."""
        if len(slides) != 2 or not x.is_cpu or x.dtype not in (torch.float32, torch.float64):
            return None
        size, kernel, stride, dilation, before, after = zip(*slides, strict=True)
        if before != after or not x.numel() or flushes_subnormals():
            return None
        return torch.nn.functional.fold(x, size, kernel, dilation, before, stride)


class BitsNamespace(TorchNamespace):
    """For a dtype that lacks some of PyTorch's kernels, viewed as integers that have them."""

    def constant(self, fill: FillValue, like: Tensor) -> Any:
        raise DeclinedError

    def add(self, y: Tensor, index: Index, values: Tensor) -> Tensor:
        raise DeclinedError


class ByteNamespace(TorchNamespace):
    """For booleans viewed as bytes, since PyTorch would turn every true byte into a 1."""

    def constant(self, fill: FillValue, like: Tensor) -> Any:
        return fill.as_bytes(np.dtype(bool))[0]

    def add(self, y: Tensor, index: Index, values: Tensor) -> Tensor:
        y.view(torch.bool)[index].add_(values.view(torch.bool))
        return y
