"""The cases of the Chains suite. Each is an ordinary NumPy function, with its PyTorch twin."""

from collections.abc import Callable
from itertools import cycle
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional

import restride as rs

from .harness import random_array

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


class Work(NamedTuple):
    function: Callable[..., Any]  # Of the inputs, wrapped or not.
    inputs: list[np.ndarray]
    one_by_one: Callable[..., Any]  # With restride's functions, and NumPy's where it has none.
    with_torch: Callable[..., torch.Tensor]
    share_read: float = 1  # Of the inputs' bytes.
    ordinary: int = 0  # How many of the last inputs are never wrapped.
    renew: Callable[[], None] = lambda: None  # It draws what changes from call to call.


def letterbox(scale: float) -> Work:
    width = int(1280 * scale)
    height, border = width * 9 // 16, width * 7 // 32
    widths = (border, border), (0, 0), (0, 0)

    def function(photo: Any) -> Any:
        x = np.pad(photo[:, :, ::-1], widths, constant_values=114)
        return (x.astype(np.float32) / 255).transpose(2, 0, 1)

    def one_by_one(photo: Any) -> Any:
        x = rs.pad(photo[:, :, ::-1], widths, constant_values=114)
        return rs.normalize(x, divisor=255, axes=(2, 0, 1))

    def with_torch(photo: torch.Tensor) -> torch.Tensor:
        x = functional.pad(photo.flip(2), (0, 0, 0, 0, border, border), value=114)
        return (x.float() / 255).permute(2, 0, 1)

    return Work(function, [random_array((height, width, 3), "u1")], one_by_one, with_torch)


def augment(scale: float) -> Work:
    rng, side = np.random.default_rng(0), int(224 * scale)
    sizes = rng.integers(side + 32, 2 * side + 32, (32, 2))
    photos = [random_array((*size, 3), "u1", seed) for seed, size in enumerate(sizes)]
    draws = cycle(rng.integers(0, [32, 32, 2], (5000, 32, 3)).tolist())
    places = next(draws)[:]

    def renew() -> None:
        places[:] = next(draws)

    def crops(photos: Any) -> list[Any]:
        boxes = zip(photos, places, strict=True)
        parts = [(photo[y : y + side, x : x + side], flip) for photo, (y, x, flip) in boxes]
        return [part[:, ::-1] if flip else part for part, flip in parts]

    def function(*photos: Any) -> Any:
        x = (np.stack(crops(photos)).astype(np.float32) / 255 - MEAN) / STD
        return x.transpose(0, 3, 1, 2).astype(np.float16)

    def one_by_one(*photos: Any) -> Any:
        options: Any = {"divisor": 255, "mean": MEAN, "std": STD, "dtype": "float16"}
        return rs.normalize(crops(photos), axes=(0, 3, 1, 2), axis=1, **options)

    fixed = places[:]  # New offsets would make torch.compile compile again.

    def with_torch(*photos: torch.Tensor) -> torch.Tensor:
        boxes = zip(photos, fixed, strict=True)
        parts = [(photo[y : y + side, x : x + side], flip) for photo, (y, x, flip) in boxes]
        x = torch.stack([part.flip(1) if flip else part for part, flip in parts])
        mean, std = (x.new_tensor(own.tolist(), dtype=torch.float32) for own in (MEAN, STD))
        return ((x.float() / 255 - mean) / std).permute(0, 3, 1, 2).half()

    share = 32 * side * side * 3 / sum(photo.nbytes for photo in photos)
    return Work(function, photos, one_by_one, with_torch, share, renew=renew)


