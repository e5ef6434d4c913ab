"""The Core suite: the moves that people make most, at their usual sizes."""

from functools import partial

import cv2
import numpy as np
import torch
import torch.nn.functional as F

import restride as rs

from . import onednn
from .contests import assignments, compiled, contest, permutation
from .harness import Case, Contest, random_array


def cv_matrices(x: np.ndarray, out: np.ndarray) -> None:
    """Transposes each matrix of a batch. OpenCV moves halves as 16-bit integers."""
    if x.dtype == np.float16:
        x, out = x.view(np.uint16), out.view(np.uint16)
    rows, columns = x.shape[-2:]
    for src, dst in zip(x.reshape(-1, rows, columns), out.reshape(-1, columns, rows), strict=True):
        cv2.transpose(src, dst)


def cv_channels_last(x: np.ndarray, out: np.ndarray) -> None:
    cv_matrices(x.reshape(*x.shape[:2], -1), out)


def bgr_to_rgb() -> Contest:
    x = random_array((1371, 2048, 3), "u1")
    tensor, order = torch.from_numpy(x), torch.tensor([2, 1, 0])
    return contest(
        x[..., ::-1].copy(),
        partial(rs.copy, x[..., ::-1]),
        NumPy=lambda out: np.copyto(out, x[..., ::-1]),
        PyTorch=lambda out: torch.index_select(tensor, 2, order, out=torch.from_numpy(out)),
        OpenCV=lambda out: cv2.cvtColor(x, cv2.COLOR_BGR2RGB, out),
        **compiled(lambda image: image.flip(2), x),
    )


def stack(count: int, shape: tuple[int, ...], dtype: str, axis: int) -> Contest:
    arrays = [random_array(shape, dtype, seed) for seed in range(count)]
    tensors = [torch.from_numpy(array) for array in arrays]
    return contest(
        np.stack(arrays, axis),
        partial(rs.stack, arrays, axis),
        NumPy=lambda out: np.stack(arrays, axis, out=out),
        PyTorch=lambda out: torch.stack(tensors, axis, out=torch.from_numpy(out)),
        **({"OpenCV": lambda out: cv2.merge(arrays, out)} if axis == -1 else {}),
        # Thousands of inputs would take many minutes to compile.
        **(compiled(lambda *parts: torch.stack(parts, axis), *arrays) if count < 100 else {}),
    )


def col2im(shape: tuple[int, ...], dtype: str, size: tuple[int, int]) -> Contest:
    x = random_array(shape, dtype)
    return contest(
        x.mT.reshape(shape[0], -1, *size).copy(),
        partial(rs.col2im, x, size),
        **assignments(x.mT),
        **onednn.reorder(x.mT),
        **compiled(lambda rows: rows.mT, x),
        OpenCV=partial(cv_matrices, x),
    )


def pack(shape: tuple[int, int], dtype: str) -> Contest:
    b = random_array(shape, dtype)
    rows, width = shape[0], 16 // b.itemsize
    whole, rest = divmod(shape[1], width)
    body = b[:, : whole * width].reshape(rows, whole, width).swapaxes(0, 1)

    def with_last_panel(write_body):
        def write(out: np.ndarray) -> None:
            write_body(out[:whole])
            if rest:
                last = out[whole].reshape(rows, width)
                last[:, :rest], last[:, rest:] = b[:, -rest:], 0

        return write

    def panels(matrix: torch.Tensor) -> torch.Tensor:
        return F.pad(matrix, (0, -shape[1] % width)).view(rows, -1, width).transpose(0, 1)

    peers = assignments(body) | onednn.reorder(body)
    padded = np.pad(b, [(0, 0), (0, -shape[1] % width)])
    return contest(
        padded.reshape(rows, -1, width).swapaxes(0, 1).reshape(-1, rows * width),
        partial(rs.transpose_1xw, b),
        **{name: with_last_panel(write) for name, write in peers.items()},
        **compiled(panels, b),
    )


def reshape_padded() -> Contest:
    x = random_array((64, 256, 30, 32), "f4")[..., 1:29, 1:29]
    return contest(
        x.reshape(64, -1),
        partial(rs.reshape, x, (64, -1)),
        **assignments(x),
        **onednn.reorder(x),
        **compiled(lambda crop: crop, x),
    )


def permuting(*arguments):
    return partial(permutation, *arguments, with_compiler=True)


_CASES = {
    "square_f32": permuting((8192, 8192), "f4", (1, 0), cv_matrices),
    "odd_f32": permuting((4099, 5003), "f4", (1, 0), cv_matrices),
    "cached_f32": permuting((720, 1000), "f4", (1, 0), cv_matrices),
    "weights_f16": permuting((4096, 11008), "f2", (1, 0), cv_matrices),
    "experts_u8": permuting((8, 2048, 5120), "u1", (0, 2, 1), cv_matrices),
    "hwc_to_chw": permuting((2160, 3840, 3), "u1", (2, 0, 1), lambda x, y: cv2.split(x, list(y))),
    "chw_to_hwc": permuting((3, 1080, 1920), "f4", (1, 2, 0), lambda x, y: cv2.merge(list(x), y)),
    "photo_transpose": permuting((3000, 4000, 3), "u1", (1, 0, 2), cv2.transpose),
    "nchw_to_nhwc": permuting((32, 64, 56, 56), "f4", (0, 2, 3, 1), cv_channels_last),
    "volume_f_to_c": permuting((256, 512, 512), "i2", (2, 1, 0)),
    "reverse_4d_f64": permuting((61, 59, 63, 57), "f8", (3, 2, 1, 0)),
    "heads": permuting((8, 2048, 32, 64), "f2", (0, 2, 1, 3)),
    "patchify": permuting((32, 3, 16, 14, 16, 14), "f4", (0, 2, 4, 3, 5, 1)),
    "pixel_shuffle": permuting((4, 16, 2, 2, 270, 480), "f2", (0, 1, 4, 2, 5, 3)),
    "qubits": permuting((2,) * 22, "c8", tuple((7 * i + 3) % 22 for i in range(22))),
    "bgr_to_rgb": bgr_to_rgb,
    "stack_planes": partial(stack, 3, (2160, 3840), "u1", -1),
    "stack_batch": partial(stack, 64, (3, 224, 224), "f4", 0),
    "stack_many": partial(stack, 10240, (22,), "f4", 0),
    "col2im_f32": partial(col2im, (8, 12544, 64), "f4", (112, 112)),
    "col2im_u8": partial(col2im, (32, 784, 233), "u1", (28, 28)),
    "pack_f32": partial(pack, (4096, 4096), "f4"),
    "pack_i8": partial(pack, (4096, 4099), "i1"),
    "reshape_padded": reshape_padded,
}
CASES = [Case(name, prepare) for name, prepare in _CASES.items()]
