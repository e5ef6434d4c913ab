"""Permutes arrays that are larger than memory, from file to file.

`src` and `dst` are paths, `Raw` files, or objects with a shape and slicing. A path's suffix chooses
its format: `.npy`, `.npz`, HDF5, netCDF, Zarr, OME-Zarr, TIFF, NIfTI or safetensors. A `dst` path
appears whole or not at all. `name` and `dst_name` are the array's names within the two files, and
`chunks`, `shards`, `zarr_format` and `compression` are the result's. `memory` bounds the working
memory. `progress` is called with the bytes done and the bytes in all.

Axes may be named wherever they are numbered. `select` takes a part of the source first. `decode`
chooses between physical values and stored numbers. `join` is the axis along which a sequence of
files is joined. What `dst` cannot hold of the source's description is named in one warning.

An OME-Zarr result has `levels` levels. Each is `rs.resize` of the level before it to half its
extents in space, by `level_method`: `box` by default, and `nearest` for labels and booleans.
"""

import typing as _typing

from ._files.raw import Raw
from ._ops.rearrange import Rearrange as _Rearrange
from ._ops.transpose import Copy as _Copy
from ._support.arguments import Integers as _Integers
from ._support.errors import Naming as _Naming
from ._support.lazy_import import lazy_import as _lazy_import

__all__ = ["Raw", "copy", "rearrange", "transpose"]

# A number or a name. As the key of a mapping, `int | str` would refuse a `dict[str, int]`.
_Axis = _typing.Any
_Extents = _Integers | _typing.Mapping[_Axis, int]
_Progress = _typing.Callable[[int, int], object]


def _permute(*arguments: _typing.Any) -> None:
    _lazy_import("restride._files.permute").permute(*arguments)


def transpose(
    src: _typing.Any,
    dst: _typing.Any,
    axes: _Integers | _typing.Sequence[int | str] | None = None,
    *,
    dtype: _typing.Any = None,
    memory: int | str = "1GiB",
    overwrite: bool = False,
    progress: _Progress | None = None,
    name: str | None = None,
    dst_name: str | None = None,
    chunks: _Extents | None = None,
    compression: str | None = None,
    select: _typing.Mapping[_Axis, int | slice] | None = None,
    decode: bool | None = None,
    join: int | str | None = None,
    shards: _Extents | None = None,
    zarr_format: int | None = None,
    levels: int | None = None,
    level_method: str | None = None,
) -> None:
    """Writes `rs.transpose(src, axes, dtype=dtype)` to a file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rs.files.transpose(np.zeros((9, 4, 4)), f"{folder}/out.npy", (1, 2, 0))
    ...     np.load(f"{folder}/out.npy").shape
    (4, 4, 9)
    """
    options = dtype, memory, overwrite, progress, name, dst_name, chunks, compression
    later = select, decode, join, shards, zarr_format, levels, level_method
    with _Naming("files.transpose"):
        op = _lazy_import("restride._files.axis_names").transposition(axes)
        _permute(op, src, dst, *options, *later)


def rearrange(
    src: _typing.Any,
    dst: _typing.Any,
    pattern: str,
    *,
    sizes: _typing.Mapping[str, _typing.SupportsIndex] | None = None,
    dtype: _typing.Any = None,
    memory: int | str = "1GiB",
    overwrite: bool = False,
    progress: _Progress | None = None,
    name: str | None = None,
    dst_name: str | None = None,
    chunks: _Extents | None = None,
    compression: str | None = None,
    select: _typing.Mapping[_Axis, int | slice] | None = None,
    decode: bool | None = None,
    join: int | str | None = None,
    shards: _Extents | None = None,
    zarr_format: int | None = None,
    levels: int | None = None,
    level_method: str | None = None,
) -> None:
    """Writes `rs.rearrange(src, pattern, sizes=sizes, dtype=dtype)` to a file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rs.files.rearrange(np.zeros((9, 4, 4)), f"{folder}/out.npy", "t h w -> (h w) t")
    ...     np.load(f"{folder}/out.npy").shape
    (16, 9)
    """
    options = dtype, memory, overwrite, progress, name, dst_name, chunks, compression
    later = select, decode, join, shards, zarr_format, levels, level_method
    with _Naming("files.rearrange"):
        _permute(_Rearrange(pattern, sizes, {}), src, dst, *options, *later)


def copy(
    src: _typing.Any,
    dst: _typing.Any,
    *,
    dtype: _typing.Any = None,
    memory: int | str = "1GiB",
    overwrite: bool = False,
    progress: _Progress | None = None,
    name: str | None = None,
    dst_name: str | None = None,
    chunks: _Extents | None = None,
    compression: str | None = None,
    select: _typing.Mapping[_Axis, int | slice] | None = None,
    decode: bool | None = None,
    join: int | str | None = None,
    shards: _Extents | None = None,
    zarr_format: int | None = None,
    levels: int | None = None,
    level_method: str | None = None,
) -> None:
    """Writes `src` with the same axes, in another format, dtype or chunks.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez_compressed(f"{folder}/in.npz", movie=np.zeros((9, 4, 4)), mask=np.ones(9))
    ...     rs.files.copy(f"{folder}/in.npz", f"{folder}/out.npy", name="movie", dtype="float32")
    ...     np.load(f"{folder}/out.npy").dtype
    dtype('float32')
    """
    options = dtype, memory, overwrite, progress, name, dst_name, chunks, compression
    later = select, decode, join, shards, zarr_format, levels, level_method
    with _Naming("files.copy"):
        _permute(_Copy(), src, dst, *options, *later)
