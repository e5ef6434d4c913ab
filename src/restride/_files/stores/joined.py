"""Arrays that follow each other along an axis, of which only a few are open at a time."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from threading import Lock
from typing import NamedTuple

import numpy as np

from restride._ir.view import DType, NDArray, Shape
from restride._support.errors import ValidationError
from restride._support.thread_count import get_num_threads

from .. import tuning
from ..boxes import Box, Order, slices_of
from ..factors import Factors
from .base import Access, Allowance, Store, StoredArray, Threading
from .sliced import SlicedArray

_MOST_OPEN = 4


class Member(NamedTuple):
    """What is remembered of an array while it is closed. It may lack the axis of the join."""

    label: str
    open: Callable[[ExitStack], StoredArray]
    shape: Shape
    dtype: DType
    chunks: Shape | None
    order: Order
    access: Access
    threading: Threading

    @classmethod
    def of(
        cls, array: StoredArray, label: str, open: Callable[[ExitStack], StoredArray]
    ) -> "Member":
        threading = getattr(array, "threading", Threading.FREE)
        return cls(
            label,
            open,
            array.shape,
            array.dtype,
            array.chunks,
            array.order,
            array.access,
            threading,
        )


class _Open(NamedTuple):
    number: int
    array: StoredArray
    store: Store
    stack: ExitStack


class Joined(SlicedArray):
    """`frame` is the shape without the axis. A member of that shape is one step along it."""

    def __init__(
        self,
        members: Sequence[Member],
        axis: int,
        frame: Shape,
        dtype: DType,
        stack: ExitStack,
        threads: int = 0,
    ) -> None:
        self._members, self._axis, self._frame = members, axis, frame
        steps = (1 if self._is_flat(member) else member.shape[axis] for member in members)
        self._starts = [0, *accumulate(steps)]
        self._idle: list[_Open] = []
        self._lock = Lock()
        stack.callback(self._close)
        first, shape = members[0], (*frame[:axis], self._starts[-1], *frame[axis:])
        grids = {(1, *m.chunks) if self._is_flat(m) else m.chunks for m in members if m.chunks}
        chunks = tuple(map(max, zip(*grids, strict=True))) or None
        threading = max((member.threading for member in members), key=lambda kind: kind.value)
        streams = [member for member in members if member.access is Access.SEQUENTIAL]
        threads = 1 if streams or threading is not Threading.FREE else threads or get_num_threads()
        super().__init__(None, shape, dtype, chunks, min(threads, _MOST_OPEN), threading=threading)
        model = streams[0] if streams else first
        self.order = [*(at + 1 for at in model.order), 0] if self._is_flat(model) else model.order
        if streams:  # Each is read to its end before the next.
            self.order = [*(at for at in self.order if at != axis), axis]
            self.access = Access.SEQUENTIAL

    def _is_flat(self, member: Member) -> bool:
        return len(member.shape) == len(self._frame)

    def read(self, box: Box, place: NDArray) -> None:
        axis, side = self._axis, box[self._axis]
        for number in range(bisect_right(self._starts, side.start) - 1, len(self._members)):
            start, stop = self._starts[number : number + 2]
            if start >= side.stop:
                break
            if not (shared := range(max(start, side.start), min(stop, side.stop))):
                continue
            here = range(shared.start - side.start, shared.stop - side.start)
            into = place[(slice(None),) * axis + slices_of((here,))]
            there = [range(shared.start - start, shared.stop - start)]
            if self._is_flat(self._members[number]):
                into, there = into[0, ...], []
            with self._opened(number) as store:
                _read(store, (*box[:axis], *there, *box[axis + 1 :]), into)

    @contextmanager
    def _opened(self, number: int) -> Iterator[Store]:
        """A thread has a store to itself, as a file has one position."""
        with self._lock:
            found = next((entry for entry in self._idle if entry.number == number), None)
            self._idle = [entry for entry in self._idle if entry is not found]
        with ExitStack() as stack:
            if found:
                array, store = found.array, found.store
                stack.push(found.stack)
            else:
                array, store = _opened_member(self._members[number], stack)
            yield store
            with self._lock:
                self._idle.append(_Open(number, array, store, stack.pop_all()))
        self._finish_beyond(_MOST_OPEN)

    def finish(self) -> None:
        self._finish_beyond(0)

    def _finish_beyond(self, count: int) -> None:
        with self._lock:
            while len(self._idle) > count:
                oldest = self._idle.pop(0)
                with oldest.stack:
                    oldest.array.finish()

    def _close(self) -> None:
        while self._idle:
            self._idle.pop().stack.close()


def _opened_member(member: Member, stack: ExitStack) -> tuple[StoredArray, Store]:
    array = member.open(stack)
    if (array.shape, array.dtype) != (member.shape, member.dtype):
        raise ValidationError(f"{member.label!r} changed while it was read; try again")
    axes = Factors(array.shape, tuple((axis,) for axis in range(len(array.shape))))
    return array, array.by_factors(axes, Allowance(tuning.PORTION_BYTES, 1))


def _read(store: Store, box: Box, into: NDArray) -> None:
    """Straight into its place, if that lies as the store would lay it out."""
    in_order = into.transpose(list(store.order)[::-1])
    if in_order.flags.c_contiguous and into.dtype == store.dtype:
        buffer = in_order.reshape(-1).view(np.uint8)
    else:
        buffer = np.empty(into.size * store.dtype.itemsize, np.uint8)
    (piece,) = store.read(box, buffer)
    into[...] = piece.values
