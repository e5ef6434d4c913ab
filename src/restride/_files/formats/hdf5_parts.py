"""Checks the other files of an HDF5 dataset. HDF5 itself fills in for what they lack."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

import h5py
from h5py import h5f, h5l, h5s

from restride._support.errors import ValidationError
from restride._support.integers import ceil_div

from ..faults import missing_part, one_line, reading, require_local

_MAX_LINKS = 16
# For the result, a scratch file, and HDF5's own opening of a part.
_SPARE_DESCRIPTORS = 64


def follow(group: Any, name: bytes, links_left: int = _MAX_LINKS) -> Any:
    """The object of this name, if any. Looks at each link on the way before HDF5 follows it."""
    found = group.file if name.startswith(b"/") else group
    for part in (part for part in name.split(b"/") if part not in (b"", b".")):
        if not (isinstance(found, h5py.Group) and links_left and found.id.links.exists(part)):
            return None
        kind = found.id.links.get_info(part).type
        if kind == h5l.TYPE_SOFT:
            found = follow(found, found.id.links.get_val(part), links_left - 1)
        elif kind == h5l.TYPE_EXTERNAL:
            path = found.file.filename
            file, within = map(os.fsdecode, found.id.links.get_val(part))
            require_local(file, path)
            if (found := found.get(part)) is None:
                target = f"{within!r} in {file!r}"
                raise ValidationError(f"{path!r} links to {target}; put that file back")
        else:
            found = found[part]
    return found


def require_filters(dataset: Any) -> None:
    properties = dataset.id.get_create_plist()
    for number, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            raise ValidationError(
                f"{dataset.file.filename!r} needs the HDF5 filter {number} "
                f"({name.decode(errors='replace')[:20]!r}); install hdf5plugin, and import it or "
                "set HDF5_PLUGIN_PATH to its plugins"
            )


def external_files(dataset: Any) -> Iterator[tuple[str, int]]:
    """The path of each file of bare elements, and the size that it must have."""
    if not dataset.external:
        return
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    left = dataset.size * dataset.id.get_type().get_size()
    for name, offset, size in dataset.external:
        require_local(name, dataset.file.filename)
        if used := min(size, left):
            yield os.path.join(prefix, name), offset + used
        left -= used


def require_parts(dataset: Any, stack: ExitStack) -> list[str]:
    """The paths of the other files.

    HDF5 keeps every part of a virtual dataset open, and fills in for those that it has no
    descriptor left for. So they are held open from here on, and HDF5 shares them.
    """
    parts = _Parts(stack)
    try:
        parts.check(dataset, ())
        with ExitStack() as spare:
            for _ in range(_SPARE_DESCRIPTORS if parts.files else 0):
                spare.enter_context(open(os.devnull, "rb"))
    except OSError as error:
        if error.errno != errno.EMFILE:
            raise
        raise ValidationError(
            f"{dataset.file.filename!r} has more parts than this process may have open at once; "
            "raise that limit, as with ulimit -n"
        ) from error
    return [*parts.files, *parts.bare]


class _Parts:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.files: dict[str, Any] = {}
        self.bare: list[str] = []
        self._checked: set[Any] = set()

    def check(self, dataset: Any, outer: tuple[Any, ...]) -> None:
        """`outer` are the virtual datasets that this one is a part of."""
        path = dataset.file.filename
        key = os.path.realpath(path), dataset.name
        if key in outer:
            raise ValidationError(f"{dataset.name!r} in {path!r} is a part of itself; map it anew")
        if key in self._checked:
            return
        self._checked.add(key)
        require_filters(dataset)
        for other, needed in external_files(dataset):
            if not os.path.exists(other):
                raise missing_part(path, other)
            if (size := os.path.getsize(other)) < needed:
                raise missing_part(path, other, f"has {size:,} bytes of {needed:,}")
            self.bare.append(other)
        for mapping in dataset.virtual_sources() if dataset.is_virtual else ():
            for file_name, name in _names_in(mapping, dataset.shape):
                file = dataset.file if file_name == "." else self._open(file_name, dataset)
                with reading(file.filename):
                    part = follow(file, name.encode(errors="surrogateescape"))
                if not isinstance(part, h5py.Dataset):
                    raise missing_part(path, file.filename, f"has no array named {name!r}")
                if not _covers(part.shape, mapping):
                    raise missing_part(path, file.filename, f"has only {part.shape} of {name!r}")
                self.check(part, (*outer, key))

    def _open(self, name: str, dataset: Any) -> Any:
        """As HDF5 will: with the mode and the driver of the dataset's own file."""
        file, path = dataset.file, dataset.file.filename
        require_local(name, path)
        if file.driver == "fileobj":
            cure = "open it by its path"
            raise ValidationError(f"HDF5 cannot find {name!r} from a Python file object; {cure}")
        found = next(filter(os.path.exists, _places_of(name, dataset)), None)
        if found is None:
            raise missing_part(path, name)
        if found not in self.files:
            with _opening(path, found):
                opened = h5f.open(
                    os.fsencode(found), file.id.get_intent(), file.id.get_access_plist()
                )
            self.files[found] = self._stack.enter_context(h5py.File(opened))
        return self.files[found]


@contextmanager
def _opening(path: str, part: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.EMFILE:
            raise
        raise missing_part(path, part, f"cannot be opened ({one_line(error)})") from error


def _places_of(name: str, dataset: Any) -> Iterator[str]:
    """Where HDF5 looks for a part, in its order."""
    if os.path.isabs(name):
        yield name
        name = os.path.basename(name)
    path = dataset.file.filename
    for folder in (
        *filter(None, os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)),
        *filter(None, [os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())]),
        os.path.dirname(path),
        "",
        os.path.dirname(os.path.realpath(path)),
    ):
        yield os.path.join(folder, name)


def _names_in(mapping: Any, shape: tuple[int, ...]) -> Iterator[tuple[str, ...]]:
    """The file and the dataset of each part. `%b` in a name counts blocks along an endless axis."""
    names, blocks = (mapping.file_name, mapping.dset_name), 1
    if any("%b" in name.replace("%%", "") for name in names):
        start, stride, count, _ = mapping.vspace.get_regular_hyperslab()
        axis = count.index(h5s.UNLIMITED)
        blocks = ceil_div(shape[axis] - start[axis], stride[axis])
    for block in range(blocks):
        yield tuple("%".join(t.replace("%b", str(block)) for t in n.split("%%")) for n in names)


def _is_endless(space: Any) -> bool:
    is_regular = space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return is_regular and any(h5s.UNLIMITED in side for side in space.get_regular_hyperslab())


def _covers(shape: tuple[int, ...] | None, mapping: Any) -> bool:
    """An endless mapping takes as much as its part has."""
    taken, placed = mapping.src_space, mapping.vspace
    if shape is None:
        return False
    if _is_endless(taken) or taken.get_select_type() == h5s.SEL_NONE:
        return True
    if taken.get_select_type() == h5s.SEL_ALL:
        return _is_endless(placed) or bool(prod(shape) >= placed.get_select_npoints())
    _, last = taken.get_select_bounds()
    return len(last) == len(shape) and all(at < n for at, n in zip(last, shape, strict=True))
