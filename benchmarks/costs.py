"""The Costs suite: awkward calls beside the plain lines that they replace, in default settings.

Each side of each case has a new process. A call may take 1.6 times its line's time and a few
milliseconds, and no more memory. Memory is read from /proc, so the suite needs Linux.
"""

import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich import box
from rich.table import Table

import restride as rs

RNG = np.random.default_rng(0)
_LATER_CALLS = 3
_SPARE_SECONDS, _SPARE_MEBIBYTES = 0.003, 4

Lines = tuple[Callable[[], Any], Callable[[], Any]]  # Ours, and the plain one.


class Cost(NamedTuple):
    first: float
    later: float  # The shortest of the calls after the first.
    mebibytes: float
    checksum: float


def held_by(xp: Any, array: np.ndarray) -> Any:
    return array if xp is np else xp.from_numpy(array)


def floats(xp: Any, *shape: int) -> Any:
    return held_by(xp, RNG.random(shape, "f4"))


def integers(xp: Any, stop: int, *shape: int) -> Any:
    return held_by(xp, RNG.integers(0, stop, shape))


def take_into_out(xp: Any) -> Lines:
    x, at, out = floats(xp, 50_000, 768), integers(xp, 50_000, 16_384), floats(xp, 16_384, 768)
    if xp is np:
        return lambda: rs.take(x, at, 0, out=out), lambda: x.take(at, 0, out, "clip")
    return lambda: rs.take(x, at, 0, out=out), lambda: xp.index_select(x, 0, at, out=out)


def take_wrapping(xp: Any) -> Lines:
    x, at = floats(xp, 10_000), integers(xp, 10_100, 4_000_000)
    plain = partial(x.take, at, mode="wrap") if xp is np else lambda: x.index_select(0, at % 10_000)
    return lambda: rs.take(x, at, mode="wrap"), plain


def take_records(xp: Any) -> Lines:
    x, at = floats(np, 300_000).view("f4,i4,u4"), integers(np, 100_000, 2_000_000)
    return lambda: rs.take(x, at), lambda: x.take(at)


def take_along(xp: Any, rows: int = 4096, into_out: bool = False) -> Lines:
    x, at = floats(xp, 4096, 1024), integers(xp, 1024, rows, 1024)
    out = floats(xp, 4096, 1024) if into_out else None
    ours = partial(rs.take_along_axis, x, at, 1, out=out)
    if xp is np:
        return ours, lambda: np.take_along_axis(x, at, 1)
    return ours, lambda: xp.gather(x, 1, at.expand(4096, -1), out=out)


def few_flat(xp: Any) -> Lines:
    x, at = floats(xp, 2000, 2000).T, integers(xp, 4_000_000, 32)
    return lambda: rs.take(x, at), lambda: x.flat[at] if xp is np else x.take(at)


def few_rows(xp: Any, axis: int) -> Lines:
    x, at = floats(xp, 200, 200, 200)[:, 10:-10, ::2], integers(xp, 100, 2)
    return lambda: rs.take(x, at, axis), lambda: x[(slice(None),) * axis + (at,)]


def repeating(xp: Any, x: Any, counts: Any) -> Lines:
    plain = x.repeat if xp is np else x.repeat_interleave
    return lambda: rs.repeat(x, counts, -1), lambda: plain(counts, -1)


def repeat_samples(xp: Any) -> Lines:
    return repeating(xp, held_by(xp, RNG.integers(0, 1 << 15, 4_000_000, "i2")), 3)


def repeat_runs(xp: Any, dtype: str, entries: int = 1000, count: int = 20_000) -> Lines:
    x, counts = RNG.integers(0, 256, entries, "u1"), RNG.integers(0, 2 * count, entries, dtype)
    return repeating(xp, held_by(xp, x), held_by(xp, counts))


def concat_parts(xp: Any) -> Lines:
    parts = [floats(xp, n, 64) for n in RNG.integers(1, 56, 20_000)]
    return lambda: rs.concat(parts), lambda: xp.concatenate(parts)


def split_parts(xp: Any) -> Lines:
    sizes = RNG.integers(1, 56, 20_000).tolist()
    x, cuts = floats(xp, sum(sizes), 64), np.cumsum(sizes[:-1])
    ours = partial(rs.split, x, sizes=sizes)
    if xp is np:
        return ours, lambda: [part.copy() for part in np.split(x, cuts)]
    return ours, lambda: xp.split_with_sizes_copy(x, sizes)


def unstack_rows(xp: Any) -> Lines:
    x = floats(xp, 300_000, 128)
    return lambda: rs.unstack(x), lambda: [r.copy() for r in x] if xp is np else xp.unbind_copy(x)


def roll_axes(xp: Any) -> Lines:
    x, shifts, axes = floats(xp, *[4] * 12), (1,) * 12, tuple(range(12))
    return lambda: rs.roll(x, shifts, axes), lambda: xp.roll(x, shifts, axes)


def fold_cubes(xp: Any) -> Lines:
    x = floats(xp, 1, 32**3, 343)

    def loop() -> Any:
        total, cubes = xp.zeros((1, 1, 128, 128, 128), dtype=x.dtype), x.reshape(32, 32, 32, -1)
        for number, corner in reversed(list(enumerate(product(range(0, 112, 16), repeat=3)))):
            total[(0, 0, *[slice(at, at + 32) for at in corner])] += cubes[..., number]
        return total

    return lambda: rs.fold(x, (128, 128, 128), 32, stride=16), loop


