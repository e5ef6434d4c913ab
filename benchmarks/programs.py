"""The Programs suite: a whole loop in a new process with one thread, in the default JIT mode.

Loading code, compiling and planning all count. Making the inputs and importing restride do not.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from rich import box
from rich.table import Table

import restride as rs
from restride._dispatch.state import STATE

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
RNG = np.random.default_rng(0)


class Program(NamedTuple):
    inputs: Callable[[], list[Any]]
    with_numpy: Callable[[Any], np.ndarray]
    ours: Callable[[Any], np.ndarray]


def cut_from_pool(shapes: list[tuple[int, ...]], dtype: str) -> list[np.ndarray]:
    """Dense arrays from 64 MiB of written memory, so that thousands of them fit."""
    pool, arrays, start = RNG.integers(0, 256, 64 << 20, "u1").astype(dtype)[: 64 << 20], [], 0
    for shape in shapes:
        size = int(np.prod(shape))
        start = start if start + size <= pool.size else 0
        arrays.append(pool[start : start + size].reshape(shape))
        start += size
    return arrays


def photos(count: int, shortest: int = 200, longest: int = 800) -> list[np.ndarray]:
    sizes = RNG.permutation((longest - shortest) ** 2)[:count]
    sides = (divmod(int(size), longest - shortest) for size in sizes)
    return cut_from_pool([(shortest + h, shortest + w, 3) for h, w in sides], "u1")


def ragged(count: int, shortest: int, longest: int, *rest: int) -> list[np.ndarray]:
    return [RNG.random((n, *rest), "f4") for n in RNG.integers(shortest, longest, count)]


def letterboxes(count: int) -> Program:
    def widths(x: np.ndarray) -> list[tuple[int, int]]:
        return [((640 - n) // 2, (641 - n) // 2) for n in x.shape[:2]] + [(0, 0)]

    return Program(
        lambda: photos(count, 320, 640),
        lambda x: np.pad(x, widths(x), constant_values=114),
        lambda x: rs.pad(x, widths(x), constant_values=114),
    )


def to_chw(inputs: Callable[[], list[Any]]) -> Program:
    return Program(
        inputs, lambda x: x.transpose(2, 0, 1).copy(), lambda x: rs.transpose(x, (2, 0, 1))
    )


def joining(inputs: Callable[[], list[Any]]) -> Program:
    return Program(inputs, np.concatenate, rs.concat)


def batches_of_crops(count: int) -> list[list[np.ndarray]]:
    def crop(photo: np.ndarray) -> np.ndarray:
        top, left = (RNG.integers(0, n - 224) for n in photo.shape[:2])
        return photo[top : top + 224, left : left + 224][:, :: RNG.choice([1, -1])]

    pictures = photos(2000, 256, 640)
    return [[crop(pictures[at]) for at in RNG.integers(0, 2000, 32)] for _ in range(count)]


def normalized_batch(crops: list[np.ndarray]) -> np.ndarray:
    batch = np.stack(crops).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    batch /= np.float32(255)
    batch -= MEAN[:, None, None]
    batch /= STD[:, None, None]
    return batch


def loading(batches: int) -> Program:
    return Program(
        lambda: batches_of_crops(batches),
        normalized_batch,
        lambda x: rs.normalize(x, axes=(0, 3, 1, 2), divisor=255, mean=MEAN, std=STD, axis=1),
    )


SHORT = {
    "one photo": to_chw(lambda: cut_from_pool([(1080, 1920, 3)], "u1")),
    "500 letterboxes": letterboxes(500),
    "100 ragged batches": joining(lambda: [ragged(32, 50, 400, 80) for _ in range(100)]),
    "5,000 short arrays": joining(lambda: [ragged(5000, 1, 40)]),
    "three long lists": joining(lambda: [ragged(800, 1, 40, 4) for _ in range(3)] * 10),
    "edge padding, rank 8": Program(
        lambda: [RNG.random((3,) * 8)],
        lambda x: np.pad(x, 1, "edge"),
        lambda x: rs.pad(x, 1, "edge"),
    ),
}
LONG = {
    "10,000 photo sizes": to_chw(lambda: photos(10_000)),
    "3,000 sequence lengths": Program(
        lambda: cut_from_pool([(int(n), 12, 64) for n in 50 + RNG.permutation(3000)], "f4"),
        lambda x: x.transpose(1, 2, 0).copy(),
        lambda x: rs.transpose(x, (1, 2, 0)),
    ),
    "200 batches of crops": loading(200),
    "1,500 batches of crops": loading(1500),
    "5,000 letterboxes": letterboxes(5000),
}


def run_here(name: str, contender: str) -> None:
    program = (SHORT | LONG)[name]
    inputs, line = program.inputs(), getattr(program, contender)
    start = time.perf_counter()
    for x in inputs:
        y = line(x)
    seconds = time.perf_counter() - start
    if not np.array_equal(y, program.with_numpy(inputs[-1])):
        raise SystemExit(f"{contender} gave a wrong result for {name}")
    print(seconds, max(("line", "replayed", "planned", "examined"), key=STATE.counts.__getitem__))


def _in_new_process(name: str, contender: str, cache: str) -> tuple[float, str]:
    environment = os.environ | {"RESTRIDE_CACHE_DIR": cache, "RESTRIDE_NUM_THREADS": "1"}
    command = [sys.executable, "-m", __name__, name, contender]
    seconds, route = subprocess.check_output(command, env=environment, text=True).split()
    return float(seconds), route


def _rows(rounds: int, only: list[str]) -> Iterator[list[str]]:
    for name in SHORT | LONG:
        if not any(text in name for text in only):
            continue
        turns = []
        for _ in range(rounds):
            with (
                tempfile.TemporaryDirectory() as cache
            ):  # Empty for the first, filled for the second.
                turns.append(
                    [_in_new_process(name, who, cache) for who in ("ours", "ours", "with_numpy")]
                )
        (empty, route), (filled, _), (numpy, _) = map(min, zip(*turns, strict=True))
        times = [f"{seconds * 1e3:.1f}" for seconds in (numpy, empty, filled)]
        is_over = name in SHORT and max(empty, filled) > 1.6 * numpy + 0.005
        yield [
            name + " (!)" * is_over,
            *times,
            f"{numpy / empty:.2f}",
            f"{numpy / filled:.2f}",
            route,
        ]


def table(rounds: int, only: list[str]) -> Table:
    headings = (
        "NumPy ms",
        "empty cache ms",
        "filled cache ms",
        "lead, empty",
        "lead, filled",
        "usual route",
    )
    shown = Table("program", *headings, box=box.MARKDOWN)
    shown.caption = "(!) marks a short program over 1.6 times NumPy's time plus 5 ms."
    for row in _rows(rounds, only):
        shown.add_row(*row)
    return shown


if __name__ == "__main__":
    run_here(*sys.argv[1:])
