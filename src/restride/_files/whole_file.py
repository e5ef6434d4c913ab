"""Converts every array of a file, with its groups, into one result."""

import posixpath
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from math import prod
from typing import Any, NamedTuple

from restride._ir.view import DType, Shape
from restride._ops.transpose import Copy, Transpose
from restride._support.arguments import as_integers, shown
from restride._support.errors import BadAxisError, ValidationError, mismatch

from .axis_names import ByNames, Names, places_of, unknown_axis
from .destinations import format_of, holder_of, result_for, target_for
from .formats.adapter import (
    UNNAMED,
    Archive,
    MainReader,
    Source,
    coordinate_names,
    listed,
)
from .job import Job, Operation, job_for
from .left_behind import companions, groups_of, unread_in
from .losses import Losses
from .options import Options, path_of
from .progress import Tally
from .shared_axes import SharedAxes
from .sources import OpenFile, with_parts
from .texts import with_fixed_texts


class _Entry(NamedTuple):
    """What is known of an array while it is closed, as there may be thousands."""

    name: str
    axes: Names
    # It is a coordinate, or holds texts.
    keeps_dtype: bool

    @property
    def is_scale(self) -> bool:
        return tuple(self.axes) == (posixpath.basename(self.name),)


def is_whole(op: Operation, file: OpenFile, dst: Any, options: Options) -> bool:
    path = path_of(dst)
    is_by_names = isinstance(op, ByNames) and all(isinstance(axis, str) for axis in op.axes)
    if (
        path is None
        or options.name
        or options.dst_name
        or not (is_by_names or isinstance(op, Copy))
    ):
        return False
    format = format_of(dst, path)
    if not format.holds_several or UNNAMED in (names := file.reader.names()):
        return False
    if isinstance(file.reader, MainReader) and file.reader.main_name():
        return False
    if len(names) != 1 or not any(groups_of(file.reader).values()):
        return len(names) > 1
    with ExitStack() as stack:
        source = file.reader.open(names[0], stack)
    # Any other lone array is by default the Zarr folder itself.
    return not format.is_folder or bool(source and source.is_variable)


def convert_whole(
    op: Operation, file: OpenFile, dst: Any, options: Options, losses: Losses
) -> None:
    holder, format = holder_of(dst), format_of(dst, str(path_of(dst)))

    def open_array(name: str, stack: ExitStack) -> Source | None:
        if (source := file.reader.open(name, stack)) is None:
            return None
        source = source._replace(groups={})  # They go with the archive.
        return with_fixed_texts(source, options.memory) if format.holds_texts else source

    entries, paths = _survey(file, open_array, losses), {file.path}
    for noun in unread_in(file.reader):
        losses.add(noun)
    _require_axes(op, entries, options, repr(file.path))

    scales = {entry.axes[0] for entry in entries if entry.is_scale}

    def job_of(entry: _Entry, stack: ExitStack) -> tuple[Job, Options]:
        source = open_array(entry.name, stack)
        assert source is not None
        own_op, own = _for_array(op, entry, options)
        try:
            return job_for(own_op, with_parts(source, stack), own, holder, losses, scales), own
        except ValidationError as error:
            error.args = (f"in {entry.name!r}, {error}",)
            raise

    # Every array is checked before any is moved.
    layouts: dict[str, tuple[Shape, DType]] = {}
    beside: set[str] = set()
    axes = SharedAxes()
    for entry in entries:
        with ExitStack() as stack:
            job, _ = job_of(entry, stack)
            layouts[_valid(entry.name)] = job.shape, job.dtype
            paths.update(job.source.paths)
            description = axes.apart(entry.name, job.source.description, job.shape)
            beside.update(coordinate_names(entry.name, description))
    target = target_for(dst, paths, [*layouts, *beside], options)
    archive = Archive(
        target, frozenset(layouts), groups_of(file.reader), losses.add, options.zarr_format, layouts
    )
    total, done = sum(prod(shape) * dtype.itemsize for shape, dtype in layouts.values()), 0

    def report(own_done: int, _: int) -> None:
        if options.progress is not None:
            options.progress(done + own_done, total)

    with format.adapter().create_several(archive) as create:
        for entry in entries:
            with ExitStack() as stack:
                job, own = job_of(entry, stack)
                tally = Tally(report, prod(job.shape), job.dtype.itemsize)
                result = result_for(job, format, target, _valid(entry.name), own, tally, losses)
                description = axes.apart(entry.name, result.description, job.shape)
                with create(result._replace(description=description)) as array:
                    job.run(array, target.folder, options.memory, tally)
            done += prod(job.shape) * job.dtype.itemsize


