"""The Everyday suite: lines as people write them, each call with a new result, at ordinary sizes.

Each library's lines run in a process of their own, in the default JIT mode, from the smallest size
to the largest. A time is the median over turns of warm calls.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import einops
import numpy as np
from rich import box
from rich.table import Table

import restride as rs
import restride.einops as our_einops

from .harness import route_of

SIDES = (8, 32, 64, 128, 256, 512, 1500)
GPU_SIDES = (45, 256, 1448, 5792)  # 8 KiB to 128 MiB of float32.
# A line is behind if it takes over 1.15 times its peer's time, plus this.
ALLOWED_SECONDS = {"numpy": 1e-6, "torch": 3e-6}
_WARM_UP_SECONDS, _TURN_SECONDS = 0.1, 0.002
_INDEX_SETS = 4
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Line(NamedTuple):
    """One operation, as its library writes it and as restride does."""

    name: str
    peer: Callable[[], Any]
    ours: Callable[[Any], Any]  # It takes the module, so that `rs.explain` can stand in for it.
    rewind: Callable[[], Any] = lambda: None  # After it, both sides' next calls have equal inputs.


class _Indices:
    """Gives each side other index values at each call, as a program's are."""

    def __init__(self, sets: Any) -> None:
        self._sets = list(sets)
        self.rewind()

    def rewind(self) -> None:
        self.ours, self.peer = cycle(self._sets), cycle(self._sets)


class Row(NamedTuple):
    name: str
    side: int
    ours: float
    peer: float
    route: str


