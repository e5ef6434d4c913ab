"""Opens `src`: a path in some format, or an object."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from difflib import get_close_matches
from functools import partial
from typing import Any, NamedTuple

from restride._support.errors import ValidationError, mismatch

from .formats.adapter import UNNAMED, MainReader, Reader, Source, coordinate_names, listed
from .formats.bare import open_raw
from .formats.npy import has_magic
from .formats.table import NPY, ZARR, Format, format_by_suffix, is_zarr_folder
from .left_behind import left_behind
from .objects import source_of
from .options import Options, path_of
from .raw import Raw
from .sequences import open_sequence, paths_of
from .signatures import content_of

_MOST_COORDINATES = 8


class OpenFile(NamedTuple):
    path: str
    reader: Reader


def open_file(src: Any, options: Options, stack: ExitStack) -> OpenFile | None:
    """Gives nothing unless `src` is one file, or one Zarr folder, that describes itself."""
    path = path_of(src)
    if path is None or isinstance(src, Raw) or options.join is not None:
        return None
    is_one = os.path.isfile(path) or is_zarr_folder(path)
    return OpenFile(path, _reader(path, stack)) if is_one else None


def open_source(src: Any, options: Options, stack: ExitStack) -> Source:
    if paths := paths_of(src):
        return open_sequence(paths, partial(_open_one, name=options.name), options, stack)
    if options.join is not None:
        expected = "none for one file or array; a sequence is a glob, a list of paths or a folder"
        raise mismatch("join", repr(options.join), expected)
    return _open_one(src, stack, options.name)


def _open_one(src: Any, stack: ExitStack, name: str | None) -> Source:
    if isinstance(src, OpenFile):
        return with_parts(_alone(src.reader, src.path, name, stack), stack)
    path = path_of(src)
    if name is not None and (path is None or isinstance(src, Raw)):
        raise mismatch("name", repr(name), "none, as src is one array")
    if path is None:
        source = source_of(src, stack)
    elif isinstance(src, Raw):
        _require_regular(path)
        source = open_raw(src, path, stack)
    else:
        source = _alone(_reader(path, stack), path, name, stack)
    return with_parts(source, stack)


def with_parts(source: Source, stack: ExitStack) -> Source:
    """Refuses a source that cannot be read whole, and adds the paths of its further files."""
    dtype = source.array.dtype
    if dtype.hasobject or not dtype.itemsize:
        expected = "one of a fixed size; objects and strings of any length are never loaded"
        raise mismatch("the dtype of src", dtype, expected)
    return source._replace(paths=(*source.paths, *source.require_parts(stack)))


def contents(src: str) -> Iterator[tuple[str, Source | ValidationError | OSError]]:
    """Each array of a file by name, or why it cannot be read."""
    path = os.path.expanduser(src)
    with ExitStack() as stack:
        reader = _reader(path, stack)
        for name in reader.names():
            try:
                # An array may open a file of its own, and there may be thousands.
                with ExitStack() as own:
                    if source := reader.open(name, own):
                        yield name, source
            except (ValidationError, OSError) as error:
                if name == UNNAMED:
                    raise
                yield name, error


def _require_regular(path: str) -> None:
    # Opening a pipe would wait for its writer.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise mismatch("src", repr(path), "a regular file")


def _reader(path: str, stack: ExitStack) -> Reader:
    format = format_by_suffix(path)
    if is_zarr_folder(path):  # Such as an array within a group, which has no suffix.
        format = ZARR
    elif not (format.is_folder and os.path.isdir(path)):
        _require_regular(path)
        format = _by_content(path, format)
    reader: Reader = format.adapter().Reader(path, stack)
    return reader


def _by_content(path: str, named: Format) -> Format:
    """The suffix only chooses among the formats that share one signature."""
    if has_magic(path):
        return NPY
    content = content_of(path)
    if content is None or not content.suffixes:
        return named
    candidates = [format_by_suffix(suffix) for suffix in content.suffixes]
    if named is not NPY and named.module in [format.module for format in candidates]:
        return named
    return candidates[0]


def _with_coordinates_alone(reader: Reader, names: list[str], stack: ExitStack) -> Source | None:
    """The array of a file whose other arrays are all its coordinates."""
    for name in names if len(names) <= 1 + _MOST_COORDINATES else ():
        with suppress(ValidationError):
            source = reader.open(name, stack)
            if source and {name, *coordinate_names(name, source.description)} >= set(names):
                return source
    return None


def _alone(reader: Reader, path: str, name: str | None, stack: ExitStack) -> Source:
    source = _named(reader, path, name, stack)
    unread = (*left_behind(reader, source, name is not None), *source.description.unread)
    return source._replace(description=source.description._replace(unread=unread))


def _named(reader: Reader, path: str, name: str | None, stack: ExitStack) -> Source:
    main = reader.main_name() if name is None and isinstance(reader, MainReader) else None
    if main and (source := reader.open(main, stack)):
        return source._replace(name=UNNAMED)  # The path of an image's level is no name for it.
    name = main or name
    if name is not None and (source := reader.open(name, stack)):
        return source
    names = reader.names()
    if name is None and len(names) == 1 and (source := reader.open(names[0], stack)):
        return source
    if name is None and (source := _with_coordinates_alone(reader, names, stack)):
        return source
    if not names:
        raise ValidationError(f"{path!r} holds no array")
    if names == [UNNAMED]:
        raise mismatch("name", repr(name), f"none, as the array in {path!r} has no name")
    fault = f"holds {len(names):,} arrays" if name is None else f"has no array named {name!r}"
    nearest_first = list(dict.fromkeys([*get_close_matches(name or "", names), *names]))
    raise ValidationError(f"{path!r} {fault}; give one of these as name: {listed(nearest_first)}")
