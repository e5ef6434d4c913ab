"""Forks, quotas, interrupts, failed allocations, and other guests in the process."""

import importlib.util
import os
import subprocess
import sys

import pytest

from tests.support import internals
from tests.support.processes import PRELUDE, run_script

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")

IN_CHILD = """
        import signal
        def exit_code_in_child(check):
            child = os.fork()
            if not child:
                signal.alarm(60)
                os._exit(0 if check() else 1)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


@needs_fork
def test_a_large_call_on_each_side_of_a_fork():
    script = """
        def with_grandchild():
            return large_call_is_right() and exit_code_in_child(large_call_is_right) == 0
        print(large_call_is_right(), exit_code_in_child(with_grandchild), large_call_is_right())
    """
    assert run_script(IN_CHILD + script, RESTRIDE_NUM_THREADS="3") == "True 0 True"


@needs_fork
def test_a_fork_while_another_thread_compiles(tmp_path):
    script = """
        import threading, time
        from concurrent.futures import ThreadPoolExecutor

        compiling = threading.Event()
        def linger():
            compiling.set()
            time.sleep(0.1)
        internals.hide_stock(internals.FOR_GOOD)
        internals.during_each_compilation(internals.FOR_GOOD, linger)

        def new_kernel_is_right(dtype):
            x = np.arange(1 << 20).astype(dtype).reshape(1024, 1024)
            return np.array_equal(rs.transpose(x), x.T)

        with ThreadPoolExecutor(1) as pool:
            for dtype in ("u1", "u2", "u8"):
                compiling.clear()
                other = pool.submit(new_kernel_is_right, dtype)
                assert compiling.wait(60)
                print(exit_code_in_child(large_call_is_right), other.result())
    """
    printed = run_script(
        IN_CHILD + script, RESTRIDE_NUM_THREADS="3", RESTRIDE_CACHE_DIR=str(tmp_path)
    )
    assert printed.splitlines() == ["0 True"] * 3


@needs_fork
def test_a_fork_while_another_thread_has_the_pool():
    script = """
        import threading
        x, done = np.ones((2000, 2000), "f4"), threading.Event()
        def keep_busy():
            while not done.is_set():
                rs.transpose(x)
        assert large_call_is_right()
        threading.Thread(target=keep_busy).start()
        print([exit_code_in_child(large_call_is_right) for _ in range(5)])
        done.set()
    """
    assert run_script(IN_CHILD + script, RESTRIDE_NUM_THREADS="3") == str([0] * 5)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "100000 100000\n"}, 1),
        ("0::/", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "max 100000", "a/b/cpu.max": "400000 100000"}, 4),
        ("0::/a", {"b/cpu.max": "100000 100000"}, None),
        ("4:cpu,cpuacct:/a", version_1("cpu,cpuacct/a", 100000), 1),
        ("4:cpu,cpuacct:/only/on/the/host", version_1("cpu", 200000), 2),
        ("4:cpu:/docker/1f/job", version_1("cpu", 800000) | version_1("cpu/job", 200000), 2),
        ("4:cpu:/a/job", version_1("cpu/a/job", 400000) | version_1("cpu/job", 100000), 4),
        ("4:cpu:/", version_1("cpu", -1), None),
        ("5:cpuset:/b\n4:cpu:/a\n0::/", version_1("cpu/a", 300000) | version_1("cpu/b", 1), 3),
        (None, {"cpu.max": "100000 100000"}, 1),
        (None, {}, None),
        ("0::/", {"cpu.max": "100000 0"}, None),
        ("nonsense", {"cpu.max": "nonsense"}, None),
    ],
)
def test_the_quota_is_read_from_control_groups(tmp_path, membership, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    if membership:
        (tmp_path / "membership").write_text(membership + "\n")
    assert internals.thread_count.cpu_quota(str(tmp_path), str(tmp_path / "membership")) == expected


@linux_only
@pytest.mark.parametrize("quota", [1, 3])
def test_a_container_on_64_processors_keeps_to_its_quota(tmp_path, quota):
    (tmp_path / "cpu.max").write_text(f"{quota}00000 100000")
    script = f"""
        from functools import partial
        thread_count = internals.thread_count
        os.sched_getaffinity = lambda _: range(64)
        thread_count.cpu_quota = partial(thread_count.cpu_quota, {str(tmp_path)!r}, os.devnull)
        before = len(os.listdir("/proc/self/task"))
        assert large_call_is_right()
        print(rs.get_num_threads(), len(os.listdir("/proc/self/task")) - before)
    """
    assert run_script(script, RESTRIDE_NUM_THREADS="") == f"{quota} {quota - 1}"


@linux_only
def test_small_work_starts_no_thread_and_idle_workers_sleep():
    script = """
        import time
        before = set(os.listdir("/proc/self/task"))
        assert large_call_is_right(8) and large_call_is_right(200)
        assert set(os.listdir("/proc/self/task")) == before
        assert large_call_is_right()
        workers = set(os.listdir("/proc/self/task")) - before

        def state_and_ticks(worker):
            with open(f"/proc/self/task/{worker}/stat") as file:
                fields = file.read().rpartition(")")[2].split()
            return fields[0], fields[11:13]

        for _ in range(100):
            earlier = list(map(state_and_ticks, workers))
            time.sleep(0.3)
            if all(state == "S" for state, _ in earlier):
                break
        assert list(map(state_and_ticks, workers)) == earlier
        print(*[state for state, _ in earlier], large_call_is_right())
    """
    assert run_script(script, RESTRIDE_NUM_THREADS="4") == "S S S True"


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
@pytest.mark.parametrize("count", ["1", "3"])
def test_ctrl_c_in_a_long_call_is_raised_once_nothing_writes(count):
    script = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x, out = np.broadcast_to(np.uint8(1), (8000, 8000)).copy(), np.zeros((8000, 8000), "u1")

        def interrupt_once_it_writes():
            while not out[0, 0]:
                pass
            os.kill(os.getpid(), signal.SIGINT)

        try:
            threading.Thread(target=interrupt_once_it_writes).start()
            for _ in range(1000):
                rs.transpose(x, out=out)
        except KeyboardInterrupt:
            print(out[-1, -1], out.min(), large_call_is_right())
    """
    assert run_script(script, RESTRIDE_NUM_THREADS=count) == "1 1 True"


