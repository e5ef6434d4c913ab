"""NumPy's `.npz` archives."""

import zipfile
from contextlib import ExitStack
from math import prod

from ..faults import WrongFormatError, damaged, reading, wrong_format
from ..metadata import Compression
from ..stores.stream import DenseStream
from .adapter import Source
from .npy import read_header


class Reader:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._path = path
        with open(path, "rb") as file:
            if file.read(2) != b"PK" and not zipfile.is_zipfile(file):
                raise wrong_format(path, "a zip file")
        with reading(path):
            self._archive = stack.enter_context(zipfile.ZipFile(path))
        self._entries = {
            entry.filename.removesuffix(".npy"): entry
            for entry in self._archive.infolist()
            if entry.filename.endswith(".npy")
        }
        if not self._entries and not path.lower().endswith(".npz"):
            cure = "unpack it, or open it with its own library and give the array as src"
            raise WrongFormatError(f"{path!r} is a zip archive without .npy files; {cure}")

    def names(self) -> list[str]:
        return list(self._entries)

    def open(self, name: str, stack: ExitStack) -> Source | None:
        name = name if name in self._entries else name.removesuffix(".npy")
        if (entry := self._entries.get(name)) is None:
            return None
        with reading(self._path):
            member = stack.enter_context(self._archive.open(entry))
            offset, shape, dtype, order = read_header(member, f"{self._path}/{entry.filename}")
        if entry.file_size < offset + prod(shape) * dtype.itemsize:
            raise damaged(self._path, f"{name!r} has too few bytes for {shape} {dtype}")
        # Even a stored member is read in order, so that zipfile tests its checksum.
        array = DenseStream(member, self._path, offset, shape, dtype, order)
        compression = None if entry.compress_type == zipfile.ZIP_STORED else Compression("gzip")
        return Source(array, (self._path,), name, compression)
