"""Files from a cold page cache, their peak memory, and Dask.

It needs Linux, and free disk for three times the movie's size.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import restride as rs

from . import file_contenders as contenders
from .file_contenders import AXES, FRAMES_AT_ONCE, TILE, Job, create_array, open_array
from .harness import best_times, random_array

FRAME_BYTES = 512 * 512 * 2
_PICTURE = random_array((512, 512), "u2")
_PATIENCE_SECONDS = 150
_Contender = Callable[[Job], None]
_SAME_ORDER = (contenders.file_copy, contenders.library_copy, contenders.restride_copy)
_FOR_NPY = {
    "a file copy": contenders.file_copy,
    "restride": contenders.restride_transpose,
    "Dask": contenders.dask_rechunk,
    "NumPy's memmap": contenders.memmap_assignment,
}
_FOR_CHUNKS = {
    "same order by its library": contenders.library_copy,
    "restride": contenders.restride_transpose,
    "same order by rs.files.copy": contenders.restride_copy,
    "Dask": contenders.dask_rechunk,
}
# The suffix, the compression, the budget and the contenders.
_CASES = {
    "npy": (".npy", "none", "256MiB", _FOR_NPY),
    "hdf5": (".h5", "none", "512MiB", _FOR_CHUNKS),
    "zarr": (".zarr", "none", "512MiB", _FOR_CHUNKS),
    "zstd": (".zarr", "zstd", "512MiB", _FOR_CHUNKS),
}


def movie(frames: range, rows: slice = slice(None)) -> np.ndarray:
    """Noise of 12 bits, of which any part can be made again to check a result."""
    factors = (2 * np.array(frames) + 1).astype("u2")
    return _PICTURE[rows] * factors[:, None, None] >> 4


def batches(frames: int) -> Iterator[range]:
    return (range(frames)[at : at + FRAMES_AT_ONCE] for at in range(0, frames, FRAMES_AT_ONCE))


def write_movie(path: str, frames: int, compression: str) -> None:
    """With one frame a chunk, as a camera saves it."""
    array = create_array(path, (frames, 512, 512), (1, 512, 512), compression)
    for batch in batches(frames):
        array[batch.start : batch.stop] = movie(batch)


def _is_right(path: str, frames: int, is_same_order: bool) -> bool:
    result = open_array(path)
    if is_same_order:
        return all(np.array_equal(result[b.start : b.stop], movie(b)) for b in batches(frames))
    bands = (slice(row, row + TILE) for row in range(0, 512, TILE))
    return all(
        np.array_equal(result[rows], rs.transpose(movie(range(frames), rows), AXES))
        for rows in bands
    )


def evict(path: Path) -> None:
    os.sync()
    for name in filter(Path.is_file, [path, *path.rglob("*")]):
        with name.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_cold(contender: _Contender, src: Path, frames: int, memory: str, compression: str) -> str:
    """The seconds until the result is on the disk, and the peak of resident memory."""
    folder = Path(tempfile.mkdtemp(dir=src.parent))
    job = Job(str(src), str(folder / src.name), memory, compression)
    # With -P, the benchmarks' own modules hide no library.
    command = [sys.executable, "-P", contenders.__file__, contender.__name__, *job]
    evict(src)
    try:
        start = time.perf_counter()
        peak = int(subprocess.check_output(command, timeout=_PATIENCE_SECONDS))
        seconds = time.perf_counter() - start
        if not _is_right(job.dst, frames, contender in _SAME_ORDER):
            raise SystemExit(f"{contender.__name__} gave a wrong result")
        return f"{seconds:.1f} s, peak {peak / 1024:.0f} MiB"
    except subprocess.TimeoutExpired:
        return f"stopped after {_PATIENCE_SECONDS} s"
    finally:
        shutil.rmtree(folder)


def _contest(case: str, names: list[str], folder: Path, size: int) -> Iterator[str]:
    suffix, compression, memory, known = _CASES[case]
    src, frames = folder / f"movie{suffix}", max(1, size // FRAME_BYTES)
    write_movie(str(src), frames, compression)
    # A disk's speed wanders, so the baseline and restride run twice.
    for name in [*names, *(name for name in list(known)[:2] if name in names)]:
        outcome = run_cold(known[name], src, frames, memory, compression)
        yield f"{case}: {name}, {size >> 20:,} MiB with a budget of {memory}: {outcome}"


def _growth(folder: Path, size: int) -> Iterator[str]:
    src, memory = folder / "movie.npy", size // 128
    for times in (10, 30, 100):
        frames = max(1, times * memory // FRAME_BYTES)
        write_movie(str(src), frames, "none")
        outcome = run_cold(contenders.restride_transpose, src, frames, str(memory), "none")
        yield f"growth: {times} times a budget of {memory / 2**20:g} MiB: {outcome}"


def _blocks(_: Path, size: int) -> Iterator[str]:
    import dask
    import dask.array as da

    frames = max(1, size // 4 // FRAME_BYTES)
    x = da.from_array(random_array((frames, 512, 512), "u2"), (128, -1, -1), name=False).persist()
    lazy = {
        "restride": rs.transpose(x, AXES),
        "NumPy": x.transpose(AXES).map_blocks(np.ascontiguousarray),
    }
    if not np.array_equal(*(y.blocks[0, 0, -1].compute() for y in lazy.values())):
        raise SystemExit("the blocks differ")
    for name, seconds in best_times({name: y.persist for name, y in lazy.items()}, 2).items():
        job = f"Dask {dask.__version__}, {x.nbytes >> 20:,} MiB to dense blocks with {name}"
        yield f"blocks: {job}: {seconds:.2f} s"


def measure(parent: Path, wanted: list[str], size: int) -> Iterator[str]:
    """`wanted` has parts of names such as "hdf5: Dask", and `size` is the movie's, in bytes."""

    def is_wanted(name: str) -> bool:
        return any(text in name for text in wanted)

    parts = [
        partial(_contest, case, names)
        for case, (*_, known) in _CASES.items()
        if (names := [name for name in known if is_wanted(f"{case}: {name}")])
    ]
    parts += [part for name, part in [("growth", _growth), ("blocks", _blocks)] if is_wanted(name)]
    if not parts:
        raise SystemExit(f"no case has such a name: {', '.join(_CASES)}, growth or blocks")
    parent.mkdir(parents=True, exist_ok=True)
    for part in parts:
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            yield from part(Path(folder), size)
