"""NumPy's `.npz` archives."""

import zipfile
from contextlib import ExitStack
from math import prod

from ..disk import open_for_reading
from ..faults import damaged, reading
from ..metadata import Compression
from ..stores.dense import DenseFile
from ..stores.stream import DenseStream
from .adapter import Source
from .npy import read_header


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path = path
        self._file = open_for_reading(path, stack)
        with reading(path):
            self._archive = stack.enter_context(zipfile.ZipFile(self._file))

    def names(self) -> list[str]:
        members = self._archive.namelist()
        return [member.removesuffix(".npy") for member in members if member.endswith(".npy")]

    def open(self, name: str, stack: ExitStack) -> Source | None:
        name = name if name in self.names() else name.removesuffix(".npy")
        if name not in self.names():
            return None
        entry = self._archive.getinfo(f"{name}.npy")
        with reading(self._path):
            member = stack.enter_context(self._archive.open(entry))
            start = self._file.tell()  # Opening a member leaves the archive at its first byte.
            offset, shape, dtype, order = read_header(member, f"{self._path}/{entry.filename}")
        if entry.file_size < offset + prod(shape) * dtype.itemsize:
            raise damaged(self._path, f"{name!r} has too few bytes for {shape} {dtype}")
        if entry.compress_type == zipfile.ZIP_STORED:
            array = DenseFile(self._file, start + offset, shape, dtype, order)
            return Source(array, (self._path,), name)
        array = DenseStream(member, self._path, offset, shape, dtype, order)
        return Source(array, (self._path,), name, Compression("gzip"))
