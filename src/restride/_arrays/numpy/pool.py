"""Reuses the memory of large results, as the system's new pages cost more than moving the data.

A *buffer* is memory that the pool owns. A *lease* is a new array over a whole buffer. NumPy makes
the lease the base of the result and of every view of it, and a memoryview or a DLPack export holds
one of those. So the lease dies last, and a weak reference to it then marks the buffer as idle.

The limit counts leased buffers as well as idle ones, so that a return has nothing to decide. To
stay under it, the pool forgets the buffers that it lent longest ago. A forgotten buffer is freed at
once if it is idle, and otherwise with its lease.

A new buffer is *roomy*: it starts on a huge page, and its size is rounded up to serve others too.
That may take half as much address space again. So while a few results hold new roomy buffers, a
further one gets a *tight* buffer, which is within 1% of its size.

A large buffer that stays idle from one sweep to the next is *offered* to the system, which may take
its pages when it runs short. Offering it at once would slow a loop down: where the buffer lacks
huge pages, the first write after an offer takes three times as long.

There is no lock, which a finalizer or a signal handler could ask for while its own thread held it.
Each step is one operation on a list or a dictionary. Only the caller who pops a buffer's number
from an idle list may lend or offer it, and an interruption at worst leaves one buffer unused.
"""

import ctypes
import mmap
import os
import weakref
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count, repeat
from typing import Any

import numpy as np

from restride._ir.view import NDArray
from restride._support.arguments import shown
from restride._support.errors import mismatch
from restride._support.memory_limit import usable_memory

from .sweeper import Sweeper

# `y = f(x)` in a loop holds two results. With 8 GiB, a tenth has room for two of 350 MiB.
DEFAULT_SHARE = 0.1
MAX_DEFAULT_BYTES = 4 << 30
# Smaller buffers are not offered, so a program with only small results gets no thread for sweeps.
MIN_RECLAIMABLE_BYTES = 32 << 20
# Sizes are rounded up to one of this many classes between two powers of two.
CLASSES_PER_DOUBLING = 8
# A result may take an idle buffer of its own class or of the next two.
CLASSES_SEARCHED = 3
TIGHT_CLASSES_PER_DOUBLING = 128
MAX_ROOMY_LEASES = 4


def chosen_limit() -> int:
    text = os.environ.get("RESTRIDE_POOL_BYTES", "").strip()
    if not text:
        return min(int(usable_memory() * DEFAULT_SHARE), MAX_DEFAULT_BYTES)
    if not text.isdecimal() or len(text) > 20:
        raise mismatch("RESTRIDE_POOL_BYTES", shown(text), "a whole number of bytes, or 0 for none")
    return int(text)


def size_class(nbytes: int, classes: int = CLASSES_PER_DOUBLING) -> int:
    step = (1 << nbytes.bit_length() - 1) // classes
    return nbytes + -nbytes % step


class _Buffer:
    """Not a dataclass, as making one would add a millisecond to a program's first large call."""

    def __init__(self, memory: memoryview, on_return: Callable[[Any], object]) -> None:
        self.memory = memory  # Were it an array, NumPy would make it the base, and not the lease.
        self.on_return = on_return
        self.watch: weakref.ref[NDArray] | None = None
        self.was_idle = False  # At the last sweep, and ever since.
        self.is_offered = False

    @property
    def awaits_offer(self) -> bool:
        is_large = self.memory.nbytes >= MIN_RECLAIMABLE_BYTES
        return is_large and not self.is_offered and hasattr(mmap, "MADV_FREE")

    def offer(self, page: int) -> None:
        start = ctypes.c_char.from_buffer(self.memory)
        whole_pages = ctypes.c_size_t(self.memory.nbytes - self.memory.nbytes % page)
        ctypes.CDLL(None).madvise(ctypes.byref(start), whole_pages, mmap.MADV_FREE)
        self.is_offered = True

    def lend(self) -> NDArray:
        self.was_idle = self.is_offered = False
        lease = np.frombuffer(self.memory, np.uint8)
        self.watch = weakref.ref(lease, self.on_return)
        return lease


