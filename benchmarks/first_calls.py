"""The First calls suite: a new process with default settings and an empty code cache.

Each call makes a new result. A figure is the lead over the library's own line, in the total time of
the first 1, 10 and 100 calls. Making the input and importing restride do not count.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import accumulate
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
from rich import box
from rich.table import Table

import restride as rs

COUNTS = (1, 10, 100)
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
RNG = np.random.default_rng(0)


class Case(NamedTuple):
    inputs: Callable[[float], tuple[Any, ...]]  # It takes a factor for the sides of its arrays.
    line: Callable[..., Any]
    ours: Callable[..., Any]


def array(dtype: str, *sides: int, channels: tuple[int, ...] = ()) -> Callable[[float], Any]:
    def make(factor: float) -> tuple[np.ndarray]:
        shape = *[int(side * factor) for side in sides], *channels
        return (RNG.integers(0, 256, shape, "u1").astype(dtype),)

    return make


def with_indices(make: Callable[[float], Any], axis: int, share: int) -> Callable[[float], Any]:
    def both(factor: float) -> tuple[np.ndarray, np.ndarray]:
        (x,) = make(factor)
        return x, RNG.integers(0, x.shape[axis], x.shape[axis] // share)

    return both


def int4_weights(factor: float) -> tuple[np.ndarray, np.ndarray]:
    rows, groups = int(2048 * factor), int(16 * factor)
    return RNG.integers(0, 256, (rows, groups * 64), "u1"), RNG.random((rows, groups), "f4")


def decoded(packed: np.ndarray, scale: np.ndarray) -> np.ndarray:
    signed = packed.view(np.int8)
    codes = np.stack([signed << 4 >> 4, signed >> 4], -1).reshape(*scale.shape, -1)
    return (codes * scale[..., None]).reshape(len(packed), -1)


def normalized(photo: np.ndarray) -> np.ndarray:
    y = photo.transpose(2, 0, 1).astype(np.float32, order="C")
    y /= np.float32(255)
    y -= MEAN[:, None, None]
    y /= STD[:, None, None]
    return y


def permuting(make: Callable[[float], Any], *axes: int) -> Case:
    return Case(make, lambda x: x.transpose(axes).copy(), lambda x: rs.transpose(x, axes))


PHOTO, VOLUME = array("u1", 1080, 1920, channels=(3,)), array("i2", 160, 200, 180)
NUMPY = {
    "matrix, 1 byte": permuting(array("u1", 3072, 2048), 1, 0),
    "matrix, 4 bytes": permuting(array("f4", 1500, 1700), 1, 0),
    "volume reversed": permuting(VOLUME, 2, 1, 0),
    "HWC to CHW": permuting(PHOTO, 2, 0, 1),
    "BGR to RGB": Case(PHOTO, lambda x: x[..., ::-1].copy(), lambda x: rs.flip(x, 2)),
    "planes stacked last": Case(
        lambda factor: ([array("u1", 1080, 1920)(factor)[0] for _ in range(3)],),
        lambda planes: np.stack(planes, -1),
        lambda planes: rs.stack(planes, -1),
    ),
    "to float16": Case(
        array("f4", 1500, 1700), lambda x: x.astype("f2"), lambda x: rs.copy(x, dtype="f2")
    ),
    "normalize to NCHW": Case(
        array("u1", 900, 1200, channels=(3,)),
        normalized,
        lambda x: rs.normalize(x, axes=(2, 0, 1), divisor=255, mean=MEAN, std=STD, axis=0),
    ),
    "take of columns": Case(
        with_indices(array("f4", 20_000, 128), 1, 3),
        lambda x, picks: x.take(picks, 1),
        lambda x, picks: rs.take(x, picks, 1),
    ),
    "take of short rows": Case(
        with_indices(array("f4", 300_000, channels=(6,)), 0, 1),
        lambda x, picks: x.take(picks, 0),
        lambda x, picks: rs.take(x, picks, 0),
    ),
    "repeat of pixels": Case(PHOTO, lambda x: x.repeat(2, 1), lambda x: rs.repeat(x, 2, 1)),
    "int4 decoding": Case(
        int4_weights,
        decoded,
        lambda x, scale: rs.dequantize(x, scale, bits=rs.Bits("int4"), axis=1, block_size=128),
    ),
}


def tensor(make: Callable[[float], Any], dtype: str = "") -> Callable[[float], Any]:
    def converted(factor: float) -> tuple[Any]:
        import torch

        x = torch.from_numpy(make(factor)[0])
        return (x.to(getattr(torch, dtype) if dtype else x.dtype, copy=True),)

    return converted


def permuting_tensor(make: Callable[[float], Any], *axes: int) -> Case:
    return Case(make, lambda x: x.permute(axes).contiguous(), lambda x: rs.transpose(x, axes))


PYTORCH = {
    "matrix, float32": permuting_tensor(tensor(array("f4", 1500, 1700)), 1, 0),
    "matrix, bfloat16": permuting_tensor(tensor(array("f4", 3072, 2048), "bfloat16"), 1, 0),
    "HWC to CHW": permuting_tensor(tensor(PHOTO), 2, 0, 1),
    "volume reversed": permuting_tensor(tensor(VOLUME), 2, 1, 0),
    "quantize": Case(
        tensor(array("f4", 1500, 1700)),
        lambda x: (x / 0.75).round_().clamp_(-128, 127).char(),
        lambda x: rs.quantize(x, 0.75),
    ),
}
SUITES = {"NumPy": NUMPY, "PyTorch": PYTORCH}


def run_here(library: str, name: str, contender: str, factor: str) -> None:
    case = SUITES[library][name]
    inputs, call, times = case.inputs(float(factor)), getattr(case, contender), []
    first = None
    for number in range(max(COUNTS)):
        start = time.perf_counter()
        y = call(*inputs)
        times.append(time.perf_counter() - start)
        first = y if number == 0 else first
    expected = case.line(*inputs)
    if any(got.dtype != expected.dtype or (got != expected).any() for got in (first, y)):
        raise SystemExit(f"{contender} gave a wrong result for {name}")
    totals = list(accumulate(times))
    print(json.dumps([[totals[n - 1] for n in COUNTS], max(times), "llvmlite" in sys.modules]))


def _in_new_process(*arguments: str) -> list[Any]:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", __name__, *arguments]
        environment = os.environ | {"RESTRIDE_CACHE_DIR": cache}
        return json.loads(subprocess.check_output(command, env=environment))


def report(rounds: int, only: list[str], other_sizes: bool) -> Iterator[Any]:
    for library, cases in SUITES.items():
        headings = "line ms", *[f"first {n}" for n in COUNTS], "worst loss ms", "LLVM"
        table, all_leads, losses = Table(library, *headings, box=box.MARKDOWN), [], []
        for name in [name for name in cases if any(text in f"{library} {name}" for text in only)]:
            for factor in ("0.61", "1.27") if other_sizes else ("1",):
                turns = [
                    [_in_new_process(library, name, who, factor) for who in ("ours", "line")]
                    for _ in range(rounds)
                ]
                leads = [
                    median(line[0][at] / ours[0][at] for ours, line in turns)
                    for at in range(len(COUNTS))
                ]
                # The slowest call of restride's, beyond the line's first.
                loss = 1e3 * median(ours[1] - line[0][0] for ours, line in turns)
                each = 1e3 * median(line[0][-1] for _, line in turns) / COUNTS[-1]
                compiled = "loaded" if any(ours[2] for ours, _ in turns) else ""
                cells = [f"{each:.2f}", *[f"{lead:.2f}" for lead in leads], f"{loss:.1f}", compiled]
                table.add_row(name + f", sides x {factor}" * other_sizes, *cells)
                all_leads.append(leads)
                losses.append(loss)
        if all_leads:
            columns = list(zip(*all_leads, strict=True))
            means = ", ".join(f"{geometric_mean(leads):.2f}" for leads in columns)
            yield table
            yield (
                f"Leads by the geometric mean: {means}. The worst over {COUNTS[1]} calls is "
                f"{min(columns[1]):.2f}, and the most that a call loses is {max(losses):.1f} ms."
            )


if __name__ == "__main__":
    run_here(*sys.argv[1:])
