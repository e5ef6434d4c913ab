"""Rearranges tensors at the speed of memory."""

from . import checkpoints, files, images, kernels
from ._api.conversions import dequantize, normalize, quantize
from ._api.explain import explain
from ._api.indexing import repeat, roll, take, take_along_axis
from ._api.joining import concat, pad, pad_stack, split, stack, tile, unstack
from ._api.layout import (
    copy,
    flip,
    interleave_4x4,
    matrix_transpose,
    rearrange,
    reshape,
    transpose,
    transpose_1xw,
)
from ._api.low_bits import calibrate, pack_bits, unpack_bits
from ._api.memory import empty, release_memory
from ._api.parallel import parallel_for
from ._api.patches import col2im, fold, im2col, unfold
from ._api.plans import Plan
from ._api.products import conv2d, matmul, pack, pack_filters
from ._api.resizing import resize
from ._api.status import Status
from ._api.tensor_info import Quantization, TensorInfo
from ._dispatch.devices import devices
from ._dispatch.mode import get_jit, set_jit
from ._ir.window import Window
from ._lazy.array import Lazy
from ._lazy.recorded import lazy
from ._ops.low_bits.bits import Bits
from ._support.errors import DeviceError, ValidationError
from ._support.thread_count import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Bits",
    "DeviceError",
    "Lazy",
    "Plan",
    "Quantization",
    "Status",
    "TensorInfo",
    "ValidationError",
    "Window",
    "calibrate",
    "checkpoints",
    "col2im",
    "concat",
    "conv2d",
    "copy",
    "dequantize",
    "devices",
    "empty",
    "explain",
    "files",
    "flip",
    "fold",
    "get_jit",
    "get_num_threads",
    "im2col",
    "images",
    "interleave_4x4",
    "kernels",
    "lazy",
    "matmul",
    "matrix_transpose",
    "normalize",
    "pack",
    "pack_bits",
    "pack_filters",
    "pad",
    "pad_stack",
    "parallel_for",
    "quantize",
    "rearrange",
    "release_memory",
    "repeat",
    "reshape",
    "resize",
    "roll",
    "set_jit",
    "set_num_threads",
    "split",
    "stack",
    "take",
    "take_along_axis",
    "tile",
    "transpose",
    "transpose_1xw",
    "unfold",
    "unpack_bits",
    "unstack",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
