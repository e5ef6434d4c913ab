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
from enum import IntEnum

from restride._backends.cpu import tuning
from restride._backends.cpu.code.functions import Routine, function_for
from restride._backends.cpu.code.loader import Callee
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import WORD_BYTES, Builder, Value
from restride._backends.cpu.sizes import SCRATCH_BYTES
from restride._support.lock import BUILD_LOCK
from restride._support.thread_count import MAX_THREADS


class _Pool(IntEnum):
    BUSY, ACQUIRE, RELEASE, BODY, JOB, WORKERS = range(6)


class _Worker(IntEnum):
    STATE, POOL, WAKE_LOCK, DONE_LOCK, SCRATCH, WORDS = range(6)


class _State(IntEnum):
    SPINNING, SLEEPING, OFFERED, WORKING = range(4)


def thread_index(b: Builder, scratch: Value) -> Value:
    """Emits the thread's number, which is stored just before its scratch buffer. Callers are 0."""
    return b.field(scratch, -1)


def _spin_while(b: Builder, cpu: Processor, worker: Value, state: _State) -> None:
    changed = b.label()
    with b.loop(tuning.SPINS):
        b.jump_if(b.atomic_load(worker).differs(state), changed)
        if cpu.is_x86:
            b.intrinsic("void", "llvm.x86.sse2.pause")
        else:
            b.intrinsic("void", "llvm.aarch64.isb", b.constant(15, "i32"))
    b.place(changed)


def _emit_worker(cpu: Processor) -> str:
    b = Builder(1)
    (worker,) = b.arguments
    pool = b.field(worker, _Worker.POOL)
    with b.repeat():
        _spin_while(b, cpu, worker, _State.SPINNING)
        with b.when(b.compare_and_swap(worker, _State.SPINNING, _State.SLEEPING)):
            b.call(b.field(pool, _Pool.ACQUIRE), b.field(worker, _Worker.WAKE_LOCK), 1)
        with b.when(b.compare_and_swap(worker, _State.OFFERED, _State.WORKING)):
            scratch = b.field(worker, _Worker.SCRATCH)
            b.call(b.field(pool, _Pool.BODY), b.field(pool, _Pool.JOB), scratch)
            b.atomic("xchg", worker, _State.SPINNING)
            b.call(b.field(pool, _Pool.RELEASE), b.field(worker, _Worker.DONE_LOCK))
    return b.finish()


def _emit_dispatch(cpu: Processor) -> str:
    b = Builder(5)
    pool, helpers, body, job, scratch = b.arguments
    has_pool = b.compare_and_swap(pool, 0, 1)
    helpers = b.select(has_pool, helpers, 0)
    with b.when(has_pool):
        b.set_field(pool, _Pool.BODY, body)
        b.set_field(pool, _Pool.JOB, job)
    with b.loop(helpers) as index:
        worker = b.field(pool, index + _Pool.WORKERS)
        with b.when(b.atomic("xchg", worker, _State.OFFERED).equals(_State.SLEEPING)):
            b.call(b.field(pool, _Pool.RELEASE), b.field(worker, _Worker.WAKE_LOCK))
    b.call(body, job, scratch)
    with b.loop(helpers) as index:
        worker = b.field(pool, index + _Pool.WORKERS)
        with b.when(b.compare_and_swap(worker, _State.OFFERED, _State.SPINNING).equals(0)):
            _spin_while(b, cpu, worker, _State.WORKING)
            b.call(b.field(pool, _Pool.ACQUIRE), b.field(worker, _Worker.DONE_LOCK), 1)
    with b.when(has_pool):
        b.atomic("xchg", pool, 0)
    return b.finish()


def python_address(name: str) -> int:
    """Returns the address of a function in CPython's C API."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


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
        self.dispatch = Callee(function_for(Routine(__name__, "_emit_dispatch")), 5)
        self._main = function_for(Routine(__name__, "_emit_worker"))
        _call_python("Py_IncRef", id(self._main))  # Workers still run it while Python shuts down.
        self._words = _immortal_words(_Pool.WORKERS + self.limit)
        self._words[_Pool.ACQUIRE] = python_address("PyThread_acquire_lock")
        self._words[_Pool.RELEASE] = python_address("PyThread_release_lock")
        self.address = ctypes.addressof(self._words)

    def grow(self, count: int) -> None:
        while self.count < min(count, self.limit):
            worker = _immortal_words(_Worker.WORDS + (SCRATCH_BYTES + 128) // WORD_BYTES)
            address = ctypes.addressof(worker)
            worker[_Worker.POOL] = self.address
            worker[_Worker.WAKE_LOCK] = _held_lock()
            worker[_Worker.DONE_LOCK] = _held_lock()
            worker[_Worker.SCRATCH] = _line_aligned(address + 64)
            worker[(worker[_Worker.SCRATCH] - address) // WORD_BYTES - 1] = self.count + 1
            started = _call_python("PyThread_start_new_thread", self._main.address, address)
            if started in (-1, 0xFFFFFFFF):  # The system refused a thread, so use those we have.
                self.limit = self.count
            else:
                self._words[_Pool.WORKERS + self.count] = address
                self.count += 1


class _Scratch(threading.local):
    def __init__(self) -> None:
        self._memory = ctypes.create_string_buffer(SCRATCH_BYTES + 128)
        self.address = _line_aligned(ctypes.addressof(self._memory) + WORD_BYTES)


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
