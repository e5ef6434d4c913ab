"""Reads the options of `rs.files`, as people type them."""

import os
import re
from typing import Any, NamedTuple

from restride._ir.view import Shape
from restride._ops.resize import as_filter
from restride._support.arguments import as_integer, as_integers, as_numpy_dtype, shown
from restride._support.errors import ValidationError, mismatch

from .raw import Raw

_SIZE = re.compile(
    r"\s*([0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+)\s*(?:([kmgt])(i?b?)|b?)\s*", re.IGNORECASE
)
_MAX_LEVELS = 64  # No extent can be halved more often.


class Options(NamedTuple):
    """As the caller gave them."""

    dtype: Any
    memory: Any
    overwrite: Any
    progress: Any
    name: Any
    dst_name: Any
    chunks: Any
    compression: Any
    select: Any
    decode: Any
    join: Any
    shards: Any
    zarr_format: Any
    levels: Any
    level_method: Any


def checked(options: Options) -> Options:
    if isinstance(options.overwrite, (str, bytes)):  # "no" would count as true.
        raise mismatch("overwrite", shown(options.overwrite), "True or False")
    if options.decode not in (None, True, False):
        raise mismatch("decode", shown(options.decode), "True, False or None")
    if options.zarr_format not in (None, 2, 3):
        raise mismatch("zarr_format", shown(options.zarr_format), "2 or 3")
    if options.progress is not None and not callable(options.progress):
        expected = "a function of (done_bytes, total_bytes)"
        raise mismatch("progress", shown(options.progress), expected)
    return options._replace(
        memory=as_memory(options.memory),
        dtype=None if options.dtype is None else as_numpy_dtype(options.dtype),
        name=as_text(options.name, "name"),
        dst_name=as_text(options.dst_name, "dst_name"),
        compression=as_text(options.compression, "compression"),
        decode=None if options.decode is None else bool(options.decode),
        zarr_format=options.zarr_format and int(options.zarr_format),
        levels=_checked_levels(options.levels, options.level_method),
    )


def _checked_levels(levels: Any, method: Any) -> int | None:
    if method is not None:
        try:
            as_filter(method, True)
        except ValidationError as error:
            raise ValidationError(f"level_{error}") from None
        if levels is None:
            raise mismatch("level_method", repr(method), "none without a number of levels")
    if levels is None:
        return None
    if isinstance(levels, bool) or not 1 <= as_integer(levels, "levels") <= _MAX_LEVELS:
        raise mismatch("levels", levels, f"a count from 1 to {_MAX_LEVELS}, with the finest level")
    return int(levels)


def as_memory(memory: Any, argument: str = "memory") -> int:
    """Bytes, or text. `GB` is a power of 1000; `GiB` and a bare `G` are powers of 1024."""
    if not isinstance(memory, str):
        whole = isinstance(memory, float) and memory.is_integer()
        return as_integer(int(memory) if whole else memory, argument)
    parts = _SIZE.fullmatch(memory)
    if not parts:
        raise mismatch(argument, shown(memory), "a size such as '512MiB' or '2 GB'")
    base = 1000 if (parts[3] or "").lower() == "b" else 1024
    return int(float(parts[1]) * base ** " kmgt".index((parts[2] or " ").lower()))


def as_chunks(chunks: Any, shape: Shape, argument: str = "chunks") -> Shape:
    """As in Dask, -1 is the whole axis. So is anything longer."""
    extents = as_integers(chunks, argument)
    if len(extents) != len(shape) or any(n < 1 and n != -1 for n in extents):
        raise mismatch(argument, extents, f"a positive extent, or -1, for each axis of {shape}")
    return tuple(max(1, n if c == -1 else min(c, n)) for c, n in zip(extents, shape, strict=True))


def as_text(value: Any, argument: str) -> str | None:
    if value is not None and not (isinstance(value, str) and value and "\0" not in value):
        raise mismatch(argument, shown(value), "a name")
    return value


def path_of(value: Any) -> str | None:
    path = value.path if isinstance(value, Raw) else value
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    return os.path.expanduser(os.fsdecode(path))
