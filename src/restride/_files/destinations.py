"""Checks `dst` and its options, and creates the array that the result is written into."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from restride._ir.view import Shape
from restride._support.errors import ValidationError, mismatch
from restride._support.integers import ceil_div, even_share

from .axis_names import by_number
from .boxes import block_for, c_order
from .budget import default_chunk_bytes
from .decoding import Holder
from .description import Part
from .draft import Target, exists_error
from .faults import DamagedError, WrongFormatError
from .formats import bare, npy
from .formats.adapter import (
    UNNAMED,
    Groups,
    Result,
    Source,
    coordinate_names,
    groups_above,
    level_names,
    of_group,
)
from .formats.table import FORMATS, RAW, Format, format_by_suffix, is_zarr_folder, unwritten_suffix
from .job import Job
from .losses import Losses
from .metadata import choose_compression
from .objects import destination_of
from .options import Options, as_chunks, path_of
from .progress import Tally
from .raw import Raw
from .signatures import content_of
from .stores.base import StoredArray

_DEFAULT_NAME = "data"
# By these attributes OME-Zarr tells what a group holds, which is untrue of one of its arrays alone.
_OF_MEMBERS = {"ome", "plate", "well", "labels", "bioformats2raw.layout"}


def holder_of(dst: Any) -> Holder:
    if (path := path_of(dst)) is None:
        return Holder("an open array", Part.NOTHING)
    format = format_of(dst, path)
    return Holder(format.name, format.adapter().KEEPS)


@contextmanager
def open_destination(
    dst: Any, job: Job, options: Options, tally: Tally, losses: Losses
) -> Iterator[tuple[StoredArray, str]]:
    """The array, and the folder for a scratch file."""
    path, source = path_of(dst), job.source
    if path is None:
        for option in ("dst_name", "chunks", "compression", "shards", "zarr_format", "levels"):
            if getattr(options, option) is not None:
                raise mismatch(option, "given", "none, as dst is an array that exists already")
        _kept_groups(source, [], losses)
        found = destination_of(dst, job.shape, job.dtype, source)
        beside = [os.path.dirname(os.path.realpath(p)) for p in found.paths if os.path.exists(p)]
        yield found.array, beside[0] if beside else tempfile.gettempdir()
        return
    format = format_of(dst, path)
    if isinstance(dst, Raw):
        bare.require_fit(dst, job.shape, job.dtype)
    name = _name_for(format, source, options.dst_name)
    beside = coordinate_names(name, source.description) if format.holds_several and name else []
    beside += level_names(options.levels or 1)[1:]
    target = target_for(dst, source.paths, [name, *beside], options)
    result = result_for(job, format, target, name, options, tally, losses)
    # A file whose array has no name is its own root, unless it is a Zarr array.
    has_groups = Part.GROUPS in format.adapter().KEEPS and (name or not format.has_names)
    groups = _kept_groups(source, [UNNAMED, *groups_above(name)] if has_groups else [], losses)
    with format.adapter().create(result._replace(groups=groups)) as array:
        yield array, target.folder


def _kept_groups(source: Source, paths: list[str], losses: Losses) -> Groups:
    """`paths` are those of the result's groups."""
    kept = {}
    for path, given in source.groups.items():
        if lost := [key for key in given if path not in paths or key in _OF_MEMBERS]:
            losses.add(of_group(lost, path))
        if len(lost) < len(given):
            kept[path] = {key: value for key, value in given.items() if key not in lost}
    return kept


def target_for(dst: Any, sources: Iterable[str], names: list[str], options: Options) -> Target:
    """The place of a file that is to hold the arrays of these names."""
    given = str(path_of(dst))
    format, path = format_of(dst, given), os.path.realpath(given)
    for option in ("shards", "zarr_format"):
        if getattr(options, option) is not None and not format.is_zarr:
            raise mismatch(option, "given", f"none for {format.name}; only Zarr has it")
    if options.levels is not None and not format.has_levels:
        expected = f"none for {format.name}; only OME-Zarr, named .ome.zarr, has them"
        raise mismatch("levels", options.levels, expected)
    _require_apart(sources, path)
    check = partial(_require_free, path, format, names, options.overwrite)
    check()
    return Target(path, options.overwrite, check)