def test_a_result_too_large_to_allocate():
    script = """
        try:
            rs.transpose(np.broadcast_to(np.uint8(1), (1 << 27, 1 << 27)))
        except MemoryError:
            print(large_call_is_right())
    """
    assert run_script(script) == "True"


@linux_only
def test_a_call_goes_on_when_no_thread_can_be_had():
    script = """
        import resource, threading
        x = np.arange(1500 * 1500, dtype="i4").reshape(1500, 1500)
        out = rs.transpose(x)
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        threading.stack_size(1 << 30)
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (used + (256 << 20), hard))
        rs.set_num_threads(8)
        out[...] = 0
        print(np.array_equal(rs.transpose(x, out=out), x.T), internals.worker_count())
    """
    assert run_script(script, RESTRIDE_NUM_THREADS="2") == "True 1"


@pytest.mark.parametrize("ending", ["", "sys.exit()", "import time; time.sleep(0.2)"])
def test_exit_with_idle_workers(ending):
    assert run_script(f"print(large_call_is_right())\n{ending}", RESTRIDE_NUM_THREADS="8") == "True"


def test_a_call_from_an_exit_handler():
    script = """
        import atexit
        atexit.register(lambda: print(large_call_is_right()))
        large_call_is_right()
    """
    assert run_script(script, RESTRIDE_NUM_THREADS="3") == "True"


@pytest.mark.skipif(not importlib.util.find_spec("numba"), reason="no Numba")
@pytest.mark.parametrize("first", ["numba_is_right", "large_call_is_right"])
def test_numba_in_the_same_process(tmp_path, first):
    script = f"""
        from concurrent.futures import ThreadPoolExecutor

        def numba_is_right():
            import numba
            return numba.njit(lambda x: (x * 2).sum())(np.arange(100)) == 9900

        def new_kernels_are_right():
            inputs = [np.arange(300_000).astype(t).reshape(-1, n) for t in "BHQ" for n in (3, 500)]
            return all(np.array_equal(rs.transpose(x), x.T) for x in inputs)

        assert {first}() and numba_is_right()
        with ThreadPoolExecutor(2) as pool:
            both = [pool.submit(numba_is_right), pool.submit(new_kernels_are_right)]
        print(all(future.result() for future in both), large_call_is_right())
    """
    assert run_script(script, RESTRIDE_CACHE_DIR=str(tmp_path)) == "True True"


def test_without_affinity_or_fork_hooks():
    # The standard library asks for fork, and then takes the hooks for granted.
    removal = """
import os
for name in ("sched_getaffinity", "register_at_fork", "fork"):
    vars(os).pop(name, None)
"""
    check = """
assert 1 <= rs.get_num_threads() <= os.cpu_count()
rs.set_num_threads(3)
print(large_call_is_right())
"""
    done = subprocess.run(
        [sys.executable, "-c", removal + PRELUDE + check],
        env=os.environ | {"RESTRIDE_NUM_THREADS": ""},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr
