"""The GPU suite. A case is written once for restride and once for each peer that has it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import restride as rs


class GpuCase(NamedTuple):
    """`view` and `generic` must work on the arrays of every library; `generic` gets its module."""

    shapes: list[tuple[int, ...]]
    dtype: torch.dtype
    ours: Callable[..., Any]
    with_torch: Callable[..., torch.Tensor]  # May give a view, which is then copied.
    generic: Callable[..., Any] | None = None
    view: Callable[[Any], Any] = lambda x: x
    # Where PyTorch's arithmetic differs: what restride must give, and how far a peer may be off.
    exact: Callable[..., torch.Tensor] | None = None
    tolerance: float = 0.0


def permutation(shape: tuple[int, ...], dtype: torch.dtype, axes: tuple[int, ...]) -> GpuCase:
    ours = partial(rs.transpose, axes=axes)
    return GpuCase([shape], dtype, ours, lambda x: x.permute(axes), lambda xp, x: x.transpose(axes))


F32, F16, U8 = torch.float32, torch.float16, torch.uint8

PERMUTATIONS = {
    "square_f32": permutation((16384, 16384), F32, (1, 0)),
    "odd_f32": permutation((16381, 16387), F32, (1, 0)),
    "wide_f16": permutation((16384, 32768), F16, (1, 0)),
    "square_u8": permutation((32768, 32768), U8, (1, 0)),
    "odd_u8": permutation((32771, 32749), U8, (1, 0)),
    "nchw_to_nhwc": permutation((256, 256, 56, 56), F16, (0, 2, 3, 1)),
    "nhwc_to_nchw_u8": permutation((128, 1080, 1920, 3), U8, (0, 3, 1, 2)),
    "rgb_to_nhwc": permutation((32, 3, 1080, 1920), F32, (0, 2, 3, 1)),
    "heads": permutation((32, 4096, 32, 64), F16, (0, 2, 1, 3)),
    "patchify": permutation((1024, 3, 14, 16, 14, 16), F16, (0, 2, 4, 3, 5, 1)),
    "pixel_shuffle": permutation((16, 64, 2, 2, 270, 480), F16, (0, 1, 4, 2, 5, 3)),
    "reverse_6d": permutation((32, 15, 15, 15, 15, 112), F32, (5, 4, 3, 2, 1, 0)),
}

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WINDOW = {"kernel_size": 3, "padding": 1}


# PyTorch multiplies by a Python number's reciprocal; it truly divides only by a tensor.
CONSTANTS = [
    torch.tensor(values, device="cuda").view(-1, 1, 1) for values in (255.0, MEAN, STD, 0.01)
]


def preprocess(x: torch.Tensor) -> torch.Tensor:
    return (x.flip(3).permute(0, 3, 1, 2) / CONSTANTS[0] - CONSTANTS[1]) / CONSTANTS[2]


def to_float8(x: torch.Tensor) -> torch.Tensor:
    return (x.T.float() / CONSTANTS[3][0]).clamp(-448, 448).to(torch.float8_e4m3fn)


def fold_in_order(x: torch.Tensor) -> torch.Tensor:
    total = x.new_zeros(64, 64, 114, 114)
    for offset, patch in enumerate(x.view(64, 64, 9, 112, 112).unbind(2)):
        total[..., offset // 3 :, offset % 3 :][..., :112, :112] += patch
    return total[..., 1:-1, 1:-1]


OTHERS = {
    "stack_last": GpuCase(
        [(1 << 25,)] * 4,
        F16,
        lambda *arrays, out: rs.stack(arrays, -1, out=out),
        lambda *arrays: torch.stack(arrays, -1),
        lambda xp, *arrays: xp.stack(arrays, -1),
    ),
    "col2im": GpuCase(
        [(128, 12544, 64)],
        F32,
        partial(rs.col2im, size=(112, 112)),
        lambda x: x.mT.unflatten(2, (112, 112)),
        lambda xp, x: x.transpose(0, 2, 1).reshape(128, 64, 112, 112),
    ),
    "transpose_1xw": GpuCase(
        [(16384, 16384)],
        F16,
        rs.transpose_1xw,
        lambda b: b.unflatten(1, (-1, 8)).transpose(0, 1),
        lambda xp, b: b.reshape(16384, -1, 8).transpose(1, 0, 2),
    ),
    "reshape_padded": GpuCase(
        [(512, 256, 30, 32)],
        F32,
        partial(rs.reshape, shape=(512, -1)),
        lambda x: x,
        view=lambda x: x[:, :, 1:29, 1:29],
    ),
    "preprocess": GpuCase(
        [(128, 640, 640, 3)],
        U8,
        partial(rs.normalize, flip=3, axes=(0, 3, 1, 2), divisor=255, mean=MEAN, std=STD, axis=1),
        preprocess,
        tolerance=1e-5,
    ),
    "unfold_3x3": GpuCase(
        [(64, 64, 112, 112)], F16, partial(rs.unfold, **WINDOW), partial(F.unfold, **WINDOW)
    ),
    "fold_3x3": GpuCase(
        [(64, 576, 12544)],
        F16,
        partial(rs.fold, output_size=(112, 112), **WINDOW),
        partial(F.fold, output_size=(112, 112), **WINDOW),
        exact=fold_in_order,
        tolerance=0.05,
    ),
    "quantize_float8": GpuCase(
        [(16384, 16384)],
        torch.bfloat16,
        partial(rs.quantize, scale=0.01, axes=(1, 0), dtype="float8_e4m3fn"),
        to_float8,
        tolerance=0.15,
    ),
}
# The result's shape, where the peers' lines leave the last reshape out because it is free.
RESULT_SHAPES = {"transpose_1xw": (2048, -1), "reshape_padded": (512, -1)}