def result_for(
    job: Job,
    format: Format,
    target: Target,
    name: str,
    options: Options,
    tally: Tally,
    losses: Losses,
) -> Result:
    source, codecs = job.source, format.adapter().CODECS
    chunks, shards = _chunks_and_shards(format, job, options)
    return Result(
        target=target,
        shape=job.shape,
        dtype=job.dtype,
        name=name,
        chunks=chunks,
        compression=choose_compression(
            options.compression, source.compression, codecs, format.name
        ),
        attributes=source.attributes,
        memory=options.memory,
        tally=tally,
        description=source.description,
        lose=losses.add,
        shards=shards,
        zarr_format=options.zarr_format,
        levels=options.levels or 1,
        level_method=options.level_method,
        source_groups=source.groups,
    )


def format_of(dst: Any, path: str) -> Format:
    format = RAW if isinstance(dst, Raw) else format_by_suffix(path)
    if not format.is_folder and not os.path.basename(path):
        raise mismatch("dst", repr(path), "the name of a file")
    written = ", ".join(other.suffixes[0] for other in FORMATS if other.is_written)
    if format is not RAW and (suffix := unwritten_suffix(path)):
        cure = f"write one of {written}, or bare elements with Raw(path) or --raw-output"
        raise ValidationError(f"dst is {path!r}, but {suffix} files are not written; {cure}")
    if not format.is_written:
        raise ValidationError(
            f"dst is {path!r}, but {format.name} is only read; write one of {written}"
        )
    return format


def _name_for(format: Format, source: Source, name: str | None) -> str:
    if name is not None and not format.has_names:
        raise mismatch("dst_name", repr(name), f"none, as {format.name} has no names")
    # A Zarr folder can itself be the array, but xarray opens only groups.
    if not format.has_names or (format.is_folder and not source.is_variable):
        return name or UNNAMED
    # The source's name may hold bytes that are not UTF-8.
    return (name or source.name or _DEFAULT_NAME).encode(errors="replace").decode()


def _chunks_and_shards(format: Format, job: Job, options: Options) -> tuple[Shape, Shape | None]:
    if options.chunks is not None and not format.has_chunks:
        raise mismatch(
            "chunks", "given", f"none for {format.name}; HDF5, netCDF and Zarr have them"
        )
    whole = tuple(max(1, n) for n in job.shape)
    of_chunks, of_shards = (
        _extents(job, name, getattr(options, name)) for name in ("chunks", "shards")
    )
    # The axes that the caller left out share what the given ones leave of a default chunk.
    most = default_chunk_bytes(options.memory) // job.dtype.itemsize
    outer = tuple(of_chunks.get(at) or of_shards.get(at, n) for at, n in enumerate(whole))
    least = tuple(of_chunks.get(at, 1) for at in range(len(whole)))
    largest = block_for(outer, least, most, c_order(len(whole)))
    # A last chunk is stored whole however little it holds, so the chunks share an axis evenly.
    chunks = [even_share(n, c) for n, c in zip(outer, largest, strict=True)]
    if options.shards is None:
        return tuple(chunks), None
    shards = list(chunks)
    for at, extent in of_shards.items():
        if extent < whole[at] and at not in of_chunks:
            chunks[at] = next(n for n in range(chunks[at], 0, -1) if extent % n == 0)
        if extent < whole[at] and extent % chunks[at]:
            raise mismatch(
                "shards", options.shards, f"whole multiples of the chunks, {tuple(chunks)}"
            )
        shards[at] = ceil_div(extent, chunks[at]) * chunks[at]
    return tuple(chunks), tuple(shards)


def _extents(job: Job, argument: str, given: Any) -> dict[int, int]:
    if not isinstance(given, Mapping):
        return {} if given is None else dict(enumerate(as_chunks(given, job.shape, argument)))
    found = by_number(given, job.source.description.names, argument, "the result")
    extents = as_chunks([found.get(at, -1) for at in range(len(job.shape))], job.shape, argument)
    return {at: extents[at] for at in found}


def _require_apart(sources: Iterable[str], dst: str) -> None:
    for path in filter(os.path.exists, sources):
        if os.path.exists(dst) and os.path.samefile(path, dst):
            raise mismatch("dst", f"{dst!r}, the same file as src", "another file")
        ours, theirs = Path(dst), Path(path).resolve()
        if ours.is_relative_to(theirs) or (theirs.is_relative_to(ours) and is_zarr_folder(dst)):
            raise mismatch("dst", f"{dst!r}, which holds src or lies in it", "another place")


def _require_free(path: str, format: Format, names: list[str], overwrite: bool) -> None:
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
        format.adapter().require_replaceable(path, *names)
    except WrongFormatError as error:
        if npy.has_magic(path):
            npy.require_replaceable(path, *names)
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