def ct_window(scale: float) -> Work:
    side = int(208 * scale ** (2 / 3))
    volume = (random_array((side * 2 // 3, side, side), "i2") >> 4).T
    inner = slice(side // 16, -side // 16)

    def function(volume: Any) -> Any:
        x = np.flip(volume, 0)[inner, inner].clip(-160, 240)
        return ((x - 40) / 200).astype(np.float32)

    def one_by_one(volume: Any) -> Any:
        x = rs.copy(volume[::-1][inner, inner]).clip(-160, 240)
        return rs.normalize(x, mean=40, std=200)

    def with_torch(volume: torch.Tensor) -> torch.Tensor:
        return ((volume.flip(0)[inner, inner].clamp(-160, 240) - 40).double() / 200).float()

    return Work(function, [volume], one_by_one, with_torch, (len(range(side)[inner]) / side) ** 2)


def swin(scale: float) -> Work:
    side = int(120 * scale) // 7 * 7 + 4
    count, widths = (side + 3) // 7, ((0, 0), (0, 3), (0, 3), (0, 0))
    split = (2, count, 7, count, 7, 96)

    def function(x: Any) -> Any:
        x = np.roll(np.pad(x, widths), (-3, -3), (1, 2))
        return x.reshape(split).transpose(0, 1, 3, 2, 4, 5).reshape(-1, 49, 96).astype(np.float16)

    def one_by_one(x: Any) -> Any:
        x = rs.roll(rs.pad(x, widths), (-3, -3), (1, 2))
        return rs.rearrange(x, "b (h p) (w q) c -> (b h w) (p q) c", p=7, q=7, dtype="float16")

    def with_torch(x: torch.Tensor) -> torch.Tensor:
        x = functional.pad(x, (0, 0, 0, 3, 0, 3)).roll((-3, -3), (1, 2))
        return x.reshape(split).permute(0, 1, 3, 2, 4, 5).reshape(-1, 49, 96).half()

    return Work(function, [random_array((2, side, side, 96), "f4")], one_by_one, with_torch)


def qkv(scale: float) -> Work:
    heads = max(round(14 * scale), 2)
    width, narrow = 64 * heads, ml_dtypes.bfloat16

    def function(*weights: Any) -> Any:
        x = np.concatenate([weight.reshape(heads, 64, width) for weight in weights], 1)
        return (x.transpose(2, 0, 1) * 0.125).astype(narrow)

    def one_by_one(*weights: Any) -> Any:
        x = rs.concat([weight.reshape(heads, 64, width) for weight in weights], 1)
        return rs.dequantize(x, 0.125, axes=(2, 0, 1), dtype=narrow)

    def with_torch(*weights: torch.Tensor) -> torch.Tensor:
        x = torch.cat([weight.reshape(heads, 64, width) for weight in weights], 1)
        return (x.permute(2, 0, 1) * 0.125).bfloat16()

    weights = [random_array((width, width), "f4", seed) for seed in range(3)]
    return Work(function, weights, one_by_one, with_torch)


def lookup(scale: float) -> Work:
    count, rng = int(1024 * scale**2), np.random.default_rng(0)
    data, mean = random_array((50_000, 32, 32, 3), "u1"), random_array((32, 32, 3), "f4")
    rows = rng.integers(0, len(data), count)

    def function(data: Any, rows: Any, mean: Any) -> Any:
        return (data[rows].astype(np.float32) / 255 - mean).transpose(0, 3, 1, 2)

    def one_by_one(data: Any, rows: Any, mean: Any) -> Any:
        options: Any = {"divisor": 255, "mean": mean.transpose(2, 0, 1), "axes": (0, 3, 1, 2)}
        return rs.normalize(rs.take(data, rows, 0), **options)

    def with_torch(data: torch.Tensor, rows: torch.Tensor, mean: torch.Tensor) -> torch.Tensor:
        return (data[rows].float() / 255 - mean).permute(0, 3, 1, 2)

    return Work(function, [data, rows, mean], one_by_one, with_torch, count / len(data), 2)


def video(scale: float) -> Work:
    height, width = int(360 * scale), int(480 * scale)
    widths = (0, 0), (8, 8), (8, 8), (0, 0)

    def function(frames: Any) -> Any:
        return np.pad(np.rot90(frames[::2], 1, (1, 2)), widths, "reflect").transpose(0, 3, 1, 2)

    def one_by_one(frames: Any) -> Any:
        x = rs.pad(np.rot90(frames[::2], 1, (1, 2)), widths, "reflect")
        return rs.transpose(x, (0, 3, 1, 2))

    def with_torch(frames: torch.Tensor) -> torch.Tensor:
        return functional.pad(frames[::2].rot90(1, (1, 2)).permute(0, 3, 1, 2), [8] * 4, "reflect")

    return Work(function, [random_array((32, height, width, 3), "u1")], one_by_one, with_torch, 0.5)


def to_pixels(scale: float) -> Work:
    def function(image: Any) -> Any:
        return (image * 127.5 + 127.5).round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0)

    def one_by_one(image: Any) -> Any:
        return rs.quantize(rs.dequantize(image, 127.5, offset=127.5), 1, dtype="u1", axes=(1, 2, 0))

    def with_torch(image: torch.Tensor) -> torch.Tensor:
        return (image * 127.5 + 127.5).round().clamp(0, 255).to(torch.uint8).permute(1, 2, 0)

    image = random_array((3, int(900 * scale), int(1200 * scale)), "f4") * 2.2 - 1.1
    return Work(function, [image], one_by_one, with_torch)


CASES = [letterbox, augment, ct_window, swin, qkv, lookup, video, to_pixels]
# Of each side. At 1, a case reads and writes about 16 MiB.
SCALES, OTHER_SCALES = (0.2, 0.6, 1.7), (0.3, 1.0, 1.4)
