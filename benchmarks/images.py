"""The Images suite: resizing real photographs and volumes, and making batches of them.

Photographs take one thread, and volumes take as many as each library likes. Every contender makes a
new result. A batch has new sizes at each call. `examples/data_loader.py` times the whole loader.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from statistics import geometric_mean
from typing import Any

import cv2
import numpy as np
import torch
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from PIL import Image
from rich import box
from rich.table import Table
from scipy import ndimage
from skimage import data
from torch.nn.functional import interpolate

import restride as rs

from .harness import OURS, Call, best_times, limited_to, warm_up

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
_FAST_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom", "lanczos": "lanczos3"}
# The sizes before and after, the channels, and the method.
_RESIZES: list[tuple[tuple[int, int], tuple[int, int], int, str]] = [
    ((375, 500), (224, 224), 3, "bilinear"),
    ((480, 640), (256, 341), 3, "bicubic"),
    ((1080, 1920), (360, 640), 3, "bilinear"),
    ((3000, 4000), (448, 597), 3, "bicubic"),
    ((480, 640), (896, 1194), 3, "bicubic"),
    ((1500, 1000), (384, 384), 3, "bilinear"),
    ((1024, 1280), (400, 500), 1, "bilinear"),
    ((768, 1024), (300, 400), 3, "lanczos"),
]


def _photograph(height: int, width: int) -> np.ndarray:
    whole = np.tile(data.hubble_deep_field(), (height // 872 + 1, width // 1000 + 1, 1))
    return whole[:height, :width].copy()


def _timed(calls: dict[str, Call], rounds: int, check: Callable[[], bool]) -> dict[str, float]:
    is_right = check()
    warm_up(calls[OURS], 0.7)
    times = best_times(calls, rounds)
    if not (is_right and check()):
        raise SystemExit(f"{OURS} gave a wrong result")
    return times


def _resize(x: np.ndarray, size: tuple[int, int], method: str, rounds: int) -> dict[str, float]:
    image, filter_ = Image.fromarray(x), Image.Resampling[method.upper()]
    tensor = torch.from_numpy(x.reshape(1, *x.shape[:2], -1)).permute(0, 3, 1, 2)
    kind = PixelType.U8x3 if x.ndim == 3 else PixelType.U8
    source, resizer = ImageData(*image.size, kind, x.tobytes()), Resizer()
    options = ResizeOptions(ResizeAlg.convolution(getattr(FilterType, _FAST_FILTERS[method])))
    calls: dict[str, Call] = {
        OURS: partial(rs.resize, x, {0: size[0], 1: size[1]}, method),
        "Pillow": partial(image.resize, size[::-1], filter_),
        "fast_image_resize": lambda: resizer.resize(source, ImageData(*size[::-1], kind), options),
    }
    if method != "lanczos":
        calls["PyTorch"] = partial(interpolate, tensor, size, mode=method, antialias=True)
    return _timed(calls, rounds, lambda: np.array_equal(calls[OURS](), calls["Pillow"]()))


def _plain(x: np.ndarray, size: tuple[int, int], method: str, rounds: int) -> dict[str, float]:
    flag = cv2.INTER_LINEAR if method == "bilinear" else cv2.INTER_CUBIC
    calls: dict[str, Call] = {
        OURS: partial(rs.resize, x, {0: size[0], 1: size[1]}, method, antialias=False),
        "OpenCV": partial(cv2.resize, x, size[::-1], interpolation=flag),
    }
    # Where a cubic overshoots, OpenCV does not clip between its two passes.
    return _timed(calls, rounds, lambda: cv2.absdiff(calls[OURS](), calls["OpenCV"]()).mean() < 0.5)


def _floats(
    shape: tuple[int, ...], size: tuple[int, ...], dtype: str, rounds: int
) -> dict[str, float]:
    """A volume has no antialias, which `interpolate` lacks there. int16 goes through float32."""
    x = (np.random.default_rng(0).random(shape) * 1000).astype(dtype)
    tensor, is_volume = torch.from_numpy(x)[None], len(size) == 3
    wanted = (*shape[: len(shape) - len(size)], *size)

    def with_torch() -> torch.Tensor:
        if not is_volume:
            return interpolate(tensor, size, mode="bilinear", antialias=True)[0]
        y = interpolate(tensor[None].float(), size, mode="trilinear")[0, 0]
        return y if dtype == "f4" else y.round_().to(tensor.dtype)

    calls: dict[str, Call] = {
        OURS: partial(rs.resize, x, wanted, antialias=not is_volume),
        "PyTorch": with_torch,
    }
    if is_volume:
        factors = np.divide(size, shape)
        calls["SciPy"] = partial(ndimage.zoom, x, factors, order=1, mode="nearest", grid_mode=True)
    return _timed(calls, min(rounds, 2), lambda: np.allclose(calls[OURS](), with_torch(), 0, 1))


def _normalized(images: list[Any], dtype: str) -> np.ndarray:
    x = np.stack(images).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    x /= 255
    x -= MEAN[:, None, None]
    x /= STD[:, None, None]
    return x.astype(dtype, copy=False)


def _batches(is_training: bool, rounds: int) -> dict[str, float]:
    whole, rng = _photograph(700, 700), np.random.default_rng(0)
    arrays = [whole[:h, :w].copy() for h, w in rng.integers(300, 701, (500, 2))]
    images, turns = list(map(Image.fromarray, arrays)), count()

    def drawn(seed: int) -> tuple[list[int], list[Any], list[bool]]:
        """The sizes are new, while each batch has about as many pixels."""
        rng = np.random.default_rng(seed)
        picks = rng.integers(0, len(arrays), 32).tolist()
        sizes = np.array([arrays[at].shape[:2] for at in picks])
        extents = (sizes * rng.uniform(0.5, 1, (32, 2))).astype(int)
        boxes = np.hstack([rng.integers(sizes - extents + 1), extents]).tolist()
        return picks, boxes, (rng.random(32) < 0.5).tolist()

    draws = [drawn(seed) for seed in range(1500)]

    def ours(turn: int) -> np.ndarray:
        picks, boxes, flips = draws[turn % len(draws)]
        options: Any = {"boxes": boxes, "flips": flips, "dtype": "float16"}
        options = options if is_training else {"fit": 256, "method": "bicubic"}
        return rs.images.prepare([arrays[at] for at in picks], 224, mean=MEAN, std=STD, **options)

    def one(image: Image.Image, box: list[int], flips: bool) -> Image.Image:
        if is_training:
            top, left, height, width = box
            image = image.crop((left, top, left + width, top + height))
            image = image.resize((224, 224), Image.Resampling.BILINEAR)
            return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flips else image
        width, height = (int(256 * side / min(image.size)) for side in image.size)
        left, top = (width - 224) // 2, (height - 224) // 2
        image = image.resize((width, height), Image.Resampling.BICUBIC)
        return image.crop((left, top, left + 224, top + 224))

    def with_pillow(turn: int) -> np.ndarray:
        picks, boxes, flips = draws[turn % len(draws)]
        small = list(map(one, [images[at] for at in picks], boxes, flips))
        return _normalized(small, "f2" if is_training else "f4")

    calls: dict[str, Call] = {
        OURS: lambda: ours(next(turns)),
        "Pillow": lambda: with_pillow(next(turns)),
    }
    return _timed(calls, 2 * rounds, lambda: np.array_equal(ours(7), with_pillow(7)))


def _detect(rounds: int) -> dict[str, float]:
    frames = [_photograph(*size) for size in [(720, 1280), (1080, 1920)] * 8]

    def with_opencv() -> np.ndarray:
        batch = np.full((len(frames), 3, 640, 640), np.float32(114) / 255)
        for row, frame in zip(batch, frames, strict=True):
            planes = cv2.split(cv2.resize(frame, (640, 360)))[::-1]
            for into, plane in zip(row[:, 140:500], planes, strict=True):
                np.divide(plane, np.float32(255), into)
        return batch

    options: Any = {"fit": "contain", "fill": 114, "bgr": True, "antialias": False}
    calls: dict[str, Call] = {
        OURS: partial(rs.images.prepare, frames, 640, **options),
        "OpenCV": with_opencv,
    }
    return _timed(calls, rounds, lambda: np.allclose(calls[OURS](), with_opencv(), 0, 1.01 / 255))


def _cases(rounds: int) -> Iterator[tuple[str, str, Callable[[], dict[str, float]]]]:
    for group, function in (("resize", _resize), ("no antialias", _plain)):
        for before, after, channels, method in _RESIZES[: None if group == "resize" else 5]:
            x = _photograph(*before)
            x, grey = (x, "") if channels == 3 else (x[..., 0].copy(), ", grey")
            name = f"{before[0]} x {before[1]} to {after[0]} x {after[1]}, {method}{grey}"
            yield group, name, partial(function, x, after, method, rounds)
    yield (
        "float32",
        "3 x 720 x 1280 to 288 x 512",
        partial(_floats, (3, 720, 1280), (288, 512), "f4", rounds),
    )
    for dtype in ("f4", "i2"):
        for way, size in (("up", (384, 384, 240)), ("down", (171, 171, 107))):
            name = f"{np.dtype(dtype)}, {way} by 1.5"
            yield "volume", name, partial(_floats, (256, 256, 160), size, dtype, rounds)
    yield "batch", "eval", partial(_batches, False, rounds)
    yield "batch", "train", partial(_batches, True, rounds)
    yield "letterbox", "detect", partial(_detect, rounds)


def _volume_memory() -> str:
    script = """
