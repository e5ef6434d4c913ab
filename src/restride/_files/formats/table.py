"""Which format a path has."""

import os
from typing import Any, NamedTuple

from restride._support.lazy_import import lazy_import

from ..faults import MissingExtraError


class Format(NamedTuple):
    name: str
    module: str
    suffixes: tuple[str, ...]
    is_written: bool = True
    has_names: bool = False
    has_chunks: bool = False
    is_folder: bool = False
    holds_several: bool = False
    holds_texts: bool = False
    # Whether it takes `shards` and `zarr_format`.
    is_zarr: bool = False
    has_levels: bool = False

    def adapter(self) -> Any:
        try:
            return lazy_import(f"{__package__}.{self.module}")
        except ImportError as error:
            cure = 'install it with: pip install "restride[files]"'
            raise MissingExtraError(f"{self.name} needs a library ({error}); {cure}") from error


NPY = Format(".npy", "npy", (".npy",))
RAW = Format("a raw file", "bare", ())
HDF5 = Format(
    "HDF5",
    "hdf5",
    (".h5", ".hdf5", ".hdf", ".he5"),
    has_names=True,
    has_chunks=True,
    holds_several=True,
)
ZARR = HDF5._replace(
    name="Zarr", module="zarr", suffixes=(".zarr",), holds_texts=True, is_folder=True, is_zarr=True
)
NIFTI = Format("NIfTI", "nifti", (".nii", ".nii.gz"))
FORMATS = (
    NPY,
    Format(".npz", "npz", (".npz",), is_written=False),
    HDF5,
    Format("MATLAB", "hdf5", (".mat",), is_written=False),
    HDF5._replace(
        name="netCDF", module="netcdf", suffixes=(".nc", ".nc4", ".cdf"), holds_texts=True
    ),
    Format(
        "OME-Zarr",
        "ome_zarr",
        (".ome.zarr",),
        has_chunks=True,
        is_folder=True,
        is_zarr=True,
        has_levels=True,
    ),
    ZARR,
    Format("TIFF", "tiff", (".tif", ".tiff", ".btf")),
    NIFTI,
    Format("safetensors", "safetensors", (".safetensors",), has_names=True, holds_several=True),
)
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_UNWRITTEN = frozenset(
    [
        "7z",
        "arrow",
        "avi",
        "bmp",
        "bz2",
        "ckpt",
        "csv",
        "czi",
        "dcm",
        "dm3",
        "dm4",
        "emd",
        "exr",
        "feather",
        "fit",
        "fits",
        "fts",
        "gguf",
        "gif",
        "grb",
        "grb2",
        "grib",
        "grib2",
        "gz",
        "h4",
        "h5ad",
        "hdf4",
        "hdr",
        "img",
        "ims",
        "jp2",
        "jpeg",
        "jpg",
        "json",
        "lif",
        "lsm",
        "lz4",
        "map",
        "mgh",
        "mgz",
        "mha",
        "mhd",
        "mnc",
        "mov",
        "mp4",
        "mrc",
        "mrcs",
        "n5",
        "nd2",
        "nhdr",
        "nrrd",
        "nwb",
        "nxs",
        "onnx",
        "parquet",
        "pickle",
        "pkl",
        "png",
        "pt",
        "pth",
        "raw",
        "svs",
        "tar",
        "tgz",
        "tsv",
        "txt",
        "vtk",
        "wav",
        "webp",
        "xls",
        "xlsx",
        "xml",
        "xz",
        "zip",
        "zst",
    ]
)


def format_by_suffix(path: str) -> Format:
    name = path.rstrip("/" + os.sep).lower()
    return next((format for format in FORMATS if name.endswith(format.suffixes)), NPY)


def unwritten_suffix(path: str) -> str | None:
    """The suffix of another format, under which `.npy` bytes would mislead."""
    suffix = os.path.splitext(path)[1].lower()
    return suffix if suffix[1:] in _UNWRITTEN and format_by_suffix(path) is NPY else None


def is_zarr_folder(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, marker)) for marker in ZARR_MARKERS)
