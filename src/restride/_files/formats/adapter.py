"""What an adapter gives and takes."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import accumulate
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, runtime_checkable

from restride._ir.view import DType, Shape
from restride._support.errors import ValidationError, mismatch

from ..description import Description
from ..disk import write_all
from ..draft import Target, file_draft
from ..metadata import Compression
from ..progress import Tally
from ..stores.base import StoredArray

# The name of the array in a file that has no names.
UNNAMED = ""
# The attributes of groups by their paths, where the root is `UNNAMED`.
Groups = Mapping[str, Mapping[str, Any]]
_LISTED_CHARACTERS = 120


class Source(NamedTuple):
    """`paths` are the files or folders that hold it, and `name` is its name there."""

    array: StoredArray
    paths: tuple[str, ...]
    name: str = UNNAMED
    compression: Compression | None = None
    attributes: Mapping[str, Any] = MappingProxyType({})
    # Tells the arrays of one file apart, where one array may have several names.
    address: int | None = None
    # Refuses it if its library would fill in for a lost part, and gives the paths of further files.
    # That may take long, so only a source that is to be read is asked.
    require_parts: Callable[[ExitStack], Sequence[str]] = lambda _: ()
    description: Description = Description()
    # It belongs to a data set as xarray knows them, and is read by its name in a group.
    is_variable: bool = False
    # Those above it in its file.
    groups: Groups = MappingProxyType({})


class Reader(Protocol):
    def __init__(self, path: str, stack: ExitStack) -> None:
        """Opens a file, which the stack closes."""

    def names(self) -> list[str]: ...

    def open(self, name: str, stack: ExitStack) -> Source | None:
        """Gives nothing if the file has no such array."""


@runtime_checkable
class GroupReader(Protocol):
    def groups(self) -> Groups:
        """Every group of the file."""

    def unread(self) -> list[str]:
        """What else the file holds, which no result gets. These nouns go into the warning."""


@runtime_checkable
class MainReader(Protocol):
    def main_name(self) -> str | None:
        """The array that stands for the whole file, if there is one: an image's finest level."""


class Result(NamedTuple):
    """The array to create. `memory` is the budget, which is free again at the end of `create`."""

    target: Target
    shape: Shape
    dtype: DType
    name: str
    chunks: Shape
    compression: Compression | None
    attributes: Mapping[str, Any]
    memory: int
    tally: Tally
    # It has an `Axis` for each axis.
    description: Description
    # Adds something to the call's one warning, as a noun: "the attribute 'history'".
    lose: Callable[[str], None]
    # Whole multiples of the chunks.
    shards: Shape | None = None
    zarr_format: int | None = None
    # Those above it, if it is its file's only array.
    groups: Groups = MappingProxyType({})
    # Those above the source in its file, also the ones for which the result has no place.
    source_groups: Groups = MappingProxyType({})
    levels: int = 1
    level_method: str | None = None


class Archive(NamedTuple):
    """A file of several arrays. Those with one axis, such as coordinates, are created first."""

    target: Target
    names: frozenset[str]
    groups: Groups
    lose: Callable[[str], None]
    zarr_format: int | None = None
    layouts: Mapping[str, tuple[Shape, DType]] = MappingProxyType({})


Create = Callable[[Result], AbstractContextManager[StoredArray]]


@contextmanager
def create_alone(
    create_several: Callable[[Archive], AbstractContextManager[Create]], result: Result
) -> Iterator[StoredArray]:
    """One array, in a format that holds several."""
    names = frozenset([result.name])
    archive = Archive(result.target, names, result.groups, result.lose, result.zarr_format)
    with create_several(archive) as create, create(result) as array:
        yield array


def groups_above(name: str) -> list[str]:
    """The paths of an array's groups, from the root on."""
    parts = [part for part in name.split("/") if part]
    return ["/".join(parts[:depth]) for depth in range(len(parts))]


def of_group(keys: Iterable[str], group: str) -> str:
    """Some attributes of a group, as a noun for the warning."""
    return f"the attributes {listed(list(keys))} of the group {'/' + group!r}"


def coordinate_names(name: str, description: Description) -> list[str]:
    """Those of the arrays beside an array that hold the positions along its axes."""
    axes = (axis for axis in description.axes if axis.positions(0) is not None or axis.origin)
    return [posixpath.join(posixpath.dirname(name), axis.name) for axis in axes if axis.name]


def level_names(count: int) -> list[str]:
    """Those of a pyramid's arrays, from the finest on."""
    return [str(level) for level in range(count)]


@contextmanager
def create_after(header: bytes, result: Result) -> Iterator[StoredArray]:
    """A file that is a header and then the elements."""
    with file_draft(result.target) as draft:
        write_all(draft.file, memoryview(header))
        yield draft.dense_array(len(header), result.shape, result.dtype)


def listed(names: list[str]) -> str:
    """As many as a short line holds."""
    ends = accumulate(len(repr(name)) + len(", ") for name in names)
    count = max(1, sum(end <= _LISTED_CHARACTERS for end in ends))
    more = f" and {len(names) - count:,} more (see restride info)" if len(names) > count else ""
    return ", ".join(map(repr, names[:count])) + more


def require_no_others(path: str, names: list[str], *written: str) -> None:
    anew = set(written)
    if others := [other for other in names if other not in anew]:
        cure = "write to a new path"
        if len(names) == 1:
            cure += ", or give that name as dst_name"
        raise ValidationError(
            f"{path!r} holds other arrays, which replacing it would drop: {listed(others)}; {cure}"
        )


def as_group_path(name: str) -> str:
    """A name for HDF5 or Zarr, where slashes make groups."""
    parts = [part for part in name.split("/") if part]
    if not parts or {".", ".."} & set(parts):
        raise mismatch("dst_name", repr(name), "a name such as 'data' or 'group/data'")
    return "/".join(parts)


def is_numpy_dtype(dtype: DType) -> bool:
    """Other libraries take the types of ml_dtypes for plain bytes."""
    fields = [field.base for field, *_ in (dtype.fields or {}).values()]
    return dtype.type.__module__ == "numpy" and all(map(is_numpy_dtype, fields))


def needs_decode(what: str, reason: str) -> ValidationError:
    cure = "give decode=True for the physical values, or decode=False for the stored numbers"
    return ValidationError(f"src has {what}, {reason}; {cure}")


def cannot_hold(format_name: str, dtype: DType) -> ValidationError:
    cure = (
        "write a raw file or .safetensors instead, or convert with a dtype such as float32"
        if dtype.names is None and not is_numpy_dtype(dtype)
        else "write a raw file instead"
        if not is_numpy_dtype(dtype)
        else "write .npy instead, or convert with another dtype"
    )
    return ValidationError(f"dtype is {dtype}, which {format_name} cannot hold; {cure}")
