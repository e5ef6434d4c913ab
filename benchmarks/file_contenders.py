"""The ways to move a (frames, 512, 512) movie between files. Each runs in a process of its own.

A contender imports only what it uses, since its time and its memory are the whole process's.
"""

import os
import shutil
import sys
from typing import Any, NamedTuple

AXES = (1, 2, 0)
# The results' chunks. For 4 GiB, both are of 4 MiB.
TILE, FRAMES_IN_CHUNK = 16, 8
FRAMES_AT_ONCE = 128


class Job(NamedTuple):
    src: str
    dst: str
    memory: str
    compression: str


def open_array(path: str) -> Any:
    if path.endswith(".h5"):
        import h5py

        return h5py.File(path)["data"]
    if path.endswith(".zarr"):
        import zarr

        return zarr.open_array(path, mode="r")
    import numpy as np

    return np.load(path, "r")


def create_array(path: str, shape: tuple, chunks: tuple, compression: str) -> Any:
    chunks = tuple(map(min, chunks, shape))
    if path.endswith(".h5"):
        import h5py

        return h5py.File(path, "w").create_dataset("data", shape, "u2", chunks=chunks)
    if path.endswith(".zarr"):
        import zarr

        compressors = None if compression == "none" else {"name": compression, "configuration": {}}
        return zarr.create_array(
            path, shape=shape, dtype="u2", chunks=chunks, compressors=compressors
        )
    import numpy as np

    return np.lib.format.open_memmap(path, "w+", "u2", shape)


def _pixel_major_array(job: Job, frames: int) -> Any:
    return create_array(job.dst, (512, 512, frames), (TILE, TILE, frames), job.compression)


def file_copy(job: Job) -> None:
    shutil.copyfile(job.src, job.dst)


def library_copy(job: Job) -> None:
    x = open_array(job.src)
    y = create_array(job.dst, x.shape, (FRAMES_IN_CHUNK, 512, 512), job.compression)
    for start in range(0, x.shape[0], FRAMES_AT_ONCE):
        y[start : start + FRAMES_AT_ONCE] = x[start : start + FRAMES_AT_ONCE]


def restride_copy(job: Job) -> None:
    import restride as rs

    rs.files.copy(job.src, job.dst, memory=job.memory, chunks=(FRAMES_IN_CHUNK, -1, -1))


def restride_transpose(job: Job) -> None:
    import restride as rs

    chunks = None if job.dst.endswith(".npy") else (TILE, TILE, -1)
    rs.files.transpose(job.src, job.dst, AXES, memory=job.memory, chunks=chunks)


def dask_rechunk(job: Job) -> None:
    import dask.array as da

    x = da.from_array(open_array(job.src), (FRAMES_AT_ONCE, -1, -1), name=False)
    y = x.transpose(AXES).rechunk((TILE, 256, -1))
    y.store(_pixel_major_array(job, x.shape[0]), lock=False)


def memmap_assignment(job: Job) -> None:
    x = open_array(job.src)
    _pixel_major_array(job, x.shape[0])[...] = x.transpose(AXES)


if __name__ == "__main__":
    globals()[sys.argv[1]](Job(*sys.argv[2:]))
    os.sync()
    with open("/proc/self/status") as status:
        print(status.read().partition("VmHWM:")[2].split()[0])
