"""The pool of buffers for large NumPy results."""

import copy
import gc
import mmap
import os
import pickle
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, random_array
from tests.support.internals import buffer_pool, host_memory, memory_limit, result_pool
from tests.support.processes import run_script

MIB = 1 << 20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
needs_madv_free = pytest.mark.skipif(not hasattr(mmap, "MADV_FREE"), reason="no MADV_FREE")
LIMIT_ADDRESS_SPACE = """
        import resource
        def allow_only(nbytes):
            with open("/proc/self/statm") as file:
                used = int(file.read().split()[0]) * resource.getpagesize()
            hard = resource.getrlimit(resource.RLIMIT_AS)[1]
            resource.setrlimit(resource.RLIMIT_AS, (used + nbytes, hard))
"""


@pytest.fixture(autouse=True)
def set_limit(monkeypatch):
    def to(text):
        monkeypatch.setenv("RESTRIDE_POOL_BYTES", str(text))
        rs.release_memory()

    to(256 * MIB)
    yield to
    rs.release_memory()


@pytest.fixture
def allocated():
    """Gives the bytes that have been allocated and not freed. Nothing may wait for a collection."""
    rs.release_memory(), unwritten(4 * MIB), rs.release_memory()
    gc.disable()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()


def unwritten(nbytes):
    return rs.empty(rs.TensorInfo((nbytes,), "u1"))


def filled(value, nbytes=4 * MIB):
    return rs.copy(np.broadcast_to(np.uint8(value), nbytes))


def buffer_of(result):
    """Holding this keeps the memory allocated, so an equal address cannot be malloc's doing."""
    return result.base.base.obj