import resource, numpy as np, restride as rs
x = np.ones((256, 256, 160), "f4")
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
y = rs.resize(x, (384, 384, 240))
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024 - y.nbytes / 2**20)
"""
    # A child starts with its parent's peak unless a shell lies between them.
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, script]
    extra = float(subprocess.check_output(command, env=os.environ))
    return f"The first call on a volume needs {extra:.0f} MiB beyond its input and output."


def report(rounds: int, only: list[str]) -> Iterator[Any]:
    peers = ["Pillow", "PyTorch", "fast_image_resize", "OpenCV", "SciPy"]
    table, leads = Table("group", "case", "ms", *peers, box=box.MARKDOWN), {}
    cv2.setNumThreads(1)
    for group, name, measure in _cases(rounds):
        if any(text in f"{group} {name}" for text in only):
            with limited_to(None if group == "volume" else 1):
                times = measure()
            ours = times.pop(OURS)
            cells = [f"{times[peer] / ours:.2f}x" if peer in times else "" for peer in peers]
            table.add_row(group, name, f"{ours * 1e3:.2f}", *cells)
            if group == "resize":
                leads.setdefault("resize, over Pillow", []).append(times.pop("Pillow") / ours)
            leads.setdefault(f"{group}, over the best peer", []).append(min(times.values()) / ours)
    yield table
    for name, values in leads.items():
        mean, worst = geometric_mean(values), min(values)
        yield f"{name}: {mean:.2f} by the geometric mean, at worst {worst:.2f}"
    if only == [""]:
        yield _volume_memory()
