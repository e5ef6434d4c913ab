"""Emits the two native halves of `runtime/pool.py`: a worker's loop, and the caller's offer."""

from enum import IntEnum

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value
from restride._backends.cpu.specs.words import PoolWords, WorkerWords

# How many pauses, of 10 to 50 ns each, a waiting thread spins before it sleeps. Waking it takes
# about 50 us, so spinning about that long serves back-to-back calls and still lets idle ones sleep.
_SPINS = 4000


class _State(IntEnum):
    SPINNING, SLEEPING, OFFERED, WORKING = range(4)


def thread_index(b: Builder, scratch: Value) -> Value:
    """Emits the thread's number, which is stored just before its scratch buffer. Callers are 0."""
    return b.field(scratch, -1)


def _spin_while(b: Builder, cpu: Processor, worker: Value, state: _State) -> None:
    changed = b.label()
    with b.loop(_SPINS):
        b.jump_if(b.atomic_load(worker).differs(state), changed)
        if cpu.is_x86:
            b.intrinsic("void", "llvm.x86.sse2.pause")
        else:
            b.intrinsic("void", "llvm.aarch64.isb", b.constant(15, "i32"))
    b.place(changed)


def emit_worker(cpu: Processor) -> str:
    b = Builder(1)
    (worker,) = b.arguments
    pool = b.field(worker, WorkerWords.POOL)
    with b.repeat():
        _spin_while(b, cpu, worker, _State.SPINNING)
        with b.when(b.compare_and_swap(worker, _State.SPINNING, _State.SLEEPING)):
            b.call(b.field(pool, PoolWords.ACQUIRE), b.field(worker, WorkerWords.WAKE_LOCK), 1)
        with b.when(b.compare_and_swap(worker, _State.OFFERED, _State.WORKING)):
            scratch = b.field(worker, WorkerWords.SCRATCH)
            b.call(b.field(pool, PoolWords.BODY), b.field(pool, PoolWords.JOB), scratch)
            b.atomic("xchg", worker, _State.SPINNING)
            b.call(b.field(pool, PoolWords.RELEASE), b.field(worker, WorkerWords.DONE_LOCK))
    return b.finish()


def emit_dispatch(cpu: Processor) -> str:
    b = Builder(5)
    pool, helpers, body, job, scratch = b.arguments
    has_pool = b.compare_and_swap(pool, 0, 1)
    helpers = b.select(has_pool, helpers, 0)
    with b.when(has_pool):
        b.set_field(pool, PoolWords.BODY, body)
        b.set_field(pool, PoolWords.JOB, job)
    with b.loop(helpers) as index:
        worker = b.field(pool, index + PoolWords.WORKERS)
        with b.when(b.atomic("xchg", worker, _State.OFFERED).equals(_State.SLEEPING)):
            b.call(b.field(pool, PoolWords.RELEASE), b.field(worker, WorkerWords.WAKE_LOCK))
    b.call(body, job, scratch)
    with b.loop(helpers) as index:
        worker = b.field(pool, index + PoolWords.WORKERS)
        with b.when(b.compare_and_swap(worker, _State.OFFERED, _State.SPINNING).equals(0)):
            _spin_while(b, cpu, worker, _State.WORKING)
            b.call(b.field(pool, PoolWords.ACQUIRE), b.field(worker, WorkerWords.DONE_LOCK), 1)
    with b.when(has_pool):
        b.atomic("xchg", pool, 0)
    return b.finish()
