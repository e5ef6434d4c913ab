"""matmul beside NumPy's OpenBLAS, and conv2d beside PyTorch on ResNet-18's layers."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from rich import box
from rich.progress import track
from rich.table import Table

import restride as rs

from .harness import Call, best_times, random_array

# Input channels, output channels, input side, kernel, stride, and how often the network has it.
LAYERS = [
    (3, 64, 224, 7, 2, 1),
    (64, 64, 56, 3, 1, 4),
    *[
        layer
        for channels, side in [(64, 56), (128, 28), (256, 14)]
        for layer in [
            (channels, 2 * channels, side, 3, 2, 1),
            (channels, 2 * channels, side, 1, 2, 1),
            (2 * channels, 2 * channels, side // 2, 3, 1, 3),
        ]
    ],
]
# OpenBLAS's threads spin for about this long after a call, on the processors that we need.
_SETTLE_SECONDS = 0.15


class Product(NamedTuple):
    name: str
    flops: int
    ours: Call
    peer: Call
    total: str = ""
    count: int = 1


def matmuls() -> Iterator[Product]:
    squares = [(1024,) * 3, (1531, 1283, 1777), (2047, 2049, 1025), (2048,) * 3]
    for m, k, n in [*squares, (8, 4096, 4096), (16, 2048, 2048), (32, 768, 3072)]:
        a, b = random_array((m, k), "f4"), random_array((k, n), "f4", 1)
        packed, outs = m < 100, np.empty((2, m, n), "f4")
        ours = partial(rs.matmul, a, rs.pack(b) if packed else b, out=outs[0])
        name = f"matmul {m} x {k} x {n}" + ", packed" * packed
        yield Product(name, 2 * m * k * n, ours, partial(np.matmul, a, b, out=outs[1]))


def convolutions(layout: str) -> Iterator[Product]:
    for inputs, outputs, side, kernel, stride, count in LAYERS:
        x, weight = (
            random_array((1, inputs, side, side), "f4"),
            random_array((outputs, inputs, kernel, kernel), "f4"),
        )
        bias, options = random_array((outputs,), "f4"), {"stride": stride, "padding": kernel // 2}
        tensors: list[Any] = [torch.from_numpy(array) for array in (x, weight, bias)]
        if layout == "NHWC":
            x = np.moveaxis(x, 1, 3).copy()
            tensors[:2] = (t.contiguous(memory_format=torch.channels_last) for t in tensors[:2])
        axes = (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3)
        yield Product(
            f"conv2d {layout} {inputs} to {outputs} at {side}, {kernel}x{kernel} by {stride}",
            2 * weight.size * (side // stride) ** 2,
            partial(rs.conv2d, x, rs.pack_filters(weight), bias, layout=layout, **options),
            partial(lambda t, o, a: F.conv2d(*t, **o).permute(a), tensors, options, axes),
            f"conv2d {layout}, all 20 layers",
            count,
        )


def table(rounds: int, wanted: list[str]) -> Table:
    shown = Table("case", "restride GFLOP/s", "peer GFLOP/s", "lead", box=box.MARKDOWN)
    cases = [*matmuls(), *convolutions("NCHW"), *convolutions("NHWC")]
    cases = [case for case in cases if any(text in case.name for text in wanted)]
    sums: dict[str, Any] = {}

    def add_row(name: str, flops: float, ours: float, peer: float) -> None:
        shown.add_row(
            name, f"{flops / ours / 1e9:.0f}", f"{flops / peer / 1e9:.0f}", f"{peer / ours:.2f}x"
        )

    for case in track(cases, transient=True, auto_refresh=False):
        if not np.allclose(case.ours(), np.asarray(case.peer()), rtol=1e-4):
            raise SystemExit(f"{case.name}: the results differ")
        turns = []
        for _ in range(rounds):
            time.sleep(_SETTLE_SECONDS)
            turns.append([best_times({0: call}, 3)[0] for call in (case.ours, case.peer)])
        figures = np.array([case.flops, *np.min(turns, axis=0)])
        add_row(case.name, *figures)
        if case.total:
            sums[case.total] = sums.get(case.total, 0) + case.count * figures
    for name, figures in sums.items():
        add_row(name, *figures)
    return shown
