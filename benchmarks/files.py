"""Files from a cold page cache, their peak memory, and Dask. It needs Linux and 13 GiB of disk."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import restride as rs

from .harness import best_times, random_array

FRAME_BYTES = 512 * 512 * 2
_PATIENCE_SECONDS = 45
_SCRIPTS = {
    "a plain copy": "import shutil; shutil.copyfile(src, dst)",
    "restride": "import restride as rs; rs.files.transpose(src, dst, (1, 2, 0), memory=memory)",
    "NumPy's memmap": "x = np.load(src, 'r').transpose(1, 2, 0); "
    "np.lib.format.open_memmap(dst, 'w+', x.dtype, x.shape)[...] = x",
    "Dask": "import dask.array as da; x = np.load(src, 'r'); "
    "x = da.from_array(x, (128, -1, -1), name=False).transpose(1, 2, 0).rechunk((8, -1, -1)); "
    "x.store(np.lib.format.open_memmap(dst, 'w+', x.dtype, x.shape), lock=False)",
}


def write_movie(path: Path, frames: int) -> np.ndarray:
    """Frame `t` is a random picture plus `t`. Gives that picture."""
    picture = random_array((512, 512), "u2")
    with path.open("wb") as file:
        header = {"descr": "<u2", "fortran_order": False, "shape": (frames, 512, 512)}
        np.lib.format.write_array_header_1_0(file, header)
        for frame in range(frames):
            file.write((picture + np.uint16(frame)).data)
        file.flush()
        os.fsync(file.fileno())
    return picture


def run_cold(name: str, src: Path, memory: int, picture: np.ndarray) -> tuple[float, float]:
    """The seconds until the result is on the disk, and the peak of resident MiB."""
    with src.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    dst = src.with_name("result.npy")
    script = (
        "import os, sys, numpy as np; src, dst, memory = sys.argv[1:]\n"
        f"{_SCRIPTS[name]}\n"
        "os.fsync(os.open(dst, os.O_RDWR))\n"
        "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    )
    start = time.perf_counter()
    try:
        command = [sys.executable, "-c", script, src, dst, str(memory)]
        peak = int(subprocess.check_output(command, timeout=_PATIENCE_SECONDS))
        seconds = time.perf_counter() - start
        result = np.load(dst, "r")
        for row in range(0, 512, 73) if name != "a plain copy" else ():
            if not np.array_equal(
                result[row], picture[row, :, None] + np.arange(result.shape[2], dtype="u2")
            ):
                raise SystemExit(f"{name} gave a wrong result")
        return seconds, peak / 1024
    except subprocess.TimeoutExpired:
        return float("inf"), float("nan")
    finally:
        dst.unlink(missing_ok=True)
        os.sync()


def _movie(folder: Path) -> Iterator[str]:
    src = folder / "movie.npy"
    picture = write_movie(src, (4 << 30) // FRAME_BYTES)
    for name in [*_SCRIPTS, "a plain copy", "restride"]:
        seconds, peak = run_cold(name, src, 256 << 20, picture)
        yield f"4 GiB, budget 256 MiB, {name}: " + (
            f"{seconds:.1f} s, peak {peak:.0f} MiB"
            if peak > 0
            else f"stopped after {_PATIENCE_SECONDS} s"
        )


def _growth(folder: Path) -> Iterator[str]:
    for times in (10, 30, 100):
        picture = write_movie(folder / "movie.npy", (times * 32 << 20) // FRAME_BYTES)
        seconds, peak = run_cold("restride", folder / "movie.npy", 32 << 20, picture)
        yield f"{times} times a budget of 32 MiB: {seconds:.1f} s, peak {peak:.0f} MiB"


def _dask(_: Path) -> Iterator[str]:
    import dask
    import dask.array as da

    x = da.from_array(random_array((2048, 512, 512), "u2"), (128, -1, -1), name=False).persist()
    lazy = {
        "restride": rs.transpose(x, (1, 2, 0)),
        "NumPy": x.transpose(1, 2, 0).map_blocks(np.ascontiguousarray),
    }
    if not np.array_equal(*(y.blocks[0, 0, 3].compute() for y in lazy.values())):
        raise SystemExit("the blocks differ")
    for name, seconds in best_times({name: y.persist for name, y in lazy.items()}, 2).items():
        yield f"Dask {dask.__version__}, 1 GiB to dense blocks with {name}: {seconds:.2f} s"


def measure(parent: Path, wanted: list[str]) -> Iterator[str]:
    parent.mkdir(parents=True, exist_ok=True)
    for name, part in {"movie": _movie, "growth": _growth, "dask": _dask}.items():
        if any(text in name for text in wanted):
            with tempfile.TemporaryDirectory(dir=parent) as folder:
                yield from part(Path(folder))
