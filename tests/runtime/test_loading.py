"""Mapping code: where the system forbids it, and when it is interrupted or forked at any line."""

import sys

import pytest

from tests.support.processes import run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they use Linux's own interfaces")

FORBID = {
    # PR_SET_MDWE with PR_MDWE_REFUSE_EXEC_GAIN, which binds only this process.
    "prctl": """
import ctypes
if ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (65, 1, 0, 0, 0))):
    print("unknown"), sys.exit()
""",
    "mprotect": "internals.refuse_executable_memory(internals.FOR_GOOD)\n",
}
WITHOUT_CODE = """
import restride.einops
rng = np.random.default_rng(0)
x, picks = rng.integers(0, 99, (900, 700)).astype("f4"), rng.integers(0, 700, 300)
flags = x > 50

def same(got, expected):
    assert got.dtype == expected.dtype and np.array_equal(got, expected)

for mode in ("auto", "always", "never"):
    rs.set_jit(mode)
    for _ in range(4):
        assert large_call_is_right()
        same(rs.transpose(x, out=np.empty((700, 900), "f4")), x.T)
        same(rs.take(x, picks, 1), x[:, picks])
        same(rs.copy(x, dtype="f2"), x.astype("f2"))
        same(rs.pad_stack([x, x[1:]])[1], np.pad(x[1:], ((0, 1), (0, 0))))
        same(rs.pack_bits(flags, rs.Bits("bool")), np.packbits(flags, -1, "little"))
        same(restride.einops.rearrange(x, "a b -> (b a)"), x.T.ravel())
    assert "generated" not in rs.explain(rs.transpose, x).splitlines()[0]

    plan = rs.kernels.Transpose().configure(rs.TensorInfo.of(x))
    for _ in range(4):
        same(plan.run(x), x.T)
    assert plan.explain() and plan.explain(True)
    out, window = np.zeros((700, 900), "f4"), plan.window.split(2)[0]
    plan.run(x, out=out, window=window)
    same(out[window.slices], x.T[window.slices])

    np.save("x.npy", x)
    rs.files.transpose("x.npy", f"{mode}.npy")
    same(np.load(f"{mode}.npy"), x.T)

    image, weight = np.ones((1, 2, 8, 8), "f4"), np.ones((2, 2, 3, 3), "f4")
    for product, *operands in [(rs.matmul, x, x.T), (rs.conv2d, image, weight), (rs.pack, x)]:
        try:
            product(*operands)
        except rs.DeviceError as error:
            assert "does not let a program run code" in str(error), error
        else:
            raise AssertionError("a product ran")
print(internals.route_counts().keys() & {"native", "unexplained"}, "llvmlite" in sys.modules)
"""


@pytest.mark.parametrize("way", FORBID)
def test_a_system_that_forbids_executable_memory(way, tmp_path):
    script = f"os.chdir({str(tmp_path)!r})\n{FORBID[way]}{WITHOUT_CODE}"
    printed = run_script(script, RESTRIDE_NUM_THREADS="2")
    if printed == "unknown":
        pytest.skip("the kernel has no PR_SET_MDWE")
    assert printed == "set() False"


def test_arm_without_the_library_that_flushes_its_cache_keeps_the_line():
    script = """
        import ctypes, platform

        def without_libgcc(name, load=ctypes.CDLL):
            return load(name and name.replace("libgcc_s", "absent"))

        platform.machine, ctypes.CDLL = lambda: "aarch64", without_libgcc
        print(large_call_is_right(), dict(internals.route_counts()))
    """
    assert run_script(script) == "True {'line': 1}"


AT_EACH_LINE = """
import threading

def traced(on_line):
    # Makes a first call, and calls `on_line(place)` before each line that finds or maps code.
    def trace(frame, event, _):
        if frame.f_code.co_filename in FILES and frame.f_code.co_name != "__del__":
            if event == "line":
                on_line((frame.f_code.co_filename, frame.f_lineno))
            return trace
    sys.settrace(trace)
    try:
        return first_call()
    finally:
        sys.settrace(None)

def first_call():
    return large_call_is_right(700)

def in_child(work):
    if not (child := os.fork()):
        import signal
        signal.alarm(60)
        try:
            os._exit(0 if work() else 2)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def later_calls_work():
    results = []  # Another thread would wait for any lock that was left held.
    thread = threading.Thread(target=lambda: results.append(first_call()))
    thread.start(), thread.join()
    return results == [True] and internals.generates(first_call) and first_call()

def places():
    # A child finds them, so that this process has still loaded no code.
    seen, (reading, writing) = {}, os.pipe()
    report = lambda: os.write(writing, repr([*seen]).encode())
    assert in_child(lambda: traced(seen.setdefault) and report()) == 0
    found = eval(os.read(reading, 1 << 20))
    assert {path for path, _ in found} == set(FILES) and len(found) > 50
    return found

FILES = internals.files_that_load_stock()
internals.import_cpu_back_end()
"""


def test_no_page_is_ever_writable_and_executable():
    script = """
def mappings():
    with open("/proc/self/maps") as file:
        return {tuple(line.split()[:2]) for line in file}

before, new = mappings(), set()
assert traced(lambda _: new.update(mappings() - before))
print("r-xp" in {access for _, access in new}, [own for own in new if "wx" in own[1]])
"""
    assert run_script(AT_EACH_LINE + script, RESTRIDE_NUM_THREADS="2") == "True []"


def test_ctrl_c_at_each_line_of_loading():
    script = """
def is_safe_at(place):
    def interrupt(here):
        if here == place:
            raise KeyboardInterrupt
    try:
        traced(interrupt)
    except KeyboardInterrupt:
        return later_calls_work()

print([(place, status) for place in places() if (status := in_child(lambda: is_safe_at(place)))])
"""
    assert run_script(AT_EACH_LINE + script, RESTRIDE_NUM_THREADS="2") == "[]"


def test_a_fork_while_another_thread_is_at_each_line_of_loading():
    script = """
def is_safe_at(place):
    arrived, forking, results = threading.Event(), threading.Event(), []
    # Hooks run in the reverse order of registering, so this comes before restride's own.
    os.register_at_fork(before=forking.set)
    def pause(here):
        if here == place:
            arrived.set(), forking.wait()
    thread = threading.Thread(target=lambda: results.append(traced(pause)))
    thread.start(), arrived.wait()
    status = in_child(later_calls_work)
    thread.join()
    return status == 0 and results == [True]

tried = places()[::3]
print([(place, status) for place in tried if (status := in_child(lambda: is_safe_at(place)))])
"""
    assert run_script(AT_EACH_LINE + script, RESTRIDE_NUM_THREADS="2") == "[]"
