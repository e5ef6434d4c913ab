"""Saves and loads each format with its own library alone."""

import os
from pathlib import Path

import h5py
import nibabel
import numpy as np
import safetensors.numpy
import tifffile
import zarr

WRITTEN = ["npy", "h5", "zarr", "tif", "safetensors"]
READ = [*WRITTEN, "npz", "nii", "nii.gz"]


def save(path, x, chunks=None, compressed=False):
    match path.partition(".")[2]:
        case "npy":
            np.save(path, x)
        case "npz":
            (np.savez_compressed if compressed else np.savez)(path, data=x)
        case "h5":
            with h5py.File(path, "w") as file:
                file.create_dataset(
                    "data", data=x, chunks=chunks, compression=1 if compressed else None
                )
        case "zarr":
            options = {"chunks": chunks or "auto", "compressors": "auto" if compressed else None}
            zarr.create_array(path, shape=x.shape, dtype=x.dtype, **options)[...] = x
        case "tif":
            compression = "zstd" if compressed else None
            tifffile.imwrite(path, x, photometric="minisblack", compression=compression)
        case "safetensors":
            safetensors.numpy.save_file({"data": np.ascontiguousarray(x)}, path)
        case "nii" | "nii.gz":
            nibabel.save(nibabel.Nifti1Image(x, np.eye(4), dtype=x.dtype), path)
    return path


def load(path, name="data"):
    match path.lower().rpartition(".")[2]:
        case "npy":
            return np.load(path)
        case "npz":
            with np.load(path) as archive:
                return archive[name]
        case "h5" | "mat":
            with h5py.File(path) as file:
                return file[name][...]
        case "zarr":
            root = zarr.open(path, mode="r")
            return np.asarray((root if isinstance(root, zarr.Array) else root[name])[...])
        case "tif" | "btf":
            return tifffile.imread(path)
        case "safetensors":
            return safetensors.numpy.load_file(path)[name]
        case "nii" | "gz":
            return np.asarray(nibabel.load(path).dataobj)


def assert_equal(got, expected):
    """The same bits, in whichever byte order."""
    got, expected = (x.astype(x.dtype.newbyteorder("=")) for x in (got, expected))
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tobytes() == expected.tobytes()


def everything_here():
    """The bytes of each file below this folder, and the name of each folder."""
    return {os.fspath(path): path.is_dir() or path.read_bytes() for path in Path().rglob("*")}
