"""PyTorch tensors, on the CPU and on CUDA. This module is imported only after PyTorch is."""

import ctypes
import mmap
from functools import cache, lru_cache
from typing import Any

import torch

from restride._arrays.numpy import HUGE_OUTPUT
from restride._ir.arguments import as_dtype
from restride._ir.operands import Arrays, Glance, Library, glance_at, one_array
from restride._ir.view import DType, Room, View
from restride._support.errors import ValidationError, mismatch

# The public call builds a Stream object, which takes ten times as long.
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
    lambda index: torch.cuda.current_stream(index).cuda_stream
)
forward_ad: Any = torch.autograd.forward_ad
_mark_written = torch.autograd.graph.increment_version


@cache
def _numpy_dtype(dtype: torch.dtype) -> DType:
    return as_dtype(dtype, "the tensor's dtype")


@cache
def _torch_dtype(dtype: DType) -> torch.dtype:
    found = getattr(torch, dtype.name, None)
    if not isinstance(found, torch.dtype) or not dtype.isnative:
        raise mismatch("the result's dtype", dtype, "one that PyTorch has")
    return found


@cache
def _device_name(device: torch.device) -> str:
    if device.type == "cuda" and not torch.version.hip:
        return str(device)
    raise mismatch("the tensor's device", device, "the CPU or an NVIDIA GPU")


@lru_cache(maxsize=256)
def _in_torch_terms(view: View) -> tuple[torch.dtype, tuple[int, ...], int]:
    """A result's dtype, its strides in elements, and its bytes."""
    size = view.dtype.itemsize
    if any(stride < 0 or stride % size for stride in view.strides):
        raise mismatch("the result's strides", view.strides, "ones that PyTorch can have")
    return _torch_dtype(view.dtype), tuple(stride // size for stride in view.strides), view.nbytes


def _ask_for_huge_pages(address: int, nbytes: int) -> None:
    """NumPy does this and PyTorch does not. It makes writing a new output three times faster."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        start = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        _c_library().madvise(start, ctypes.c_size_t(nbytes), mmap.MADV_HUGEPAGE)


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def is_recording() -> bool:
    """Whether `jit.trace`, `make_fx` or fake tensors would miss a write to an address."""
    if not torch._C._len_torch_dispatch_stack():
        return bool(torch._C._is_tracing())
    modes: Any = torch._C._TorchDispatchModeKey
    return any(torch._C._get_dispatch_mode(key) is not None for key in (modes.PROXY, modes.FAKE))


def _new_tensor(view: View, device: str, room: Room | None) -> torch.Tensor:
    (dtype, strides, nbytes), size = _in_torch_terms(view), view.dtype.itemsize
    try:
        if room is None:
            tensor = torch.empty_strided(view.shape, strides, dtype=dtype, device=device)
        else:
            padded = torch.empty(room[1] // size, dtype=dtype, device=device)
            tensor = padded.as_strided(view.shape, strides, room[0] // size)
    except RuntimeError as error:
        if device != "cpu":
            raise
        raise MemoryError(str(error)) from None
    if device == "cpu" and nbytes >= HUGE_OUTPUT:
        _ask_for_huge_pages(tensor.data_ptr(), nbytes)
    return tensor


class _Torch(Library):
    def describe(self, tensor: torch.Tensor, name: str, output: bool) -> Arrays:
        if is_recording():
            expected = "a real run; a trace records only differentiable functions, without out"
            raise mismatch(name, "a tensor in a trace", expected)
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValidationError(f"{name} needs a gradient, expected a tensor that does not")
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
            raise mismatch(name, "a dual tensor", "one without a forward-mode gradient")
        if tensor.is_conj() or tensor.is_neg():
            if output:
                raise mismatch(name, "a conjugate or negated view", "a plain tensor")
            tensor = tensor.resolve_conj().resolve_neg()
        if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
            kind = (
                "quantized"
                if tensor.is_quantized
                else "nested"
                if tensor.is_nested
                else tensor.layout
            )
            raise mismatch(name, f"a {kind} tensor", "a plain strided one")
        device = "cpu" if tensor.is_cpu else _device_name(tensor.device)
        dtype = _numpy_dtype(tensor.dtype)
        size = dtype.itemsize
        strides = tuple([stride * size for stride in tensor.stride()])
        try:
            address = tensor.data_ptr()
        except RuntimeError:
            address = 0
        if not address and tensor.numel():
            raise mismatch(name, "a tensor without memory of its own", "a plain one")
        return one_array(tensor, address, tuple(tensor.shape), strides, dtype, device, self)

    def glance(self, tensor: Any, output: bool) -> Glance | None:
        if type(tensor) is not torch.Tensor or tensor.requires_grad:
            return None
        if tensor.is_conj() or tensor.is_neg() or forward_ad._current_level >= 0 or is_recording():
            return None
        try:
            device = "cpu" if tensor.is_cpu else _device_name(tensor.device)
            layout, address = (
                (tensor.dtype, tensor.shape, tensor.stride(), device),
                tensor.data_ptr(),
            )
        except (RuntimeError, ValidationError):  # It is sparse, nested or otherwise not plain.
            return None
        return glance_at(tensor, address, layout, device, self) if address else None

    def allocate(self, view: View, like: Arrays, room: Room | None = None) -> Arrays:
        tensor = _new_tensor(view, like.device, room)
        return Arrays((tensor,), (tensor.data_ptr(),), (view,), like.device, self)

    def stream(self, arrays: Arrays) -> Any:
        return _current_stream(int(arrays.device[5:]))

    def written(self, array: Any) -> None:
        _mark_written(array)


LIBRARY = _Torch()