def _valid(name: str) -> str:
    """A source's name may hold bytes that are not UTF-8."""
    return name.encode(errors="replace").decode()


def _survey(
    file: OpenFile, open_array: Callable[[str, ExitStack], Source | None], losses: Losses
) -> list[_Entry]:
    """The arrays that can be moved, with the coordinates first."""
    found, unloaded, coordinates = {}, [], set()
    labels: set[str] = set()
    for name in file.reader.names():
        with ExitStack() as stack:
            if (source := open_array(name, stack)) is None:
                continue
            group, array = posixpath.dirname(name), source.array
            if array.dtype.hasobject or not array.dtype.itemsize:
                unloaded.append(name)
                continue
            description = source.description.for_rank(len(array.shape))
            found[name] = description.names
            if description.names == (posixpath.basename(name),) or array.dtype.kind in "SU":
                coordinates.add(name)
            coordinates.update(posixpath.join(group, n) for n in companions(source.attributes))
            labels.update(
                posixpath.join(group, axis.name)
                for axis in description.axes
                if axis.name and axis.coordinates is not None
            )
    if not found:
        raise ValidationError(f"{file.path!r} holds no array whose elements have a fixed size")
    # Texts that label an axis go with the descriptions.
    if lost := [name for name in unloaded if name not in labels]:
        losses.add(f"the arrays {listed(lost)}, whose elements have no fixed size")
    entries = [_Entry(name, axes, name in coordinates) for name, axes in found.items()]
    entries.sort(key=lambda entry: (len(entry.axes) != 1, not entry.keeps_dtype))
    return entries


def _require_axes(op: Operation, entries: list[_Entry], options: Options, where: str) -> None:
    """Each axis that the caller gave must be some array's."""
    known = list(dict.fromkeys(name for entry in entries for name in entry.axes))
    if isinstance(op, ByNames) and len(set(op.axes)) < len(op.axes):
        raise BadAxisError(f"axes is {op.axes}, expected each axis once")
    if not isinstance(options.select, Mapping | None):
        raise mismatch("select", shown(options.select), "a mapping whose keys are axes")
    given = {"select": options.select, "chunks": options.chunks, "shards": options.shards}
    given["axes"] = dict.fromkeys(op.axes) if isinstance(op, ByNames) else None
    for argument, value in given.items():
        if isinstance(value, Mapping):
            for axis in value:
                if isinstance(axis, str) and not places_of(axis, known):
                    raise unknown_axis(axis, known, argument, where)
                if not isinstance(axis, str) and len(entries) > 1:
                    cure = "name the axis, or give one array as name"
                    raise BadAxisError(
                        f"{argument} numbers an axis, but {where} holds several arrays; {cure}"
                    )
        elif value is not None:
            extents = as_integers(value, argument)
            if all(len(extents) != _rank_of(entry, options) for entry in entries):
                raise mismatch(argument, extents, f"an extent for each axis of an array in {where}")


def _own(given: Any, names: Names) -> Any:
    """The part of an option that bears on one array."""
    if isinstance(given, Mapping):
        return {
            a: v for a, v in given.items() if not isinstance(a, str) or places_of(a, names)
        } or None
    return given if given is not None and len(as_integers(given, "chunks")) == len(names) else None


def _axes_left(entry: _Entry, options: Options) -> Names:
    """Those that `select` does not remove."""
    removed = [
        at
        for axis, index in (options.select or {}).items()
        if not isinstance(index, slice)
        for at in (
            places_of(axis, entry.axes) if isinstance(axis, str) else [axis, axis + len(entry.axes)]
        )
    ]
    return [name for at, name in enumerate(entry.axes) if at not in removed]


def _rank_of(entry: _Entry, options: Options) -> int:
    return len(_axes_left(entry, options))


def _for_array(op: Operation, entry: _Entry, options: Options) -> tuple[Operation, Options]:
    names = _axes_left(entry, options)
    own = options._replace(
        select=_own(options.select, entry.axes),
        chunks=_own(options.chunks, names),
        shards=_own(options.shards, names),
        # A narrower type would move the places that coordinates mark.
        dtype=None if entry.keeps_dtype else options.dtype,
    )
    if not isinstance(op, ByNames):
        return op, own
    # The named axes change places among themselves, and any others stay where they are.
    named = list(dict.fromkeys(at for axis in op.axes for at in places_of(axis, names)))
    pending = iter(named)
    return Transpose([next(pending) if at in named else at for at in range(len(names))]), own
