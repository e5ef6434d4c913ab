"""Tells what a file is from its first bytes, whatever its name."""

import os
import re
from typing import BinaryIO, NamedTuple


class Content(NamedTuple):
    """`cure` says how to read it. One that `is_container` may hold several arrays."""

    description: str
    cure: str
    is_container: bool = True
    # Those of the formats that can read it, with the default first.
    suffixes: tuple[str, ...] = ()


_OPEN_IT = "open it with its own library, and give the array as src"
_HDF5 = Content("an HDF5 file", "give it the suffix .h5", suffixes=(".h5", ".nc"))
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_START_BYTES = 512
NIFTI_PAIR = Content(
    "the header of an Analyze or NIfTI pair",
    "save the pair as one .nii file, or give nibabel.load(path).dataobj as src",
    is_container=False,
)
# NIfTI and Analyze begin with the size of their header, in either byte order.
_NIFTI_1, _NIFTI_2 = rb"(\x5c\x01\0\0|\0\0\x01\x5c)", rb"(\x1c\x02\0\0|\0\0\x02\x1c)"
_SIGNATURES = {
    rb"PK\x03\x04": Content(
        "a zip archive", "if it is a .npz file, give it that suffix", suffixes=(".npz",)
    ),
    rb"II[*+]\0|MM\0[*+]": Content("a TIFF file", "give it the suffix .tif", suffixes=(".tif",)),
    rb'.{4}\0{4}\{\s*"': Content(
        "a safetensors file", "give it the suffix .safetensors", suffixes=(".safetensors",)
    ),
    rb"CDF[\x01\x02\x05]": Content(
        "a classic netCDF file", "give it the suffix .nc", suffixes=(".nc",)
    ),
    rb"MATLAB 5\.0 MAT-file": Content("an older MATLAB file", "save it in MATLAB with -v7.3"),
    rb"\x0e\x03\x13\x01": Content("an HDF4 file", _OPEN_IT),
    rb"SIMPLE  =": Content("a FITS file", _OPEN_IT),
    rb"GGUF": Content("a GGUF file", "convert it with `restride checkpoint`"),
    rb"version https://git-lfs\.": Content(
        "a pointer of Git LFS", "fetch the file with `git lfs pull`", is_container=False
    ),
    rb"PAR1": Content("a Parquet file", _OPEN_IT),
    rb"ARROW1": Content("an Arrow file", _OPEN_IT),
    rb"SQLite format 3\0": Content("an SQLite database", _OPEN_IT),
    rb".{257}ustar": Content("a tar archive", "unpack it"),
    _NIFTI_1 + rb".{340}n\+1\0|" + _NIFTI_2 + rb"n\+2\0": Content(
        "a NIfTI file", "give it the suffix .nii", is_container=False, suffixes=(".nii",)
    ),
    _NIFTI_1 + rb".{344}|" + _NIFTI_2 + rb"ni2\0": NIFTI_PAIR,
    rb"\x80[\x02-\x05]": Content(
        "a pickle, which is never loaded", "save it in another format", is_container=False
    ),
}


def content_of_start(start: bytes) -> Content | None:
    matches = (found for sign, found in _SIGNATURES.items() if re.match(sign, start, re.DOTALL))
    return next(matches, None)


def content_of(path: str) -> Content | None:
    with open(path, "rb") as file:
        start = file.read(_START_BYTES)
        return _HDF5 if _is_hdf5(file) else content_of_start(start)


def _is_hdf5(file: BinaryIO) -> bool:
    """Its signature may follow a block of the user's, whose size is a power of two from 512."""
    size = os.fstat(file.fileno()).st_size
    for offset in (0, *(1 << power for power in range(9, size.bit_length()))):
        file.seek(offset)
        if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
            return True
    return False
