"""Rearranges tensors at the speed of memory."""

import typing as _typing

from ._api.conversions import dequantize, normalize, quantize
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
from ._api.products import conv2d, matmul, pack, pack_filters
from ._api.status import Status
from ._api.tensor_info import Quantization, TensorInfo
from ._api.wider_family import (
    concat,
    flip,
    fold,
    im2col,
    interleave_4x4,
    pad,
    rearrange,
    tile,
    unfold,
    unstack,
)
from ._backends.cpu.runtime.thread_count import get_num_threads, set_num_threads
from ._dispatch.devices import devices
from ._dispatch.plan import Plan
from ._ir.window import Window
from ._support.errors import DeviceError, ValidationError

if _typing.TYPE_CHECKING:
    from . import files, kernels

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
    "concat",
    "conv2d",
    "copy",
    "dequantize",
    "devices",
    "empty",
    "files",
    "flip",
    "fold",
    "get_num_threads",
    "im2col",
    "interleave_4x4",
    "kernels",
    "matmul",
    "matrix_transpose",
    "normalize",
    "pack",
    "pack_filters",
    "pad",
    "parallel_for",
    "quantize",
    "rearrange",
    "reshape",
    "set_num_threads",
    "stack",
    "tile",
    "transpose",
    "transpose_1xw",
    "unfold",
    "unstack",
]


def __getattr__(name: str) -> object:
    """Loads the two submodules on first use, which keeps the import short."""
    if name not in ("files", "kernels"):
        raise AttributeError(f"module 'restride' has no attribute {name!r}")
    __import__(f"restride.{name}")
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
