"""Permutes arrays that are larger than memory, from file to file.

`src` is a `.npy` path, a `Raw`, or a host array or memmap. `dst` is a `.npy` path or `Raw(path)`,
and appears whole or not at all. `memory` bounds the working buffers. `progress` is called with the
bytes done and the bytes in all.
"""

import typing as _typing

from ._files.raw import Raw
from ._ops.rearrange import Rearrange as _Rearrange
from ._ops.transpose import Transpose as _Transpose
from ._support.arguments import Integers as _Integers
from ._support.errors import Naming as _Naming
from ._support.lazy_import import lazy_import as _lazy_import

__all__ = ["Raw", "rearrange", "transpose"]

_Progress = _typing.Callable[[int, int], object]


def _permute(*arguments: _typing.Any) -> None:
    _lazy_import("restride._files.permute").permute(*arguments)


def transpose(
    src: _typing.Any,
    dst: _typing.Any,
    axes: _Integers | None = None,
    *,
    dtype: _typing.Any = None,
    memory: int | str = "1GiB",
    overwrite: bool = False,
    progress: _Progress | None = None,
) -> None:
    """Writes `rs.transpose(src, axes, dtype=dtype)` to a file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rs.files.transpose(np.zeros((9, 4, 4)), f"{folder}/out.npy", (1, 2, 0))
    ...     np.load(f"{folder}/out.npy").shape
    (4, 4, 9)
    """
    with _Naming("files.transpose"):
        _permute(_Transpose(axes), src, dst, dtype, memory, overwrite, progress)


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
) -> None:
    """Writes `rs.rearrange(src, pattern, sizes=sizes, dtype=dtype)` to a file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rs.files.rearrange(np.zeros((9, 4, 4)), f"{folder}/out.npy", "t h w -> (h w) t")
    ...     np.load(f"{folder}/out.npy").shape
    (16, 9)
    """
    with _Naming("files.rearrange"):
        _permute(_Rearrange(pattern, sizes, {}), src, dst, dtype, memory, overwrite, progress)
