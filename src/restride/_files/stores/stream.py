"""Arrays in a stream that is compressed or has a checksum, and is read once, in order."""

from math import prod
from typing import Any

from restride._ir.view import DType, Shape

from ..boxes import Order
from ..faults import reading
from .base import Access
from .dense import DenseFile

# A decoder returns new bytes, which lie outside our buffers.
_PORTION_BYTES = 256 << 10


class _Decoder:
    def __init__(self, stream: Any, name: str, end: int) -> None:
        self._stream, self.name, self._end = stream, name, end

    def seek(self, offset: int) -> None:
        with reading(self.name):
            self._stream.seek(offset)

    def readinto(self, memory: memoryview) -> int:
        with reading(self.name):
            count: int = self._stream.readinto(memory[:_PORTION_BYTES])
            if self._stream.tell() == self._end:
                while self._stream.read(_PORTION_BYTES):  # A checksum is tested only at the end.
                    pass
        return count


class DenseStream(DenseFile):
    access = Access.SEQUENTIAL

    def __init__(
        self, stream: Any, name: str, offset: int, shape: Shape, dtype: DType, order: Order
    ) -> None:
        decoder = _Decoder(stream, name, offset + prod(shape) * dtype.itemsize)
        super().__init__(decoder, offset, shape, dtype, order)
