"""What PyTorch is doing around a call."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_C: Any = torch._C
_forward_ad: Any = torch.autograd.forward_ad
_RECORDING_MODES = (
    _C._TorchDispatchModeKey.PROXY,
    _C._TorchDispatchModeKey.FAKE,
    _C._TorchDispatchModeKey.FUNCTIONAL,
)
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
    if _C._is_tracing() or _C._are_functorch_transforms_active():
        return True
    if _C._len_torch_function_stack() and _C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH):
        return True
    return bool(_C._len_torch_dispatch_stack()) and any(
        _C._get_dispatch_mode(key) is not None for key in _RECORDING_MODES
    )


def has_forward_gradients() -> bool:
    return bool(_forward_ad._current_level >= 0)


def has_tangent(tensor: Tensor) -> bool:
    """Whether a tensor carries a forward-mode gradient."""
    return has_forward_gradients() and _forward_ad.unpack_dual(tensor).tangent is not None


def is_wrapper(tensor: Tensor) -> bool:
    """Whether a tensor's class implements PyTorch's operators itself, as a fake tensor's does."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()
