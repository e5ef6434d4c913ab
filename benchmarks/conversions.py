"""Conversions of scientific files against their communities' tools, as whole processes.

It needs Linux, and free disk for three times the size. Sources are read from a cold page cache.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zarr

from . import conversion_contenders as contenders
from .files import FRAME_BYTES, batches, evict, movie, write_movie

_CHANNELS, _SLICES = 2, 16


def _write_netcdf(path: str, frames: int) -> None:
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        for name, extent in {"time": frames, "lat": 512, "lon": 512}.items():
            file.createDimension(name, extent)
            file.createVariable(name, "f8", (name,))[:] = np.arange(extent)
        file["time"].units = "hours since 2020-01-01"
        values = file.createVariable("data", "u2", tuple(file.dimensions), chunksizes=(1, 512, 512))
        for batch in batches(frames):
            values[batch.start : batch.stop] = movie(batch)


def _write_ome_tiff(path: str, frames: int) -> None:
    import tifffile

    tifffile.imwrite(
        path,
        (frame for batch in batches(frames) for frame in movie(batch)),
        shape=(frames // (_CHANNELS * _SLICES), _CHANNELS, _SLICES, 512, 512),
        dtype="u2",
        bigtiff=True,
        metadata={"axes": "TCZYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1, "PhysicalSizeZ": 2},
    )


def _write_zarr(path: str, frames: int) -> None:
    write_movie(path, frames, "zstd")


def _first_rows_of_movie(path: str) -> np.ndarray:
    return zarr.open_array(path, mode="r")[:, :8]


def _first_rows_of_series(path: str) -> np.ndarray:
    return zarr.open_array(f"{path}/data", mode="r")[:8].transpose(2, 0, 1)


def _first_rows_of_image(path: str) -> np.ndarray:
    """Each coarser level must hold the means of the level before it, however they are rounded."""
    group = zarr.open_group(path, mode="r")
    levels = [group[own["path"]] for own in group.attrs["ome"]["multiscales"][0]["datasets"]]
    if len(levels) != contenders.IMAGE_LEVELS:
        raise SystemExit(f"{path} has {len(levels)} levels")
    for finer, level in pairwise(levels):
        cubes = finer[-1, -1, :, :8].reshape(-1, 2, 4, 2, level.shape[-1], 2)
        if np.abs(cubes.mean((1, 3, 5)) - level[-1, -1, :, :4]).max() > 1:
            raise SystemExit(f"{path} has a wrong level, {level.path}")
    return levels[0][..., :8, :].reshape(-1, 8, 512)


class _Case(NamedTuple):
    src: str
    dst: str
    write: Callable[[str, int], None]
    first_rows: Callable[[str], np.ndarray]
    ours: Callable[..., None]
    theirs: Callable[..., None]
    peer: str


_REGRID = "in.zarr", "out.zarr", _write_zarr, _first_rows_of_movie
_TIME_LAST = "in.nc", "out.zarr", _write_netcdf, _first_rows_of_series
_IMAGE = "in.ome.tif", "out.ome.zarr", _write_ome_tiff, _first_rows_of_image
_CASES = {
    "Zarr rechunked": _Case(
        *_REGRID, contenders.restride_rechunk, contenders.tensorstore_rechunk, "tensorstore"
    ),
    "Zarr into shards": _Case(
        *_REGRID, contenders.restride_shard, contenders.tensorstore_shard, "tensorstore"
    ),
    "netCDF to time-last Zarr": _Case(
        *_TIME_LAST, contenders.restride_time_last, contenders.xarray_time_last, "xarray with Dask"
    ),
    "OME-TIFF to an OME-Zarr pyramid": _Case(
        *_IMAGE, contenders.restride_image, contenders.ngff_zarr_image, "ngff-zarr"
    ),
}


class Run(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_mebibytes: float

    def __str__(self) -> str:
        return "{:.2f} s ({:.2f} s of processor), peak {:.0f} MiB".format(*self)


def whole_process(contender: Callable[..., None], src: Path, *arguments: Path | str) -> Run:
    # With -P, the benchmarks' own modules hide no library.
    script = sys.modules[contender.__module__].__file__
    command = [sys.executable, "-P", script, contender.__name__, src, *arguments]
    evict(src)
    start, used = time.perf_counter(), sum(os.times()[2:4])
    peak = int(subprocess.check_output(command).split()[-1])
    return Run(time.perf_counter() - start, sum(os.times()[2:4]) - used, peak / 1024)


def _run(contender: Callable[..., None], case: _Case, folder: Path, frames: int) -> Run:
    dst = folder / case.dst
    run = whole_process(contender, folder / case.src, dst)
    if not np.array_equal(case.first_rows(str(dst)), movie(range(frames), slice(8))):
        raise SystemExit(f"{contender.__name__} gave a wrong result")
    shutil.rmtree(dst)
    return run


def measure(parent: Path, wanted: list[str], size: int, rounds: int) -> Iterator[str]:
    """The best of `rounds` turns of each contender, on a source of about `size` bytes."""
    cases = {name: case for name, case in _CASES.items() if any(t in name for t in wanted)}
    if not cases:
        raise SystemExit(f"no case has such a name: {', '.join(_CASES)}")
    frames = max(2, size // FRAME_BYTES // contenders.CUBE[0]) * contenders.CUBE[0]
    parent.mkdir(parents=True, exist_ok=True)
    for name, case in cases.items():
        with tempfile.TemporaryDirectory(dir=parent) as temporary:
            folder = Path(temporary)
            case.write(str(folder / case.src), frames)
            turns = [
                [_run(contender, case, folder, frames) for contender in (case.ours, case.theirs)]
                for _ in range(rounds)
            ]
        ours, theirs = map(min, zip(*turns, strict=True))
        yield (
            f"{name}, {frames * FRAME_BYTES >> 20:,} MiB: {theirs.seconds / ours.seconds:.2f}x; "
            f"restride {ours}; {case.peer} {theirs}"
        )
