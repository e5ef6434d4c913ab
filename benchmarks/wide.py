"""The Wide suite: lines that are several passes in NumPy and PyTorch, and one here."""

from dataclasses import replace
from functools import partial
from itertools import product

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

import restride as rs

from .contests import Writer, compiled, contest
from .harness import Case, Contest, random_array


def on(x: np.ndarray, ours, with_numpy, shape, dtype, **peers) -> Contest:
    """NumPy's result is the expected one."""
    expected = np.empty(shape, dtype)
    with_numpy(expected)
    made = contest(expected, partial(ours, x), NumPy=with_numpy, **peers)
    return replace(made, input_bytes=x.nbytes)


def with_aten(operator, x: np.ndarray, *arguments) -> dict[str, Writer]:
    """PyTorch's operator in its form with `out`, and under `torch.compile`."""
    tensor = torch.from_numpy(x)
    return {
        "PyTorch": lambda out: operator.out(tensor, *arguments, out=torch.from_numpy(out)),
        **compiled(lambda given: operator(given, *arguments), x),
    }


def preprocess() -> Contest:
    x = random_array((32, 640, 640, 3), "u1")
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    columns = [values.reshape(3, 1, 1) for values in (mean, std)]

    def with_numpy(out: np.ndarray) -> None:
        np.divide(x[..., ::-1].transpose(0, 3, 1, 2), np.float32(255), out=out)
        out -= columns[0]
        out /= columns[1]

    def with_torch(out: np.ndarray) -> None:
        y = torch.from_numpy(out).copy_(torch.from_numpy(x).flip(3).permute(0, 3, 1, 2))
        y.div_(255).sub_(torch.from_numpy(columns[0])).div_(torch.from_numpy(columns[1]))

    def in_one_line(images: torch.Tensor, mean: torch.Tensor, std: torch.Tensor) -> torch.Tensor:
        return (images.flip(3).permute(0, 3, 1, 2) / 255 - mean) / std

    # OpenCV subtracts the mean first, and then multiplies by a factor for each channel.
    blob = cv2.dnn.Image2BlobParams()
    blob.mean, blob.scalefactor, blob.swapRB = (255 * mean).tolist(), (1 / 255 / std).tolist(), True
    peers = {
        "PyTorch": with_torch,
        "OpenCV": partial(cv2.dnn.blobFromImagesWithParams, list(x), param=blob),
        **compiled(in_one_line, x, *columns),
    }
    ours = partial(rs.normalize, flip=3, axes=(0, 3, 1, 2), divisor=255, mean=mean, std=std, axis=1)
    made = on(x, ours, with_numpy, (32, 3, 640, 640), "f4", **peers)
    return replace(made, tolerance=1e-5)


def cast_transpose() -> Contest:
    x = random_array((4096, 4096), "f4")
    return on(
        x,
        partial(rs.transpose, dtype="f2"),
        lambda out: np.copyto(out, x.T),
        x.shape,
        "f2",
        PyTorch=lambda out: torch.from_numpy(out).copy_(torch.from_numpy(x).T),
        **compiled(lambda matrix: matrix.T.half(), x),
    )


def byteswap_volume() -> Contest:
    x = random_array((256, 256, 256), ">f4")
    return on(x, partial(rs.transpose, dtype="f4"), lambda out: np.copyto(out, x.T), x.shape, "f4")


def quantize_nhwc() -> Contest:
    x, scale = random_array((32, 64, 56, 56), "f4"), np.float32(0.005)

    def with_numpy(out: np.ndarray) -> None:
        y = x / scale
        np.copyto(out, np.clip(np.rint(y, y) - 100, -128, 127, y).transpose(0, 2, 3, 1), "unsafe")

    def with_torch(out: np.ndarray) -> None:
        y = (torch.from_numpy(x) / scale).round_().sub_(100).clamp_(-128, 127)
        torch.from_numpy(out).copy_(y.permute(0, 2, 3, 1))

    def in_one_line(batch: torch.Tensor) -> torch.Tensor:
        return ((batch / 0.005).round() - 100).clamp(-128, 127).permute(0, 2, 3, 1).to(torch.int8)

    peers = {"PyTorch": with_torch, **compiled(in_one_line, x)}
    ours = partial(rs.quantize, scale=scale, zero_point=-100, axes=(0, 2, 3, 1))
    return replace(on(x, ours, with_numpy, (32, 56, 56, 64), "i1", **peers), tolerance=1)