class BufferPool:
    """`allocate` gives new bytes with an alignment, and takes that much more to align them."""

    def __init__(self, limit: int, allocate: Callable[[int, int], NDArray], page: int) -> None:
        self._limit, self._allocate, self._page = limit, allocate, page
        self._buffers: OrderedDict[int, _Buffer] = OrderedDict()  # In the order of their leases.
        self._idle: dict[int, list[int]] = {}  # Buffers' numbers, for each size class.
        self._numbers = count()
        self._roomy: list[weakref.ref[NDArray]] = []  # The first leases of roomy buffers.
        self._sweeper = Sweeper(self.sweep)

    def take(self, nbytes: int) -> NDArray:
        """At least `nbytes` unwritten bytes, which nothing else refers to."""
        size = tight = size_class(nbytes, TIGHT_CLASSES_PER_DOUBLING)
        for _ in range(CLASSES_SEARCHED + (tight != size_class(nbytes))):
            idle = self._idle.get(size)
            while idle:
                try:
                    number = idle.pop()  # The latest is the likeliest to be in the cache.
                    self._buffers.move_to_end(number)
                    return self._lend(self._buffers[number])
                except LookupError:  # Another thread was first, or the buffer has been forgotten.
                    continue
            size = size_class(size + 1)
        self._roomy = [lease for lease in self._roomy if lease() is not None]
        is_roomy = len(self._roomy) < MAX_ROOMY_LEASES
        size, alignment = (size_class(nbytes), self._page) if is_roomy else (tight, mmap.PAGESIZE)
        if size + self._page <= self._limit:
            lease = self._lend_new(size, alignment)
        else:  # The pool does not keep this buffer, but its lease still counts.
            lease = np.frombuffer(self._allocate(nbytes, alignment).data, np.uint8)
        if is_roomy:
            self._roomy.append(weakref.ref(lease))
        return lease

    def clear(self) -> None:
        while self._forget_oldest():
            pass

    def held_bytes(self) -> int:
        return sum([buffer.memory.nbytes + self._page for buffer in [*self._buffers.values()]])

    def sweep(self) -> bool:
        """Offers the buffers that have stayed idle. Returns whether any still await an offer."""
        for number in [*self._buffers]:
            if (buffer := self._buffers.get(number)) and buffer.awaits_offer:
                idle = self._idle[buffer.memory.nbytes]
                if buffer.was_idle:
                    with suppress(ValueError):  # It has just been lent.
                        idle.remove(number)
                        buffer.offer(self._page)
                        idle.insert(0, number)
                buffer.was_idle = number in idle
        return any(buffer.awaits_offer for buffer in [*self._buffers.values()])

    def _lend(self, buffer: _Buffer) -> NDArray:
        lease = buffer.lend()
        if buffer.awaits_offer:
            self._sweeper.wake()
        return lease

    def _lend_new(self, size: int, alignment: int) -> NDArray:
        memory, number = self._allocate(size, alignment), next(self._numbers)
        buffer = self._buffers[number] = _Buffer(memory.data, self._on_return(size, number))
        lease = self._lend(buffer)
        while self.held_bytes() > self._limit:
            self._forget_oldest()
        return lease

    def _forget_oldest(self) -> bool:
        try:
            self._buffers.popitem(last=False)
        except KeyError:
            return False
        return True

    def _on_return(self, size: int, number: int) -> Callable[[Any], object]:
        """The weak reference's callback, which marks the buffer as idle.

        Python discards a KeyboardInterrupt that is raised inside such a callback. So this one runs
        no Python code: each call advances an iterator whose items are calls of a built-in function.
        """
        return partial(next, map(self._idle.setdefault(size, []).append, repeat(number)))
