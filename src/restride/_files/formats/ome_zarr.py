"""OME-Zarr folders. One level is written, in version 0.5, or in 0.4 with Zarr's version 2."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..description import Axis, Part
from ..stores.base import StoredArray
from . import cf, ngff, zarr
from .adapter import UNNAMED, Archive, Result, cannot_hold
from .table import is_zarr_folder
from .zarr import CODECS, Reader
from .zarr_writer import create_several

__all__ = ["CODECS", "KEEPS", "Reader", "create", "require_replaceable"]

KEEPS = cf.KEEPS & ~(Part.SCALE | Part.MISSING) | Part.TINTS | Part.COLOUR
_LEVEL = "0"


@contextmanager
def create(result: Result) -> Iterator[StoredArray]:
    if result.dtype.kind not in "biufc":
        raise cannot_hold("OME-Zarr", result.dtype)
    axes, attributes = result.description.axes, dict(result.attributes)
    ngff.require_allowed(axes)
    name = attributes.pop("name") if isinstance(attributes.get("name"), str) else None
    groups = {UNNAMED: ngff.group_attributes(result, _LEVEL, name, attributes.pop("omero", None))}
    archive = Archive(result.target, frozenset([_LEVEL]), groups, result.lose, result.zarr_format)
    names_alone = result.description._replace(axes=tuple(Axis(axis.name) for axis in axes))
    level = result._replace(name=_LEVEL, attributes=attributes, description=names_alone)
    with create_several(archive, is_image=True) as create, create(level) as array:
        yield array


def require_replaceable(path: str, *names: str) -> None:
    """Only a folder with one level may be deleted, whatever that level's name."""
    with ExitStack() as stack:
        level = Reader(path, stack).main_name() if is_zarr_folder(path) else None
    zarr.require_replaceable(path, level or _LEVEL)