X = random_array((1100, 1000), "f4")
CALLS = {
    "transpose": lambda: rs.transpose(X),
    "cast": lambda: rs.copy(X, dtype="f8"),
    "fortran": lambda: rs.copy(X, order="F"),
    "stack": lambda: rs.stack([X, X]),
    "concat": lambda: rs.concat([X, X], 1),
    "unstack": lambda: rs.unstack(X[None])[0],
    "pad": lambda: rs.pad(X, 3),
    "normalize": lambda: rs.normalize(X, mean=2),
    "transpose_1xw": lambda: rs.transpose_1xw(X, width=7),
    "interleave_4x4": lambda: rs.interleave_4x4(X[1:]),
    "unfold": lambda: rs.unfold(X[None, None, :400], (2, 2), padding=1),
    "im2col": lambda: rs.im2col(X[None, None, :400], (2, 2), padding=1),
    "fold": lambda: rs.fold(np.ones((1, 4, 400 * 400), "f4"), (1199, 1199), 2, stride=3),
    "matmul": lambda: rs.matmul(np.ones((1100, 2), "f4"), np.ones((2, 1000), "f4")),
    "empty matmul": lambda: rs.matmul(X[:, :0], X[:0]),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_result_reuses_a_dirty_buffer_and_writes_all_of_it(name, jit):
    y = CALLS[name]()
    expected, buffers = y.copy("K"), [weakref.ref(buffer_of(y))]
    del y
    for _ in range(3):  # The later calls take the shorter paths.
        idle = [buffer.memory for buffer in internals.buffers_in(result_pool())]
        assert idle
        for memory in idle:
            memory.fill(0xA5)
            buffers.append(weakref.ref(memory))
        y = CALLS[name]()
        assert any(buffer_of(y) is buffer() for buffer in buffers)
        assert y.ctypes.data % (2 * MIB) == 0
        assert y.tobytes() == expected.tobytes()
        del y


def test_smaller_results_are_not_kept(allocated):
    unwritten(host_memory.POOLED_OUTPUT - 1)
    assert allocated() < MIB
    unwritten(host_memory.POOLED_OUTPUT)
    assert allocated() > host_memory.POOLED_OUTPUT


def test_slightly_different_sizes_share_buffers():
    sizes = np.random.default_rng(0).integers(15 * MIB, 17 * MIB, 100).tolist()
    buffers = [buffer_of(unwritten(size)) for size in sizes]
    assert all(buffer.size >= size for buffer, size in zip(buffers, sizes, strict=True))
    assert len(set(map(id, buffers))) <= 3


def test_a_small_result_does_not_hold_a_far_larger_buffer():
    unwritten(64 * MIB)
    assert buffer_of(unwritten(32 * MIB)).size == 32 * MIB


class Subclass(np.ndarray):
    pass


# How to hold a result's memory, and how to read it back.
HOLDERS = {
    "slice": (lambda y: y[5:][::2].reshape(-1, 1).T, np.asarray),
    "base": (lambda y: y.base, np.asarray),
    "subclass": (lambda y: y.view(Subclass)[1:].view(np.ndarray)[1:], np.asarray),
    "strided": (np.lib.stride_tricks.as_strided, np.asarray),
    "record": (lambda y: y.view([("a", "u1")])[9], lambda record: record["a"]),
    "iterator": (lambda y: y.flat, lambda flat: flat[:9]),
    "memoryview": (lambda y: memoryview(y)[1:], np.asarray),
    "frombuffer": (lambda y: np.frombuffer(y.data, "u1"), np.asarray),
    "pickle buffer": (pickle.PickleBuffer, np.asarray),
    "dlpack capsule": (lambda y: y.__dlpack__(), lambda c: torch.from_dlpack(c).numpy().copy()),
    "dlpack": (np.from_dlpack, np.asarray),
    "from_numpy": (lambda y: torch.from_numpy(y)[1:], torch.Tensor.numpy),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_buffer_is_reused_only_when_its_last_holder_has_gone(name):
    hold, read = HOLDERS[name]
    y = filled(1)
    buffer, holder = buffer_of(y), hold(y)
    del y
    other = filled(2)
    assert buffer_of(other) is not buffer
    assert (read(holder) == 1).all()
    del holder
    assert buffer_of(filled(3)) is buffer


def test_a_result_that_a_finalizer_revives_keeps_its_buffer():
    revived = []

    class Cycle:
        def __del__(self):
            revived.append(self.result)

    cycle = Cycle()
    cycle.itself, cycle.result = cycle, filled(1)
    del cycle
    gc.collect()
    filled(2)
    assert (revived[0] == 1).all()


def test_a_result_is_an_ordinary_array():
    y = rs.transpose(X)
    copies = [pickle.loads(pickle.dumps(y, protocol)) for protocol in (2, 4, 5)]
    copies.append(copy.deepcopy(y))
    y.flags.writeable = False
    y.flags.writeable = True
    y[...] = 0
    for each in copies:
        assert_same(each, X.T)


def test_the_limit_holds_however_many_results_are_dropped(set_limit, allocated):
    set_limit(40 * MIB)
    results = [unwritten(size * MIB) for size in [4, 5, 9, 30, 50, 4, 4, 7, 12, 6]]
    del results
    assert 20 * MIB < allocated() < 40 * MIB


def test_results_that_live_on_do_not_crowd_out_a_loop(set_limit):
    set_limit(40 * MIB)
    kept = [filled(value) for value in range(12)]
    buffers = []
    for _ in range(6):
        y = filled(99, 12 * MIB)
        buffers.append(buffer_of(y))
    assert len(set(map(id, buffers))) == 2
    assert all((result == value).all() for value, result in enumerate(kept))


def test_a_limit_of_zero_keeps_nothing(set_limit, allocated):
    set_limit(0)
    assert unwritten(8 * MIB).ctypes.data % (2 * MIB) == 0
    assert allocated() < MIB


def test_release_memory_frees_idle_buffers_and_spares_live_results(allocated):
    live = unwritten(8 * MIB)
    live[...] = 7
    unwritten(32 * MIB)
    assert allocated() > 40 * MIB
    rs.release_memory()
    assert allocated() < 11 * MIB
    assert (live == 7).all()
    del live
    assert allocated() < MIB


@pytest.mark.parametrize("text", ["lots", "-1", "1.5", "1GiB", "9" * 5000], ids=lambda t: t[:5])
def test_a_bad_limit_is_refused(set_limit, jit, text):
    set_limit(text)
    with pytest.raises(rs.ValidationError, match=r"RESTRIDE_POOL_BYTES is .*bytes"):
        rs.transpose(X)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "1000\n"}, 1000),
        ("0::/", {"memory.max": "max\n", "memory.high": "max\n"}, None),
        ("0::/a", {"a/memory.max": "900", "a/memory.high": "800"}, 800),
        ("0::/a/b", {"a/memory.max": "500", "a/b/memory.max": "700", "c/memory.max": "1"}, 500),
        ("4:memory:/a\n3:cpu:/b", {"memory/a/memory.limit_in_bytes": "600\n"}, 600),
        ("4:memory:/only/on/the/host", {"memory/memory.limit_in_bytes": "300\n"}, 300),
        ("nonsense", {"memory.max": "nonsense"}, None),
    ],
)
def test_a_container_s_limit_is_read(tmp_path, membership, files, expected):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit.memory_quota(str(tmp_path), str(tmp_path / "membership")) == expected


