"""Checks `dst` and its options, and creates the array that the result is written into."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from restride._ir.view import DType, Shape
from restride._support.errors import ValidationError, mismatch
from restride._support.integers import even_share

from .boxes import block_for, c_order
from .budget import default_chunk_bytes
from .draft import Target, exists_error
from .faults import DamagedError, WrongFormatError
from .formats import bare, npy
from .formats.adapter import UNNAMED, Result, Source
from .formats.table import FORMATS, RAW, Format, format_by_suffix, is_zarr_folder
from .metadata import choose_compression
from .objects import destination_of
from .options import Options, as_chunks, as_text, path_of
from .progress import Tally
from .raw import Raw
from .signatures import content_of
from .stores.base import StoredArray

_DEFAULT_NAME = "data"


@contextmanager
def open_destination(
    dst: Any,
    shape: Shape,
    dtype: DType,
    source: Source,
    options: Options,
    tally: Tally,
    lose: Callable[[str], None],
) -> Iterator[tuple[StoredArray, str]]:
    """The array, and the folder for a scratch file."""
    path = path_of(dst)
    if path is None:
        for option in ("dst_name", "chunks", "compression"):
            if getattr(options, option) is not None:
                raise mismatch(option, "given", "none, as dst is an array that exists already")
        found = destination_of(dst, shape, dtype, source)
        beside = [os.path.dirname(os.path.realpath(p)) for p in found.paths if os.path.exists(p)]
        yield found.array, beside[0] if beside else tempfile.gettempdir()
        return
    format = _format_of(dst, path)
    if isinstance(dst, Raw):
        bare.require_fit(dst, shape, dtype)
    adapter, name = format.adapter(), _name_for(format, source, options.dst_name)
    chunks = _chunks_for(format, shape, dtype, options)
    asked = as_text(options.compression, "compression")
    compression = choose_compression(asked, source.compression, adapter.CODECS, format.name)
    path = os.path.realpath(path)
    _require_apart(source, path)
    check = partial(_require_free, path, format, name, options.overwrite)
    check()
    target, attributes = Target(path, options.overwrite, check), source.attributes
    result = Result(
        target,
        shape,
        dtype,
        name,
        chunks,
        compression,
        attributes,
        options.memory,
        tally,
        source.description,
        lose,
        None if options.shards is None else as_chunks(options.shards, shape, "shards"),
        options.zarr_format,
    )
    with adapter.create(result) as array:
        yield array, target.folder


def _format_of(dst: Any, path: str) -> Format:
    format = RAW if isinstance(dst, Raw) else format_by_suffix(path)
    if not format.is_folder and not os.path.basename(path):
        raise mismatch("dst", repr(path), "the name of a file")
    if not format.is_written:
        written = ", ".join(other.suffixes[0] for other in FORMATS if other.is_written)
        raise ValidationError(
            f"dst is {path!r}, but {format.name} is only read; write one of {written}"
        )
    return format


def _name_for(format: Format, source: Source, dst_name: Any) -> str:
    name = as_text(dst_name, "dst_name")
    if name is not None and not format.has_names:
        raise mismatch("dst_name", repr(name), f"none, as {format.name} has no names")
    if format.is_folder or not format.has_names:  # A Zarr folder can itself be the array.
        return name or UNNAMED
    # The source's name may hold bytes that are not UTF-8.
    return (name or source.name or _DEFAULT_NAME).encode(errors="replace").decode()


def _chunks_for(format: Format, shape: Shape, dtype: DType, options: Options) -> Shape:
    if options.chunks is not None:
        if not format.has_chunks:
            raise mismatch("chunks", "given", f"none for {format.name}; HDF5 and Zarr have them")
        return as_chunks(options.chunks, shape)
    shape, most = tuple(max(1, n) for n in shape), default_chunk_bytes(options.memory)
    largest = block_for(shape, (1,) * len(shape), most // dtype.itemsize, c_order(len(shape)))
    # A last chunk is stored whole however little it holds, so the chunks share an axis evenly.
    return tuple(even_share(n, c) for n, c in zip(shape, largest, strict=True))


def _require_apart(source: Source, dst: str) -> None:
    for path in filter(os.path.exists, source.paths):
        if os.path.exists(dst) and os.path.samefile(path, dst):
            raise mismatch("dst", f"{dst!r}, the same file as src", "another file")
        ours, theirs = Path(dst), Path(path).resolve()
        if ours.is_relative_to(theirs) or (theirs.is_relative_to(ours) and is_zarr_folder(dst)):
            raise mismatch("dst", f"{dst!r}, which holds src or lies in it", "another place")


def _require_free(path: str, format: Format, name: str, overwrite: bool) -> None:
    try:
        os.lstat(path)  # Any other fault, such as a name that is too long, shows before the work.
    except FileNotFoundError:
        return
    if not (os.path.isdir(path) if format.is_folder else os.path.isfile(path)):
        kind = "a Zarr folder" if format.is_folder else "a regular file"
        raise mismatch("dst", repr(path), f"{kind} or a new name")
    if not overwrite:
        raise exists_error(path)
    try:
        format.adapter().require_replaceable(path, name)
    except WrongFormatError as error:
        if npy.has_magic(path):
            npy.require_replaceable(path, name)
        elif (content := content_of(path)) and content.is_container:
            raise ValidationError(
                f"{path!r} is {content.description}, whose arrays replacing it would drop; "
                "delete it yourself, or write to a new path"
            ) from error
    except DamagedError as error:
        cure = "delete it yourself, or write to a new path"
        raise ValidationError(
            f"{path!r} cannot be read, and may hold other arrays; {cure}"
        ) from error