def numpy_lines(side: int) -> Iterator[Line]:
    rng = np.random.default_rng(0)
    x, image = rng.random((side, side), "f4"), rng.integers(0, 256, (side, side, 3), "u1")
    cube = rng.random((max(side // 8, 2), 8, side), "f4")
    six = [rng.random((side, side), "f4") for _ in range(6)]
    crop, scale = x[1:-1, 1:-1], np.float32(0.01)
    yield Line("transpose", lambda: x.T.copy(), lambda rs: rs.transpose(x))
    yield Line(
        "HWC to CHW",
        lambda: image.transpose(2, 0, 1).copy(),
        lambda rs: rs.transpose(image, (2, 0, 1)),
    )
    yield Line(
        "swap", lambda: cube.transpose(1, 0, 2).copy(), lambda rs: rs.transpose(cube, (1, 0, 2))
    )
    yield Line("copy", lambda: x.copy(), lambda rs: rs.copy(x))
    yield Line("crop", lambda: crop.copy(), lambda rs: rs.copy(crop))
    yield Line("flip", lambda: x[:, ::-1].copy(), lambda rs: rs.flip(x, 1))
    yield Line("cast", lambda: x.astype(np.float16), lambda rs: rs.copy(x, dtype=np.float16))
    yield Line("stack first", lambda: np.stack(six), lambda rs: rs.stack(six))
    yield Line("stack last", lambda: np.stack(six, -1), lambda rs: rs.stack(six, -1))
    yield Line("concat", lambda: np.concatenate(six), lambda rs: rs.concat(six))
    yield Line("pad", lambda: np.pad(x, 2), lambda rs: rs.pad(x, 2))
    ragged = [part[: side - at * side // 8] for at, part in enumerate(six)]

    def loop() -> np.ndarray:
        batch = np.zeros((len(ragged), max(map(len, ragged)), side), "f4")
        for at, part in enumerate(ragged):
            batch[at, : len(part)] = part
        return batch

    yield Line("pad_stack", loop, lambda rs: rs.pad_stack(ragged))
    yield from numpy_indexing_lines(x, cube, rng)
    yield from einops_lines(cube, image)
    yield Line("tile", lambda: np.tile(x, (2, 2)), lambda rs: rs.tile(x, (2, 2)))
    yield Line(
        "normalize",
        lambda: (image.astype(np.float32) / 255 - MEAN) / STD,
        lambda rs: rs.normalize(image, divisor=255, mean=MEAN, std=STD),
    )
    yield Line(
        "quantize",
        lambda: np.rint(x / scale).clip(-128, 127).astype(np.int8),
        lambda rs: rs.quantize(x, scale),
    )


def numpy_indexing_lines(x: np.ndarray, cube: np.ndarray, rng: Any) -> Iterator[Line]:
    side = len(x)
    picks = _Indices(rng.integers(0, side, (_INDEX_SETS, side)))
    along = _Indices(rng.integers(0, side, (_INDEX_SETS, side, side // 4)))
    for name, axis in (("take rows", 0), ("take columns", 1)):
        yield Line(
            name,
            lambda axis=axis: np.take(x, next(picks.peer), axis),
            lambda rs, axis=axis: rs.take(x, next(picks.ours), axis),
            picks.rewind,
        )
    yield Line(
        "take_along_axis",
        lambda: np.take_along_axis(x, next(along.peer), 1),
        lambda rs: rs.take_along_axis(x, next(along.ours), 1),
        along.rewind,
    )
    yield Line("roll", lambda: np.roll(x, (3, 3), (0, 1)), lambda rs: rs.roll(x, (3, 3), (0, 1)))
    yield Line("repeat", lambda: np.repeat(cube, 2, 1), lambda rs: rs.repeat(cube, 2, 1))
    yield Line(
        "split",
        lambda: tuple([part.copy() for part in np.array_split(x, 3, 1)]),
        lambda rs: rs.split(x, 3, 1),
    )


def torch_indexing_lines(x: Any, cube: Any) -> Iterator[Line]:
    import torch

    side = len(x)
    picks = _Indices(torch.randint(side, (_INDEX_SETS, side), device=x.device))
    along = _Indices(torch.randint(side, (_INDEX_SETS, side, side // 4), device=x.device))
    for name, axis in (("take rows", 0), ("take columns", 1)):
        yield Line(
            name,
            lambda axis=axis: torch.index_select(x, axis, next(picks.peer)),
            lambda rs, axis=axis: rs.take(x, next(picks.ours), axis),
            picks.rewind,
        )
    yield Line(
        "take_along_axis",
        lambda: torch.gather(x, 1, next(along.peer)),
        lambda rs: rs.take_along_axis(x, next(along.ours), 1),
        along.rewind,
    )
    yield Line("roll", lambda: torch.roll(x, (3, 3), (0, 1)), lambda rs: rs.roll(x, (3, 3), (0, 1)))
    yield Line(
        "repeat", lambda: torch.repeat_interleave(cube, 2, 1), lambda rs: rs.repeat(cube, 2, 1)
    )
    yield Line(
        "split",
        lambda: tuple([part.contiguous() for part in torch.tensor_split(x, 3, 1)]),
        lambda rs: rs.split(x, 3, 1),
    )


def einops_lines(cube: Any, image: Any) -> Iterator[Line]:
    """Here the peer is einops itself."""
    for name, x, pattern, sizes in (
        ("einops view", cube, "a b c -> c (a b)", {}),
        ("einops swap", cube, "a b c -> (b a) c", {}),
        ("einops patches", image[: len(image) // 4 * 4], "(h p) w c -> h (c w p)", {"p": 4}),
    ):
        yield Line(
            name,
            lambda x=x, pattern=pattern, sizes=sizes: einops.rearrange(x, pattern, **sizes),
            lambda _, x=x, pattern=pattern, sizes=sizes: our_einops.rearrange(x, pattern, **sizes),
        )
    yield Line(
        "einops repeat",
        lambda: einops.repeat(cube, "a b c -> a (b 2) c"),
        lambda _: our_einops.repeat(cube, "a b c -> a (b 2) c"),
    )


def torch_lines(side: int, device: str = "cpu") -> Iterator[Line]:
    import torch

    x, weight = torch.rand(2, side, side, device=device)
    weight = weight.clone().requires_grad_()
    cube = torch.rand(max(side // 8, 2), 8, side, device=device)
    image = torch.randint(0, 256, (side, side, 3), dtype=torch.uint8, device=device)
    rows = side if device == "cpu" else side // 6  # On a GPU, the result has the named size.
    six = [torch.rand(rows, side, device=device) for _ in range(6)]
    yield Line("transpose", lambda: x.t().contiguous(), lambda rs: rs.transpose(x))
    yield Line("with a gradient", lambda: weight.t().contiguous(), lambda rs: rs.transpose(weight))
    yield Line(
        "swap", lambda: cube.transpose(0, 1).contiguous(), lambda rs: rs.transpose(cube, (1, 0, 2))
    )
    yield Line("stack", lambda: torch.stack(six), lambda rs: rs.stack(six))
    yield Line("concat", lambda: torch.cat(six), lambda rs: rs.concat(six))
    yield Line("pad", lambda: torch.nn.functional.pad(x, (2, 2, 2, 2)), lambda rs: rs.pad(x, 2))
    ragged = [part[: rows - at * rows // 8] for at, part in enumerate(six)]
    pad_sequence = torch.nn.utils.rnn.pad_sequence
    yield Line("pad_stack", lambda: pad_sequence(ragged, True), lambda rs: rs.pad_stack(ragged))
    yield from torch_indexing_lines(x, cube)
    yield from einops_lines(cube, image)
    if device == "cpu":
        yield Line(
            "HWC to CHW",
            lambda: image.permute(2, 0, 1).contiguous(),
            lambda rs: rs.transpose(image, (2, 0, 1)),
        )
        yield Line("copy", lambda: x.clone(), lambda rs: rs.copy(x))
        yield Line("cast", lambda: x.to(torch.float16), lambda rs: rs.copy(x, dtype=torch.float16))
    else:
        batch, dense = image[None], torch.contiguous_format
        yield Line(
            "NHWC to NCHW, cast",
            lambda: batch.permute(0, 3, 1, 2).to(torch.float16, memory_format=dense),
            lambda rs: rs.transpose(batch, (0, 3, 1, 2), dtype=torch.float16),
        )


class _Explaining:
    """Stands in for the module, and gives each call's route in place of its result."""

    def __getattr__(self, name: str) -> Callable[..., str]:
        return partial(route_of, getattr(rs, name))


def measure(line: Line, side: int, rounds: int, wait: Callable[[], Any]) -> Row:
    def seconds(count: int, call: Callable[..., Any], *arguments: Any) -> float:
        start = time.perf_counter()
        if arguments:
            (module,) = arguments
            for _ in range(count):
                call(module)
        else:
            for _ in range(count):
                call()
        wait()
        return (time.perf_counter() - start) / count

    def check() -> None:
        line.rewind()
        results = [y if type(y) is tuple else (y,) for y in (line.ours(rs), line.peer())]
        for got, wanted in zip(*results, strict=True):
            if got.dtype != wanted.dtype or got.shape != wanted.shape or (got != wanted).any():
                raise SystemExit(f"restride gave a wrong result for {line.name} at side {side}")

    check()
    count, warm = max(int(_TURN_SECONDS / seconds(3, line.peer)), 3), 0.0
    while warm < _WARM_UP_SECONDS:  # One slow call, which compiles, does not end the warm-up.
        warm += min(seconds(count, line.ours, rs) * count, 10 * _TURN_SECONDS)
    turns = [(seconds(count, line.ours, rs), seconds(count, line.peer)) for _ in range(4 * rounds)]
    check()
    ours, peer = map(median, zip(*turns, strict=True))
    route = line.ours(_Explaining())
    return Row(line.name, side, ours, peer, route if type(route) is str else "unknown")


def rows_of(library: str, rounds: int, only: list[str]) -> Iterator[Row]:
    wait: Callable[[], Any] = lambda: None  # noqa: E731
    if library == "gpu":
        import torch

        wait = torch.cuda.synchronize
    for side in GPU_SIDES if library == "gpu" else SIDES:
        device = "cuda" if library == "gpu" else "cpu"
        for line in numpy_lines(side) if library == "numpy" else torch_lines(side, device):
            if any(text in line.name for text in only):
                yield measure(line, side, rounds, wait)


def _in_new_process(library: str, rounds: int, only: list[str], **variables: str) -> list[Row]:
    command = [sys.executable, "-m", __name__, library, str(rounds), *only]
    printed = subprocess.check_output(command, env=os.environ | variables)
    return [Row(*row) for row in json.loads(printed)]


def fill_cache(library: str, only: list[str]) -> None:
    _in_new_process(library, 1, only, RESTRIDE_JIT="always")


def report(library: str, rounds: int, only: list[str]) -> tuple[Table, str]:
    rows = _in_new_process(library, rounds, only)
    sides = list(dict.fromkeys(row.side for row in rows))
    table = Table(library, *map(str, sides), box=box.MARKDOWN)

    def is_behind(row: Row) -> bool:
        if library == "gpu":
            return row.peer < 0.9 * row.ours
        return row.ours > 1.15 * row.peer + ALLOWED_SECONDS[library]

    def cell(row: Row) -> str:
        return f"{row.peer / row.ours:.2f}{'g' * (row.route == 'generated')}{'!' * is_behind(row)}"

    for name in dict.fromkeys(row.name for row in rows):
        table.add_row(name, *[cell(row) for row in rows if row.name == name])
    leads = [row.peer / row.ours for row in rows]
    return table, (
        f"Lead {geometric_mean(leads):.2f} by the geometric mean, at worst {min(leads):.2f}; "
        f"behind (!) in {sum(map(is_behind, rows))} of {len(rows)}. "
        "A g marks generated code; the other cells used the library's own operations. "
        "The einops lines do not show their route."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("library", choices=["numpy", "torch", "gpu"])
    parser.add_argument("rounds", type=int)
    parser.add_argument("only", nargs="*")
    given = parser.parse_args()
    print(json.dumps(list(rows_of(given.library, given.rounds, given.only or [""]))))
