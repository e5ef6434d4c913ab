"""The file object through which HDF5 writes a draft, which has no name to open it by."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .. import tuning
from ..disk import release_pages, write_all


class Output(io.RawIOBase):
    """Keeps a failed write from HDF5, which cannot close a file after one, until `checked` ends."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._failure: OSError | None = None
        self._written_back = 0

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, memory: Any) -> int:
        """One read gives at most 2 GiB, and h5py takes what it gets for the whole chunk."""
        whole, done = memoryview(memory).cast("B"), 0
        while done < len(whole) and (count := self._file.readinto(whole[done:])):
            done += count
        return done

    def write(self, data: Any) -> int:
        try:
            write_all(self._file, memoryview(data).cast("B"))
        except OSError as error:
            self._failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            self._file.truncate(size)
        except OSError as error:
            self._failure = error
        return size or 0

    @contextmanager
    def checked(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._failure:
                raise self._failure
        start, end = self._written_back, self._file.tell()
        if end - start >= tuning.CHUNK_BYTES:
            release_pages(self._file, start, end - start)
            self._written_back = end
