"""Arrays in a stream that is compressed or has a checksum, and is read once, in order."""

from typing import Any

from restride._ir.view import DType, Shape

from ..boxes import Order
from ..faults import reading
from .base import Access
from .dense import DenseFile

# A decoder returns new bytes, which lie outside our buffers.
_PORTION_BYTES = 256 << 10


class _Decoder:
    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self.name = stream, name

    def seek(self, offset: int) -> None:
        """zipfile stops testing the checksum of a stored member once it has skipped any of it."""
        with reading(self.name):
            if offset < self._stream.tell():
                self._stream.seek(0)
            while self._stream.read(min(offset - self._stream.tell(), _PORTION_BYTES)):
                pass

    def readinto(self, memory: memoryview) -> int:
        with reading(self.name):
            count: int = self._stream.readinto(memory[:_PORTION_BYTES])
        return count

    def read_to_end(self) -> None:
        with reading(self.name):
            while self._stream.read(_PORTION_BYTES):
                pass


class DenseStream(DenseFile):
    access = Access.SEQUENTIAL

    def __init__(
        self, stream: Any, name: str, offset: int, shape: Shape, dtype: DType, order: Order
    ) -> None:
        super().__init__(_Decoder(stream, name), offset, shape, dtype, order)

    def finish(self) -> None:
        self.file.read_to_end()