@linux_only
def test_the_default_limit_follows_the_container(set_limit, monkeypatch):
    set_limit("")
    monkeypatch.setattr(memory_limit, "memory_quota", lambda: 500 * MIB)
    assert buffer_pool.chosen_limit() == 50 * MIB
    monkeypatch.setattr(buffer_pool, "usable_memory", lambda: 1 << 40)
    assert buffer_pool.chosen_limit() == buffer_pool.MAX_DEFAULT_BYTES


def test_a_machine_of_8_gib_serves_a_loop_over_220_mib(set_limit, monkeypatch):
    set_limit("")
    monkeypatch.setattr(buffer_pool, "usable_memory", lambda: 7 << 30)  # The system keeps a part.
    buffers = []
    for _ in range(6):
        y = unwritten(220 * MIB)
        buffers.append(buffer_of(y))
    assert len(set(map(id, buffers))) == 2


@linux_only
def test_the_pool_is_emptied_when_address_space_runs_out():
    script = """
        from tests.support.internals import buffer_pool, host_memory
        internals.stop_sweeper(internals.FOR_GOOD)  # A thread would take address space of its own.
        def unwritten(mib):
            return rs.empty(rs.TensorInfo((mib << 20,), "u1"))
        rs.set_jit("never")
        x = np.ones(8 << 20, "u1")
        allow_only(300 << 20)
        unwritten(200)
        print(unwritten(280).size >> 20)
        print(host_memory.aligned_bytes(200 << 20).size >> 20)
        unwritten(260)  # The next result fits beside this, but its float32 temporary does not.
        print(rs.normalize(x, dtype="f2").all())
        unwritten(100)
        try:
            unwritten(400)
        except MemoryError:
            print(np.empty(220 << 20, "u1").size >> 20)
        del os.environ["RESTRIDE_POOL_BYTES"]
        print(buffer_pool.chosen_limit() <= resource.getrlimit(resource.RLIMIT_AS)[0] // 10)
    """
    # After a failed allocation, glibc may reserve 64 MiB for another arena, out of the allowance.
    settings = {"RESTRIDE_POOL_BYTES": str(1 << 30), "MALLOC_ARENA_MAX": "1"}
    printed = run_script(LIMIT_ADDRESS_SPACE + script, **settings)
    assert printed.split() == ["280", "200", "True", "220", "True"]


def test_the_pool_is_emptied_when_a_tensor_cannot_be_allocated():
    buffer = weakref.ref(buffer_of(unwritten(4 * MIB)))
    assert buffer() is not None
    with pytest.raises(MemoryError):
        rs.transpose(torch.ones(1, 1).expand(1 << 26, 1 << 26))
    assert buffer() is None


@pytest.fixture
def offers(monkeypatch):
    """The sizes of the buffers that are offered. The test makes the sweeps, and no thread does."""
    internals.stop_sweeper(monkeypatch)
    return internals.watch(monkeypatch, "buffer offered")


@needs_madv_free
def test_only_a_large_buffer_that_stays_idle_is_offered(offers):
    live = filled(1, 32 * MIB)
    filled(2, 8 * MIB)
    for _ in range(4):  # A loop's buffer is idle at every sweep, but has been used in between.
        filled(3, 64 * MIB)
        assert result_pool().sweep()
    assert not offers
    assert [result_pool().sweep() for _ in range(2)] == [True, True]
    assert offers == [64 * MIB]
    assert (live == 1).all()
    del live
    assert [result_pool().sweep() for _ in range(2)] == [True, False]
    assert offers == [64 * MIB, 32 * MIB]


@needs_madv_free
def test_a_buffer_is_never_offered_while_it_is_lent(offers):
    def survives(when):
        own, held, steps = (
            buffer_pool.BufferPool(128 * MIB, host_memory.aligned_bytes, 2 * MIB),
            [],
            [],
        )
        own.take(32 * MIB)
        own.sweep()

        def on_step():
            steps.append(None)
            if len(steps) == when:
                held.append(own.take(32 * MIB))

        traced(on_step, own.sweep)
        lent = [buffer for buffer in internals.buffers_in(own) if buffer.is_lent]
        assert [buffer.is_offered for buffer in lent] == [False] * len(held)
        return len(steps) >= when

    when = 1
    while survives(when):
        when += 1
    assert when > 50
    assert offers