def unfold(shape: tuple[int, ...], kernel: int, padding: int, stride: int) -> Contest:
    x, window = (
        random_array(shape, "f4"),
        {"kernel_size": kernel, "padding": padding, "stride": stride},
    )

    def with_numpy(out: np.ndarray) -> None:
        padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2)
        patches = sliding_window_view(padded, (kernel, kernel), (2, 3))[:, :, ::stride, ::stride]
        patches = patches.transpose(0, 1, 4, 5, 2, 3)
        np.copyto(out.reshape(patches.shape), patches)

    result = (shape[0], shape[1] * kernel**2, (shape[2] // stride) ** 2)
    peers = with_aten(torch.ops.aten.im2col, x, *[[n, n] for n in (kernel, 1, padding, stride)])
    return on(x, partial(rs.unfold, **window), with_numpy, result, "f4", **peers)


def fold(shape: tuple[int, ...], side: int, kernel: int, padding: int, stride: int) -> Contest:
    x, count = random_array(shape, "f4"), side // stride
    window = {
        "output_size": (side, side),
        "kernel_size": kernel,
        "padding": padding,
        "stride": stride,
    }
    patches = x.reshape(shape[0], -1, kernel, kernel, count, count)

    def with_numpy(out: np.ndarray) -> None:
        total = np.zeros((*out.shape[:2], side + 2 * padding, side + 2 * padding), "f4")
        for row, column in product(range(kernel), repeat=2):
            total[..., row::stride, column::stride][..., :count, :count] += patches[
                :, :, row, column
            ]
        np.copyto(out, total[..., padding:, padding:][..., :side, :side])

    result = (*patches.shape[:2], side, side)
    pairs = [[n, n] for n in (side, kernel, 1, padding, stride)]
    peers = with_aten(torch.ops.aten.col2im, x, *pairs)
    made = on(x, partial(rs.fold, **window), with_numpy, result, "f4", **peers)
    return replace(made, tolerance=1e-5)


def pad_reflect() -> Contest:
    x, widths = random_array((16, 64, 128, 128), "f4"), [(0, 0), (0, 0), (3, 3), (3, 3)]

    def with_numpy(out: np.ndarray) -> None:
        """What `np.pad` does, but into `out`, which it does not take."""
        rows = out[..., 3:-3, :]
        rows[..., 3:-3], rows[..., :3], rows[..., -3:] = x, x[..., 3:0:-1], x[..., -2:-5:-1]
        out[..., :3, :], out[..., -3:, :] = rows[..., 3:0:-1, :], rows[..., -2:-5:-1, :]

    return on(
        x,
        partial(rs.pad, pad_width=widths, mode="reflect"),
        with_numpy,
        (16, 64, 134, 134),
        "f4",
        **with_aten(torch.ops.aten.reflection_pad2d, x, [3] * 4),
    )


def concat_alpha() -> Contest:
    parts = [random_array((2160, 3840, channels), "u1") for channels in (3, 1)]
    tensors = [torch.from_numpy(part) for part in parts]
    return contest(
        np.concatenate(parts, -1),
        partial(rs.concat, parts, -1),
        NumPy=lambda out: np.concatenate(parts, -1, out),
        PyTorch=lambda out: torch.cat(tensors, -1, out=torch.from_numpy(out)),
        OpenCV=lambda out: cv2.merge(parts, out),
        **compiled(lambda *given: torch.cat(given, -1), *parts),
    )


_CASES = {
    "preprocess": preprocess,
    "cast_transpose": cast_transpose,
    "byteswap_volume": byteswap_volume,
    "quantize_nhwc": quantize_nhwc,
    "unfold_3x3": partial(unfold, (8, 64, 56, 56), 3, 1, 1),
    "unfold_7x7_s2": partial(unfold, (8, 3, 224, 224), 7, 3, 2),
    "fold_3x3": partial(fold, (8, 576, 3136), 56, 3, 1, 1),
    "fold_2x2_s2": partial(fold, (1, 64, 33856), 368, 2, 0, 2),
    "pad_reflect": pad_reflect,
    "concat_alpha": concat_alpha,
}
CASES = [Case(name, prepare) for name, prepare in _CASES.items()]