def quantize_layers(xp: Any, block: int | None) -> Lines:
    """The matrices of three layers of a small language model, to int8 by rows or to int4."""
    shapes = [(576, 576), (192, 576)] * 2 + [(1536, 576), (576, 1536), (1536, 576)]
    weights = [floats(xp, *shape) - 0.5 for shape in shapes * 3]
    dtype = rs.Bits("int4") if block else "int8"
    where = {"axis": 1, "block_size": block} if block else {"axis": 0}

    def ours(x: Any) -> Any:
        return rs.quantize(x, *rs.calibrate(x, dtype, **where), dtype=dtype, **where)

    def plain(x: Any) -> Any:
        blocks, top = x.reshape(-1, block or x.shape[1]), 7 if block else 127
        scale = xp.amax(abs(blocks), 1)[:, None] / top
        codes = xp.asarray((blocks / scale).round().clip(-top - 1, top), dtype=xp.int8)
        return codes[:, ::2] & 15 | codes[:, 1::2] << 4 if block else codes

    return lambda: list(map(ours, weights)), lambda: list(map(plain, weights))


def pad_lists(xp: Any) -> Lines:
    lists = [integers(np, 50_000, n).tolist() for n in RNG.integers(20, 512, 256)]

    def loop() -> Any:
        batch = np.zeros((len(lists), max(map(len, lists))), np.int64)
        for at, tokens in enumerate(lists):
            batch[at, : len(tokens)] = tokens
        return batch

    return lambda: rs.pad_stack(lists), loop


def live_results(xp: Any) -> Lines:
    x = floats(np, 1050, 1024)
    return lambda: [rs.copy(x) for _ in range(150)], lambda: [x.copy() for _ in range(150)]


_ON_BOTH: dict[str, Callable[[Any], Lines]] = {
    "take 48 MiB into out": take_into_out,
    "take, wrapping": take_wrapping,
    "take 32 from a transpose": few_flat,
    "take 2 planes of a slice": partial(few_rows, axis=0),
    "take 2 rows of a slice": partial(few_rows, axis=1),
    "take 2 columns of a slice": partial(few_rows, axis=2),
    "take_along_axis": take_along,
    "take_along_axis into out": partial(take_along, into_out=True),
    "take_along_axis, broadcast": partial(take_along, rows=1),
    "repeat int16": repeat_samples,
    "repeat long runs, int64 counts": partial(repeat_runs, dtype="i8"),
    "repeat long runs, int32 counts": partial(repeat_runs, dtype="i4"),
    "repeat short runs": partial(repeat_runs, dtype="i8", entries=2_000_000, count=2),
    "concat 20,000 parts": concat_parts,
    "split into 20,000 parts": split_parts,
    "unstack 300,000 rows": unstack_rows,
    "roll 12 axes": roll_axes,
    "fold 343 cubes": fold_cubes,
    "calibrate and quantize, int8": partial(quantize_layers, block=None),
    "calibrate and quantize, int4": partial(quantize_layers, block=32),
}
_ON_NUMPY = {"take records": take_records, "pad_stack lists": pad_lists}
CASES = {f"numpy: {name}": case for name, case in (_ON_BOTH | _ON_NUMPY).items()}
CASES["numpy: 150 live results, address space"] = live_results
CASES |= {f"torch: {name}": case for name, case in _ON_BOTH.items()}


def _mebibytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def _timed(line: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = line()
    return time.perf_counter() - start, result


def run_here(name: str, side: str) -> None:
    line = CASES[name](import_module(name.partition(":")[0]))[side == "plain"]
    now, peak = ("VmSize", "VmSize") if "address space" in name else ("VmRSS", "VmHWM")
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = _mebibytes(now)
    first, result = _timed(line)
    mebibytes, checksum = _mebibytes(peak) - before, 0
    for part in result if isinstance(result, (list, tuple)) else [result]:
        checksum = zlib.crc32(np.asarray(part).tobytes(), checksum)
    del result, part
    print(first, min(_timed(line)[0] for _ in range(_LATER_CALLS)), mebibytes, checksum)


def _best_of(rounds: int, name: str, side: str) -> Cost:
    command = [sys.executable, "-m", __name__, name, side]
    turns = [map(float, subprocess.check_output(command).split()) for _ in range(rounds)]
    return Cost(*map(min, zip(*turns, strict=True)))


def _rows(rounds: int, only: list[str]) -> Iterator[list[str]]:
    for name in CASES:
        if not any(text in name for text in only):
            continue
        ours, plain = _best_of(rounds, name, "ours"), _best_of(rounds, name, "plain")
        if ours.checksum != plain.checksum:
            raise SystemExit(f"the two lines give different results for {name}")
        is_slow = ours.later > 1.6 * plain.later + _SPARE_SECONDS
        is_large = ours.mebibytes > 1.02 * plain.mebibytes + _SPARE_MEBIBYTES
        yield [
            name + " (!)" * (is_slow or is_large),
            *[f"{t * 1e3:.2f}" for t in (ours.first, plain.first, ours.later, plain.later)],
            f"{ours.later / plain.later:.2f}",
            *[f"{cost.mebibytes:.0f}" for cost in (ours, plain)],
        ]


def table(rounds: int, only: list[str]) -> Table:
    headings = "first ms", "plain", "later ms", "plain", "ratio", "peak MiB", "plain"
    shown = Table("case", *headings, box=box.MARKDOWN)
    shown.caption = "(!) marks a later call over 1.6 times its line plus 3 ms, or more memory."
    for row in _rows(rounds, only):
        shown.add_row(*row)
    return shown


if __name__ == "__main__":
    run_here(*sys.argv[1:])
