"""The native entry beside other threads, and on objects that it cannot read."""

import gc

import numpy as np
import pytest

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, random_array
from tests.support.processes import run_script

pytestmark = pytest.mark.skipif(not internals.has_native_entry(), reason="there is no native entry")

THREADS = """
import threading
from tests.support.internals import route_of

def repeat(call, expected, is_wrong):
    start.wait()
    for _ in range(4000):
        if np.asarray(call()).tobytes() != expected:
            return is_wrong.append(call)

def run_together(cases):
    global start
    for call, _ in cases:
        assert any(all([call() is not None for _ in range(100)]) and route_of(call) == "native"
                   for _ in range(3000))
    start, wrong = threading.Barrier(len(cases)), []
    threads = [threading.Thread(target=repeat, args=(c, e.tobytes(), wrong)) for c, e in cases]
    sys.setswitchinterval(1e-5)
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    print(len(wrong), "wrong")

def numbers(seed, side, dtype):
    return np.random.default_rng(seed).integers(0, 9999, (side, side)).astype(dtype)
"""


@pytest.mark.parametrize("mode", ["auto", "always"])
def test_threads_keep_their_own_values_while_numpy_zeroes_a_result(mode):
    """NumPy releases the GIL to allocate text, which it zeroes."""
    script = """
internals.simulate_time(internals.FOR_GOOD, line=5)  # By a real clock, NumPy may keep a layout.
dtypes = ["U4", "U4", "f4", [("a", "U2"), ("b", "i8")]]
arrays = [numbers(seed, 64, dtype) for seed, dtype in enumerate(dtypes)]
cases = [(lambda x=x: rs.transpose(x), x.T) for x in arrays]
x, y, order = numbers(5, 64, "U4"), numbers(6, 64, "U4"), np.arange(64)[::-1].copy()
cases += [(lambda: rs.stack([x.T, y.T], -1), np.stack([x.T, y.T], -1))]
cases += [(lambda: rs.take(x, order, 1), x[:, ::-1])]
run_together(cases)
"""
    assert run_script(THREADS + script, RESTRIDE_JIT=mode) == "0 wrong"


def test_threads_keep_their_own_values_while_pytorch_allocates():
    pytest.importorskip("torch")
    script = """
import torch
lists = [[torch.from_numpy(numbers(n, 8, "i4")).T for n in range(k, 3 * k)] for k in (1, 20, 50)]
run_together([(lambda x=x: rs.stack(x, -1), np.stack(x, -1)) for x in lists])
"""
    assert run_script(THREADS + script) == "0 wrong"


def test_a_call_from_inside_an_allocation():
    """The collector may run a finalizer, and so any code, while PyTorch makes a result."""
    torch = pytest.importorskip("torch")
    outer, inner = (torch.from_numpy(random_array((n, n), "i4")) for n in (24, 40))
    nested = []

    def call_again(phase, _):
        nested.append(torch.equal(rs.transpose(inner), inner.T))

    for x in (outer, inner) * 3:
        rs.transpose(x)
    assert internals.route_of(lambda: rs.transpose(outer)) == "native"
    before = gc.get_threshold()
    gc.callbacks.append(call_again)
    gc.set_threshold(1)
    try:
        results = [rs.transpose(outer) for _ in range(50)]
    finally:
        gc.set_threshold(*before)
        gc.callbacks.remove(call_again)
    assert nested
    assert all(nested)
    for result in results:
        assert_same(result.numpy(), np.ascontiguousarray(outer.numpy().T))


@pytest.mark.parametrize("moved", [None, *internals.OBJECT_LAYOUTS])
def test_it_steps_aside_if_objects_are_laid_out_differently(moved):
    script = f"""
    from tests.support import internals
    if {moved!r}:
        internals.pretend_other_layout(internals.FOR_GOOD, {moved!r})
    x = np.arange(900).reshape(30, 30)
    assert all(np.array_equal(rs.stack([x.T, x]), [x.T, x]) for _ in range(9))
    print(internals.route_of(lambda: rs.stack([x.T, x])))
    """
    assert run_script(script) == ("planned" if moved else "native")
