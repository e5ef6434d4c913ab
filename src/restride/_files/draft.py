"""A file or a folder that appears under its name whole, or not at all."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from math import prod
from typing import BinaryIO, NamedTuple

from restride._ir.view import DType, Shape

from .disk import reserve, sync_folder, sync_tree
from .stores.dense import ResultFile

_OPEN_FILES = "/proc/self/fd"


class Target(NamedTuple):
    """Where a result goes. `check` raises if something is there that must not be replaced."""

    path: str
    overwrite: bool
    check: Callable[[], None]

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    def hidden_name(self, suffix: str) -> str:
        return os.path.join(self.folder, f".restride-{os.urandom(6).hex()}.{suffix}")


class Draft(NamedTuple):
    """An open file, and a path by which it can be opened again."""

    file: BinaryIO
    path: str
    folder: str

    def dense_array(
        self, offset: int, shape: Shape, dtype: DType, is_final: bool = True
    ) -> ResultFile:
        reserve(self.file, offset + prod(shape) * dtype.itemsize, self.folder)
        return self.reserved_array(offset, shape, dtype, is_final)

    def reserved_array(
        self, offset: int, shape: Shape, dtype: DType, is_final: bool = True
    ) -> ResultFile:
        return ResultFile(
            self.file, offset, shape, dtype, partial(open, self.path, "r+b", 0), is_final
        )


def exists_error(path: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)


@contextmanager
def temporary_file(target: Target) -> Iterator[Draft]:
    """On Linux it has no name, so even a kill leaves nothing behind."""
    unnamed, name = _open_unnamed(target.folder), target.hidden_name("partial")
    try:
        with open(name if unnamed is None else unnamed, "x+b", buffering=0) as file:
            yield Draft(
                file, name if unnamed is None else f"{_OPEN_FILES}/{unnamed}", target.folder
            )
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name)


def _open_unnamed(folder: str) -> int | None:
    os.stat(folder)
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


@contextmanager
def file_draft(target: Target) -> Iterator[Draft]:
    name = target.hidden_name("partial")
    try:
        with temporary_file(target) as draft:
            yield draft
            os.fsync(draft.file.fileno())
            if draft.path.startswith(_OPEN_FILES):
                # A folder's descriptor makes Python follow the link.
                os.link(draft.path, name, src_dir_fd=draft.file.fileno())
            else:
                draft.file.close()  # Windows does not rename an open file.
                os.rename(draft.path, name)
        _publish_file(name, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name)
    sync_folder(target.folder)


def _publish_file(name: str, target: Target) -> None:
    target.check()
    if target.overwrite:
        with suppress(FileNotFoundError):
            shutil.copymode(target.path, name)
        os.replace(name, target.path)
        return
    try:
        # Unlike a rename, a link fails if the name has been taken meanwhile.
        os.link(name, target.path)
    except OSError:
        target.check()
        os.replace(name, target.path)


@contextmanager
def folder_draft(target: Target) -> Iterator[str]:
    os.stat(target.folder)
    name = target.hidden_name("partial")
    try:
        os.mkdir(name)
        yield name
        sync_tree(name)
        _publish_folder(name, target)
    finally:
        shutil.rmtree(name, ignore_errors=True)


def _publish_folder(name: str, target: Target) -> None:
    """No rename replaces a folder, so the old one steps aside until the new one is in place."""
    target.check()
    old = target.hidden_name("replaced")
    try:
        if target.overwrite and os.path.isdir(target.path):
            shutil.copymode(target.path, name)
            os.rename(target.path, old)
        os.rename(name, target.path)
        sync_folder(target.folder)
    finally:
        if os.path.exists(old):
            if os.path.exists(name):
                os.rename(old, target.path)
            else:
                # Under the draft's name, what an interruption leaves of it is removed too.
                os.rename(old, name)
                shutil.rmtree(name)
