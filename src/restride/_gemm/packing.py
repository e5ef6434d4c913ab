"""Packs operands with the library's own moves, into memory that a thread keeps between calls."""

import threading
from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from restride._arrays.numpy.library import NUMPY
from restride._arrays.numpy.memory import aligned_bytes
from restride._dispatch.run import plan_for, run_now
from restride._ir.operands import Arrays
from restride._ir.view import NDArray, Shape, View, split_address
from restride._ops.operation import Operation
from restride._support.integers import ceil_div, even_share

Stage = Callable[[Sequence[int]], None]  # Planned work. It takes the address of each buffer.

# Each of a product's three buffers is planned to stay under this.
BUFFER_BYTES = 8 << 20


class _Workspace(threading.local):
    """New memory for each call would cost a small product more in page faults than it computes."""

    def __init__(self) -> None:
        self._buffers: dict[int, NDArray] = {}

    def buffer(self, number: int, nbytes: int) -> NDArray:
        buffer = self._buffers.get(number)
        if buffer is None or buffer.size < nbytes:
            buffer = aligned_bytes(max(nbytes, BUFFER_BYTES))
            if nbytes <= BUFFER_BYTES:
                self._buffers[number] = buffer
        return buffer

    def take(self, number: int, shape: Shape) -> NDArray:
        return np.ndarray(shape, np.float32, self.buffer(number, 4 * prod(shape)))


WORKSPACE = _Workspace()


def move(op: Operation, x: NDArray, out: NDArray | None = None) -> NDArray:
    return run_now(op, x, out)


def move_stage(op: Operation, src: View, dst: View) -> Stage:
    """A move between views whose origins say where they are."""
    places = [split_address(view.origin) for view in (dst, src)]
    src, dst = src._replace(origin=0), dst._replace(origin=0)
    plan = plan_for(op, (src,), dst, "cpu")

    def run(bases: Sequence[int]) -> None:
        plan.executable.run(
            *[Arrays((), (bases[buffer] + at,), (), "cpu", NUMPY) for buffer, at in places]
        )

    return run


def spans(total: int, most: int, multiple: int = 1) -> list[slice]:
    """Cuts a range evenly into parts of at most `most`, but at least `multiple`, elements."""
    units, most = ceil_div(total, multiple), max(most // multiple, 1)
    step = even_share(units, most) * multiple
    return [slice(start, min(start + step, total)) for start in range(0, total, step)]
