"""OME-Zarr folders. They are written in version 0.5, or in 0.4 with Zarr's version 2."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

from restride._ir.view import Shape
from restride._support.integers import round_up

from ..description import Axis, Part
from ..disk import require_space
from ..levels import Level, method_for, shapes_of_levels
from ..stores.base import StoredArray
from . import cf, ngff, zarr
from .adapter import UNNAMED, Archive, Result, cannot_hold, level_names
from .table import is_zarr_folder
from .zarr import CODECS, Reader
from .zarr_writer import create_several

__all__ = ["CODECS", "KEEPS", "Reader", "create", "require_replaceable"]

KEEPS = cf.KEEPS & ~(Part.SCALE | Part.MISSING) | Part.TINTS | Part.COLOUR


@contextmanager
def create(result: Result) -> Iterator[StoredArray]:
    """Gives the finest level. The others are written from it at the end, within the same draft."""
    if result.dtype.kind not in "biufc":
        raise cannot_hold("OME-Zarr", result.dtype)
    axes, attributes = result.description.axes, dict(result.attributes)
    ngff.require_allowed(axes)
    halved = shapes_of_levels(result.shape, ngff.axes_of_space(axes), result.levels)
    shapes = dict(zip(level_names(result.levels), halved, strict=True))
    method = method_for(result.level_method, result.dtype, ngff.has_labels(result.source_groups))
    if not result.compression:
        require_space(sum(map(prod, halved)) * result.dtype.itemsize, result.target.folder)
    name = attributes.pop("name") if isinstance(attributes.get("name"), str) else None
    root = ngff.group_attributes(result, shapes, method, name, attributes.pop("omero", None))
    archive = Archive(
        result.target, frozenset(shapes), {UNNAMED: root}, result.lose, result.zarr_format
    )
    names_alone = result.description._replace(axes=tuple(Axis(axis.name) for axis in axes))
    finest = result._replace(
        name=next(iter(shapes)), attributes=attributes, description=names_alone
    )
    results = [finest, *[_coarser(finest, *level) for level in list(shapes.items())[1:]]]
    result.tally.further_elements += sum(map(prod, halved[1:]))
    with create_several(archive, is_image=True) as create, ExitStack() as stack:
        arrays: list[Any] = [stack.enter_context(create(own)) for own in results]
        levels = [
            Level(finer, own.chunks, array, result.memory)
            for finer, own, array in zip(arrays, results, arrays[1:], strict=False)
            if 0 not in array.shape
        ]
        yield arrays[0]
        for level in levels:
            level.write(method, result.target.folder, result.tally)


def _coarser(finest: Result, name: str, shape: Shape) -> Result:
    """It has none of the finest level's attributes, which may state a size or a resolution."""
    whole = [max(1, n) for n in shape]
    chunks = tuple(map(min, finest.chunks, whole))
    shards = finest.shards and tuple(map(min, finest.shards, map(round_up, whole, chunks)))
    return finest._replace(name=name, shape=shape, chunks=chunks, shards=shards, attributes={})


def require_replaceable(path: str, *names: str) -> None:
    """A folder may be deleted if it has no more levels than are written, whatever their names."""
    with ExitStack() as stack:
        levels = Reader(path, stack).levels() if is_zarr_folder(path) else []
    zarr.require_replaceable(path, *(levels[: len(names)] or level_names(len(names))))
