"""The Images suite on a GPU, against torchvision, with default settings.

No batch comes twice. A time is the mean over a stream of batches that is waited for at its end, so
it includes the host's work, and any call that restride gives to PyTorch to measure that again.
"""

import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from rich import box
from rich.table import Table
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as vision

import restride as rs

_MEAN, _STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_PHOTOS, _BATCH, _BATCHES = 512, 32, 300
# torchvision does not round between the axes, so a pixel may be some levels off.
_MEAN_DIFFERENCE = 0.02


class Batch(NamedTuple):
    photos: list[torch.Tensor]  # Channels last, as decoded.
    planes: list[torch.Tensor]  # The same memory, with the axes that torchvision wants.
    boxes: list[list[int]]
    flips: list[bool]


def _normalized(rows: list[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    batch = vision.to_dtype(torch.stack(rows), dtype, scale=True)
    return vision.normalize(batch, _MEAN, _STD, inplace=True)


def _our_eval(batch: Batch) -> Any:
    return rs.images.prepare(batch.photos, 224, fit=256, method="bicubic", mean=_MEAN, std=_STD)


def _their_eval(batch: Batch) -> torch.Tensor:
    resized = [vision.resize(x, [256], InterpolationMode.BICUBIC) for x in batch.planes]
    return _normalized([vision.center_crop(x, [224]) for x in resized], torch.float32)


def _our_train(batch: Batch) -> Any:
    photos, _, boxes, flips = batch
    return rs.images.prepare(
        photos, 224, boxes=boxes, flips=flips, mean=_MEAN, std=_STD, dtype=torch.float16
    )


def _their_train(batch: Batch) -> torch.Tensor:
    rows = []
    for x, part, flip in zip(*batch[1:], strict=True):
        row = vision.resized_crop(x, *part, [224, 224])
        rows.append(vision.horizontal_flip(row) if flip else row)
    return _normalized(rows, torch.float16)


_CASES = {"eval": (_our_eval, _their_eval), "train": (_our_train, _their_train)}


def _photo(rng: np.random.Generator, device: str) -> torch.Tensor:
    """It is smooth, since torchvision's centre may be a pixel away. Times do not depend on that."""
    size, coarse = rng.integers(300, 701, 2).tolist(), torch.rand(1, 3, 3, 3, device=device) * 255
    planes = torch.nn.functional.interpolate(coarse, size, mode="bilinear")[0]
    return planes.permute(1, 2, 0).to(torch.uint8).contiguous()


def _batch(pool: list[torch.Tensor], rng: np.random.Generator) -> Batch:
    photos = [pool[at] for at in rng.choice(len(pool), _BATCH, replace=False)]
    sizes = np.array([x.shape[:2] for x in photos])
    extents = (sizes * rng.uniform(0.3, 1, sizes.shape)).astype(int)
    boxes = np.hstack([rng.integers(0, sizes - extents + 1), extents]).tolist()
    flips = (rng.random(_BATCH) < 0.5).tolist()
    return Batch(photos, [x.permute(2, 0, 1) for x in photos], boxes, flips)


def _stream(function: Callable[[Batch], Any], batches: list[Batch]) -> float:
    start = time.perf_counter()
    for batch in batches:
        result = function(batch)
    result[0, 0, 0, 0].item()  # It waits for the device.
    return (time.perf_counter() - start) / len(batches)


def report(rounds: int, only: list[str], device: str = "cuda") -> tuple[Table, str]:
    columns = "restride ms", "torchvision ms", "lead", "restride ms, first round"
    table, rng = Table("case", *columns, box=box.MARKDOWN), np.random.default_rng(0)
    pool = [_photo(rng, device) for _ in range(_PHOTOS)]
    for name, contenders in _CASES.items():
        if not any(text in name for text in only):
            continue
        times = []
        for _ in range(1 + rounds):
            batches = [_batch(pool, rng) for _ in range(_BATCHES)]
            times.append([_stream(function, batches) for function in contenders])
        batch = _batch(pool, rng)
        got, theirs = (function(batch).cpu() for function in contenders)
        exact = contenders[0](batch._replace(photos=[x.cpu() for x in batch.photos]))
        if not torch.equal(got, exact) or (got - theirs).float().abs().mean() > _MEAN_DIFFERENCE:
            raise SystemExit(f"the batches differ for {name}")
        ours, peer = map(median, zip(*times[1:], strict=True))
        figures = f"{ours * 1e3:.2f}", f"{peer * 1e3:.2f}", f"{peer / ours:.1f}x"
        table.add_row(name, *figures, f"{times[0][0] * 1e3:.2f}")
    if not table.rows:
        raise SystemExit("no case has such a name")
    return table, (
        f"For a batch of {_BATCH} photographs, in the median round of {_BATCHES} batches. "
        "The first round includes compiling."
    )
