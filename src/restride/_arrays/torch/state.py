"""What PyTorch is doing around a call."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from restride._support.errors import mismatch

_C: Any = torch._C
_forward_ad: Any = torch.autograd.forward_ad
_RECORDING_MODES = (
    _C._TorchDispatchModeKey.PROXY,
    _C._TorchDispatchModeKey.FAKE,
    _C._TorchDispatchModeKey.FUNCTIONAL,
)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_PRE_DISPATCH = _C.DispatchKey.PreDispatch
# Each function is followed by its answer while PyTorch follows no call and changes none.
IDLE_STATE = (
    *(_C._are_functorch_transforms_active, False),
    *(_C._is_tracing, False),
    *(_C._len_torch_function_stack, 0),
    *(_C._len_torch_dispatch_stack, 0),
    *(partial(getattr, _forward_ad, "_current_level"), -1),
)


def is_recording() -> bool:
    """True if PyTorch is tracing or transforming; it cannot see raw-pointer writes."""
    return _C._is_tracing() or _C._are_functorch_transforms_active() or _is_in_recording_mode()


def _is_in_recording_mode() -> bool:
    if _C._len_torch_function_stack() and _C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH):
        return True
    return bool(_C._len_torch_dispatch_stack()) and any(
        _C._get_dispatch_mode(key) is not None for key in _RECORDING_MODES
    )


def is_watched() -> bool:
    """Whether a tracer, a transform or a dispatch mode sees each operator that runs."""
    return bool(_C._len_torch_dispatch_stack()) or is_recording()


def has_saving_hooks() -> bool:
    """Whether the tensors that autograd saves are counted, as they are by `checkpoint`."""
    return torch.is_grad_enabled() and bool(_C._autograd._top_saved_tensors_default_hooks(True))


def has_forward_gradients() -> bool:
    return bool(_forward_ad._current_level >= 0)


def has_tangent(tensor: Tensor) -> bool:
    """Whether a tensor carries a forward-mode gradient."""
    return has_forward_gradients() and _forward_ad.unpack_dual(tensor).tangent is not None


def is_wrapper(tensor: Tensor) -> bool:
    """Whether a tensor's class implements PyTorch's operators itself, as a fake tensor's does."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def without_subclass(tensor: Tensor) -> Tensor:
    """PyTorch's operators would pass a subclass on to their results. A wrapper must stay."""
    if type(tensor) in PLAIN_TYPES or is_wrapper(tensor):
        return tensor
    return tensor.as_subclass(Tensor)


def lacks_memory(tensor: Tensor) -> bool:
    """True for a zero tensor, and for one whose storage has been freed."""
    return not tensor.data_ptr() and bool(tensor.numel())


def real_values(tensor: Tensor) -> Any:
    """The values on the host, for a whole batch under `vmap`. None while a graph is recorded."""
    if _C._is_tracing() or _is_in_recording_mode():
        return None
    with _C._DisableFuncTorch():
        while _C._functorch.is_functorch_wrapped_tensor(tensor):
            if _C._functorch.is_functionaltensor(tensor):
                torch._sync(tensor)  # type: ignore[attr-defined, no-untyped-call]
            tensor = _C._functorch.get_unwrapped(tensor)
        if is_wrapper(tensor) or tensor.is_meta or lacks_memory(tensor):
            return None
        host = tensor.detach().cpu()
        return (host.double() if host.is_floating_point() else host).numpy(force=True)


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def require_strided(tensor: Tensor, name: str) -> None:
    if tensor.is_quantized or tensor.is_nested or tensor.layout is not torch.strided:
        kind = (
            "quantized" if tensor.is_quantized else "nested" if tensor.is_nested else tensor.layout
        )
        raise mismatch(name, f"a {kind} tensor", "a plain strided one")
