"""Space on a disk, and getting bytes onto it."""

import errno
import os
import shutil
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO


def open_for_reading(path: str, stack: ExitStack) -> BinaryIO:
    """With no buffer, as the elements go straight into ours."""
    return stack.enter_context(open(path, "rb", buffering=0))


def require_space(size: int, folder: str) -> None:
    """A full disk shows now, and not after hours of work."""
    free = shutil.disk_usage(folder).free
    if free < size:
        raise OSError(errno.ENOSPC, f"No space left: {size:,} bytes needed, {free:,} free", folder)


def reserve(file: Any, size: int, folder: str) -> None:
    """Without `posix_fallocate` the file grows as it is written. `truncate` would write zeros."""
    require_space(size, folder)
    if size and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise


def write_all(file: Any, memory: memoryview) -> None:
    while memory:
        memory = memory[file.write(memory) :]


def release_pages(file: Any, start: int = 0, length: int = 0) -> None:
    """Drops these bytes from the page cache, and starts writing any that are not yet on the disk.

    By default it means the whole file.
    """
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), start, length, os.POSIX_FADV_DONTNEED)


def sync_folder(folder: str) -> None:
    with suppress(OSError):  # Not every system can.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_tree(root: str) -> None:
    for folder, _, names in os.walk(root):
        for name in names:
            with open(os.path.join(folder, name), "r+b", buffering=0) as file:
                os.fsync(file.fileno())
        sync_folder(folder)
