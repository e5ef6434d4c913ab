"""Reuses the memory of large results, as the system's new pages cost more than moving the data.

A *buffer* is memory that the pool owns. A *lease* is a new array over a whole buffer. NumPy makes
the lease the base of the result and of every view of it, and a memoryview or a DLPack export holds
one of those. So the lease dies last, and a weak reference to it then marks the buffer as idle.

The limit counts leased buffers as well as idle ones, so that a return has nothing to decide. To
stay under it, the pool forgets the buffers that it lent longest ago. A forgotten buffer is freed at
once if it is idle, and otherwise with its lease.

There is no lock, which a finalizer or a signal handler could ask for while its own thread held it.
Each step is one operation on a list or a dictionary. Only the caller who pops a buffer's number
from an idle list may lend it, and a call that is interrupted at worst leaves one buffer unused.
"""

import ctypes
import mmap
import os
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count, repeat, starmap
from typing import Any

import numpy as np

from restride._ir.view import NDArray
from restride._support.arguments import shown
from restride._support.errors import mismatch
from restride._support.memory_limit import usable_memory

# `y = f(x)` in a loop holds two results. With 8 GiB, a tenth has room for two of 350 MiB.
DEFAULT_SHARE = 0.1
MAX_DEFAULT_BYTES = 4 << 30
# The system may take back an idle buffer of this size or more. Saying so makes the next write to it
# slower, by a fifth where it would have been in the cache.
MIN_RECLAIMABLE_BYTES = 32 << 20
# Sizes are rounded up to one of this many classes between two powers of two.
CLASSES_PER_DOUBLING = 8
# A result may take an idle buffer of its own class or of the next two.
CLASSES_SEARCHED = 3

_madvise = ctypes.PyDLL(None).madvise if hasattr(mmap, "MADV_FREE") else None


def chosen_limit() -> int:
    text = os.environ.get("RESTRIDE_POOL_BYTES", "").strip()
    if not text:
        return min(int(usable_memory() * DEFAULT_SHARE), MAX_DEFAULT_BYTES)
    if not text.isdecimal() or len(text) > 20:
        raise mismatch("RESTRIDE_POOL_BYTES", shown(text), "a whole number of bytes, or 0 for none")
    return int(text)


def size_class(nbytes: int) -> int:
    step = (1 << nbytes.bit_length() - 1) // CLASSES_PER_DOUBLING
    return nbytes + -nbytes % step


@dataclass(slots=True)
class _Buffer:
    memory: memoryview  # Were it an array, NumPy would make it the base in place of the lease.
    on_return: Callable[[Any], object]
    watch: weakref.ref[NDArray] | None = None

    def lend(self) -> NDArray:
        lease = np.frombuffer(self.memory, np.uint8)
        self.watch = weakref.ref(lease, self.on_return)
        return lease


class BufferPool:
    """`allocate` gives new bytes that start on a page, and takes one page more to align them."""

    def __init__(self, limit: int, allocate: Callable[[int], NDArray], page: int) -> None:
        self._limit, self._allocate, self._page = limit, allocate, page
        self._buffers: OrderedDict[int, _Buffer] = OrderedDict()  # In the order of their leases.
        self._idle: dict[int, list[int]] = {}  # Buffers' numbers, for each size class.
        self._numbers = count()

    def take(self, nbytes: int) -> NDArray:
        """At least `nbytes` unwritten bytes, which nothing else refers to."""
        size = larger = size_class(nbytes)
        for _ in range(CLASSES_SEARCHED):
            idle = self._idle.get(larger)
            while idle:
                try:
                    number = idle.pop()  # The latest is the likeliest to be in the cache.
                    self._buffers.move_to_end(number)
                    return self._buffers[number].lend()
                except LookupError:  # Another thread was first, or the buffer has been forgotten.
                    continue
            larger = size_class(larger + 1)
        return self._lend_new(size) if size + self._page <= self._limit else self._allocate(nbytes)

    def clear(self) -> None:
        while self._forget_oldest():
            pass

    def held_bytes(self) -> int:
        return sum([buffer.memory.nbytes + self._page for buffer in [*self._buffers.values()]])

    def _lend_new(self, size: int) -> NDArray:
        memory, number = self._allocate(size), next(self._numbers)
        buffer = _Buffer(memory.data, self._on_return(memory, number))
        lease = buffer.lend()
        self._buffers[number] = buffer
        while self.held_bytes() > self._limit:
            self._forget_oldest()
        return lease

    def _forget_oldest(self) -> bool:
        try:
            self._buffers.popitem(last=False)
        except KeyError:
            return False
        return True

    def _on_return(self, memory: NDArray, number: int) -> Callable[[Any], object]:
        """The weak reference's callback. It advises the system, and then marks the buffer as idle.

        Python discards a KeyboardInterrupt that is raised inside such a callback. So this one runs
        no Python code: each call advances an iterator whose items are calls of built-in functions.
        """
        steps: list[Any] = [map(self._idle.setdefault(memory.size, []).append, repeat(number))]
        if _madvise and memory.size >= MIN_RECLAIMABLE_BYTES:
            start = memory.ctypes.data_as(ctypes.c_void_p)  # This pointer keeps the memory alive.
            whole_pages = ctypes.c_size_t(memory.size - memory.size % self._page)
            steps.insert(0, starmap(_madvise, repeat((start, whole_pages, mmap.MADV_FREE))))
        return partial(next, zip(*steps, strict=True))
