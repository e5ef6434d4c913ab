"""Packs operands with the library's own moves, into memory that a thread keeps between calls."""

import threading
from math import prod
from typing import Any

import numpy as np

from restride._arrays.describe import describe
from restride._arrays.numpy_arrays import aligned_bytes
from restride._core.view import Shape
from restride._ops.operation import Operation
from restride._runtime.call import call

NDArray = np.ndarray[Any, Any]

# Each of a product's three buffers is planned to stay under this.
BUFFER_BYTES = 8 << 20


class _Workspace(threading.local):
    """New memory for each call would cost a small product more in page faults than it computes."""

    def __init__(self) -> None:
        self._buffers: dict[int, NDArray] = {}

    def take(self, number: int, shape: Shape) -> NDArray:
        nbytes, buffer = prod(shape) * 4, self._buffers.get(number)
        if buffer is None or buffer.size < nbytes:
            buffer = aligned_bytes(max(nbytes, BUFFER_BYTES))
            if nbytes <= BUFFER_BYTES:
                self._buffers[number] = buffer
        return np.ndarray(shape, np.float32, buffer)


WORKSPACE = _Workspace()


def move(op: Operation, x: NDArray, out: NDArray | None = None) -> NDArray:
    result: NDArray = call(op, describe(x, "x"), out)
    return result


def spans(total: int, most: int, multiple: int = 1) -> list[slice]:
    """Cuts a range evenly into parts of at most `most`, but at least `multiple`, elements."""
    units, most = -(-total // multiple), max(most // multiple, 1)
    step = -(-units // -(-units // most)) * multiple
    return [slice(start, min(start + step, total)) for start in range(0, total, step)]
