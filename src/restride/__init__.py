"""Rearranges tensors at the speed of memory."""

from . import kernels
from ._api.five_kernels import (
    col2im,
    copy,
    matrix_transpose,
    reshape,
    stack,
    transpose,
    transpose_1xw,
)
from ._api.memory import empty
from ._api.parallel import parallel_for
from ._core.errors import DeviceError, ValidationError
from ._core.status import Status
from ._core.tensor_info import Quantization, TensorInfo
from ._core.window import Window
from ._jit.thread_count import get_num_threads, set_num_threads
from ._runtime.devices import devices
from ._runtime.plan import Plan

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "Plan",
    "Quantization",
    "Status",
    "TensorInfo",
    "ValidationError",
    "Window",
    "col2im",
    "copy",
    "devices",
    "empty",
    "get_num_threads",
    "kernels",
    "matrix_transpose",
    "parallel_for",
    "reshape",
    "set_num_threads",
    "stack",
    "transpose",
    "transpose_1xw",
]
