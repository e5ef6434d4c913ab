"""A file that appears under its name whole, or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from restride._support.errors import mismatch

_OPEN_FILES = "/proc/self/fd"


def require_free_name(path: str, overwrite: bool) -> None:
    try:
        os.lstat(path)  # Any other fault, such as a name that is too long, shows before the work.
    except FileNotFoundError:
        return
    if not os.path.isfile(path):
        raise mismatch("dst", repr(path), "a regular file or a new name")
    if not overwrite:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)


def reserve(file: BinaryIO, size: int, folder: str) -> None:
    """A full disk shows now, and not after hours of work.

    Without `posix_fallocate` the file grows as it is written. `truncate` would write zeros first.
    """
    free = shutil.disk_usage(folder).free
    if free < size:
        raise OSError(errno.ENOSPC, f"No space left: {size:,} bytes needed, {free:,} free", folder)
    if size and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise


@contextmanager
def draft_of(path: str, size: int, overwrite: bool) -> Iterator[BinaryIO]:
    folder = os.path.dirname(path)
    name = os.path.join(folder, f".restride-{os.urandom(6).hex()}.partial")
    try:
        unnamed = _open_unnamed(folder)
        with open(name if unnamed is None else unnamed, "xb", buffering=0) as file:
            reserve(file, size, folder)
            yield file
            os.fsync(file.fileno())
            if unnamed is not None:  # A folder's descriptor makes Python follow the link.
                os.link(f"{_OPEN_FILES}/{unnamed}", name, src_dir_fd=unnamed)
        _publish(name, path, overwrite)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name)
    with suppress(OSError):  # Not every system can sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _open_unnamed(folder: str) -> int | None:
    """On Linux the draft has no name yet, so even a kill leaves nothing behind."""
    os.stat(folder)
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _publish(name: str, path: str, overwrite: bool) -> None:
    if overwrite:
        with suppress(FileNotFoundError):
            shutil.copymode(path, name)
        os.replace(name, path)
        return
    try:
        os.link(name, path)  # Unlike a rename, it fails if the name has been taken meanwhile.
    except OSError:
        require_free_name(path, overwrite)
        os.replace(name, path)