@linux_only
@needs_madv_free
def test_a_thread_offers_idle_buffers_to_the_system_and_then_ends():
    script = """
        import _thread, time
        internals.tune(internals.FOR_GOOD, sweep_seconds=0.01)
        def reclaimed_or_reclaimable():
            with open("/proc/self/smaps_rollup") as file:
                kib = {line.split()[0]: line.split()[1] for line in file}
            return int(kib["LazyFree:"]) - int(kib["Anonymous:"]) << 10
        for value in (1, 2):  # The second result takes the offered buffer, and a new thread.
            y = rs.copy(np.broadcast_to(np.uint8(value), 64 << 20))
            while not _thread._count():
                time.sleep(0.01)
            before = reclaimed_or_reclaimable()
            print(y.min(), y.max())
            del y
            while _thread._count():
                time.sleep(0.01)
            print(reclaimed_or_reclaimable() - before > 60 << 20)
    """
    assert run_script(script, RESTRIDE_JIT="never").split() == ["1", "1", "True", "2", "2", "True"]


def test_threads_never_share_a_buffer(set_limit):
    set_limit(50 * MIB)

    def work(mark):
        held = []
        for step in range(400):
            held.append(unwritten((4 + step % 3) * MIB)[:64])
            held[-1][...] = mark
            assert all((result == mark).all() for result in held)
            del held[: -(step % 3) - 1]
            if step % 97 == mark:
                rs.release_memory()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(work, range(6)))
    finally:
        sys.setswitchinterval(interval)
    assert 0 < result_pool().held_bytes() <= 50 * MIB


def traced(on_step, work):
    """Calls `on_step` before each instruction that `work` runs in the pool's own file."""

    def trace(frame, event, _):
        if frame.f_code.co_filename != buffer_pool.__file__:
            return None
        frame.f_trace_opcodes = True
        on_step()
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)


def interrupt(*_):
    raise KeyboardInterrupt


def collect_and_allocate(own, held):
    """What a garbage collection and its finalizers may do."""
    del held[:1]
    held += [own.take(4 * MIB), own.take(4 * MIB), own.take(6 * MIB)]


@pytest.mark.parametrize("event", [interrupt, collect_and_allocate, lambda own, _: own.clear()])
def test_an_event_at_any_instruction_of_the_pool(event):
    def survives(when):
        own = buffer_pool.BufferPool(24 * MIB, host_memory.aligned_bytes, 2 * MIB)
        held, steps = [own.take(4 * MIB)], []
        own.take(4 * MIB)

        def on_step():
            steps.append(None)
            if len(steps) == when:
                event(own, held)

        try:  # One reuses a buffer, and one needs a new buffer and room for it.
            traced(on_step, lambda: held.extend(own.take(n * MIB) for n in (4, 12)))
        except KeyboardInterrupt:
            assert event is interrupt
        own.take(4 * MIB)
        held += [own.take(size * MIB) for size in (4, 4, 12, 6)]
        assert len({lease.ctypes.data for lease in held}) == len(held)
        assert own.held_bytes() <= 24 * MIB
        return len(steps) >= when

    when = 1
    while survives(when):
        when += 1
    assert when > 100


def test_a_return_runs_no_python_code_that_could_swallow_an_interrupt():
    y, calls = filled(1), []
    buffer = buffer_of(y)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    del y
    sys.setprofile(None)
    assert not calls
    assert buffer_of(filled(2)) is buffer


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_child_and_its_parent_keep_their_own_results():
    script = """
        def filled(value):
            return rs.copy(np.full(4 << 20, value, "u1"))
        live, dropped = filled(1), filled(2)
        filled(3)
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os.read(reader, 1)
            is_right = (live == 1).all() and (dropped == 2).all()
            del live, dropped
            results = [filled(9) for _ in range(4)]
            os._exit(0 if is_right and (np.array(results) == 9).all() else 1)
        del dropped
        results = [filled(4) for _ in range(3)]
        os.write(writer, b"x")
        print(os.waitpid(child, 0)[1], (live == 1).all(), (np.array(results) == 4).all())
    """
    assert run_script(script, RESTRIDE_JIT="never") == "0 True True"


@pytest.mark.parametrize("before", ["", "kept = [rs.transpose(x), rs.transpose(x)][0]"])
def test_results_are_made_and_dropped_while_python_shuts_down(before):
    script = f"""
        x = np.ones((1100, 1000), "f4")
        rs.transpose(x[:9])
        assert not internals.is_result_pool_imported()
        assert not {{"mmap", "resource"}} & set(sys.modules)
        {before}
        assert internals.is_result_pool_imported() == {bool(before)}
        class Last:
            def __del__(self):
                shape = rs.transpose(x).shape
                rs.release_memory()
                os.write(1, str(shape).encode())
        last = Last()
    """
    assert run_script(script, RESTRIDE_JIT="never") == "(1000, 1100)"
