"""A pool of native threads that never take the GIL.

`run` offers the call `body(job, scratch)` to the workers, and makes that call itself too. `body`
claims chunks of the job until none is left. A worker that wakes late therefore costs nothing: the
caller does the chunks and withdraws the offer.

The caller stays in native code until every worker has left the job, so neither an exception nor
Ctrl-C can free memory that they are using. While one call holds the pool, any other runs on its own
thread alone. The threads and locks are CPython's, which exist on every platform.
"""

import ctypes
import os
import threading

import numpy as np

from restride._backends.cpu.code.functions import function_for
from restride._backends.cpu.code.loader import Callee, python_address
from restride._backends.cpu.sizes import SCRATCH_BYTES, WORD_BYTES
from restride._backends.cpu.specs import emitter
from restride._backends.cpu.specs.words import PoolWords, WorkerWords
from restride._support.lock import BUILD_LOCK
from restride._support.thread_count import MAX_THREADS


def _call_python(name: str, *arguments: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *[ctypes.c_ssize_t] * len(arguments))
    return int(prototype(python_address(name))(*arguments))


def _immortal_words(count: int) -> "ctypes.Array[ctypes.c_int64]":
    """Allocates zeroed words that are never freed, as workers may read them during shutdown."""
    address = _call_python("PyMem_RawCalloc", count, WORD_BYTES)
    if not address:
        raise MemoryError("no memory for a worker thread")
    return (ctypes.c_int64 * count).from_address(address)


def _held_lock() -> int:
    lock = _call_python("PyThread_allocate_lock")
    if not lock:
        raise MemoryError("no memory for a worker thread")
    _call_python("PyThread_acquire_lock", lock, 1)
    return lock


def _line_aligned(address: int) -> int:
    return address + -address % 64


class _Workers:
    """The workers of this process. They start when first needed and never end."""

    def __init__(self) -> None:
        self.count = 0
        self.limit = MAX_THREADS - 1
        self.dispatch = Callee(function_for(emitter("pool", function="emit_dispatch")), 5)
        self._main = function_for(emitter("pool", function="emit_worker"))
        _call_python("Py_IncRef", id(self._main))  # Workers still run it while Python shuts down.
        self._words = _immortal_words(PoolWords.WORKERS + self.limit)
        self._words[PoolWords.ACQUIRE] = python_address("PyThread_acquire_lock")
        self._words[PoolWords.RELEASE] = python_address("PyThread_release_lock")
        self.address = ctypes.addressof(self._words)

    def grow(self, count: int) -> None:
        while self.count < min(count, self.limit):
            worker = _immortal_words(WorkerWords.WORDS + (SCRATCH_BYTES + 128) // WORD_BYTES)
            address = ctypes.addressof(worker)
            worker[WorkerWords.POOL] = self.address
            worker[WorkerWords.WAKE_LOCK] = _held_lock()
            worker[WorkerWords.DONE_LOCK] = _held_lock()
            worker[WorkerWords.SCRATCH] = _line_aligned(address + 64)
            worker[(worker[WorkerWords.SCRATCH] - address) // WORD_BYTES - 1] = self.count + 1
            started = _call_python("PyThread_start_new_thread", self._main.address, address)
            if started in (-1, 0xFFFFFFFF):  # The system refused a thread, so use those we have.
                self.limit = self.count
            else:
                self._words[PoolWords.WORKERS + self.count] = address
                self.count += 1


class _Scratch(threading.local):
    def __init__(self) -> None:
        self._memory = np.zeros(SCRATCH_BYTES + 128, np.uint8)  # NumPy leaves new pages untouched.
        self.address = _line_aligned(self._memory.ctypes.data + WORD_BYTES)


_workers: _Workers | None = None
_scratch = _Scratch()


def run(body: Callee, job: int, threads: int) -> None:
    """Calls `body(job, scratch)` on up to `threads` threads, and waits for all of them."""
    global _workers
    if threads == 1:
        body.call(job, _scratch.address)
        return
    if _workers is None or _workers.count < threads - 1:
        with BUILD_LOCK:
            _workers = _workers or _Workers()
            _workers.grow(threads - 1)
    helpers = min(threads - 1, _workers.count)
    _workers.dispatch.call(_workers.address, helpers, body.function.address, job, _scratch.address)


def _forget_workers() -> None:
    global _workers
    _workers = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
