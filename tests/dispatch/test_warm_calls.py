"""A warm call skips the checks that it has passed, in Python or natively. No other call may."""

import gc
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, random_array
from tests.support.internals import route_of
from tests.support.processes import run_script

SHAPE = (160, 160)
WARM_ROUTES = {"native": "native", "python": "planned"}


@pytest.fixture(autouse=True, params=["native", "python"])
def entry(request, monkeypatch):
    internals.load_native_entry(np.ones(1))
    if torch := sys.modules.get("torch"):
        internals.load_native_entry(torch.ones(1))
    if request.param == "python":
        internals.disable_native_entry(monkeypatch)
    internals.forget_plans()
    return request.param


def as_tensor(array):
    """The rest of this file also runs on a Python that has no PyTorch yet."""
    return pytest.importorskip("torch").from_numpy(array)


def thrice(call):
    return [call() for _ in range(3)][-1]


@pytest.mark.parametrize("side", [8, 200, 700])
def test_a_warm_call_is_not_examined(side, entry):
    x, out = random_array((side, side), "u4"), np.zeros((side, side), "u4")
    plan, mean = rs.kernels.Transpose().configure(rs.TensorInfo.of(x)), np.zeros(side, "f4")
    calls = [
        lambda: rs.transpose(x, [1, 0]),
        lambda: rs.rearrange(x, "(a b) c -> c (a b)", a=2, out=out),
        lambda: rs.transpose(x, dtype=np.uint32),
        lambda: rs.stack(list(x), 1),
        lambda: rs.copy(x.T, order="F"),
        lambda: rs.normalize(x, mean=mean, std=1.0, axes=(1, 0), dtype="uint32"),
        lambda: plan.run(x),
        lambda: plan.run(x, out=out),
    ]
    assert route_of(calls[0]) == route_of(calls[-1]) == "examined"
    for call in calls:
        thrice(call)
        x[...] = np.random.default_rng(x[0, 0]).integers(0, 1 << 20, x.shape)
        assert_same(call(), x.T)
        assert route_of(call) == WARM_ROUTES[entry]


def test_parameters_that_change_between_calls():
    x, mean, std = np.ones((4, 3), "f4"), np.zeros(3, "f4"), [1.0, 1.0, 1.0]
    for turn in range(80):
        mean[turn % 3], std[turn % 2] = turn % 4, 1.0 + turn % 2
        scale = np.float32(1 + turn % 3)
        assert_same(
            thrice(lambda: rs.normalize(x, mean=mean, std=std)), (x - mean) / np.float32(std)
        )
        assert_same(rs.dequantize(x, scale), x * scale)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_arrays_that_change_in_place():
    x, out = np.arange(24, dtype="i4"), np.zeros(24, "i4")
    arrays = [x, x.copy()]
    for shape, dtype in [((4, 6), "i4"), ((6, 4), "i4"), ((6, 4), "f4"), ((6, 8), "i2")] * 2:
        for array in (*arrays, out):
            array.shape = -1
            array.dtype = dtype
            array.shape = shape
        assert_same(thrice(lambda: rs.transpose(x)), x.T)
        assert_same(thrice(lambda: rs.flip(x, out=out)), x[::-1, ::-1])
        assert_same(thrice(lambda: rs.stack(arrays, 1)), np.stack(arrays, 1))
    arrays[1].shape = -1
    with pytest.raises(rs.ValidationError, match="the shape of input 1"):
        rs.stack(arrays, 1)
    arrays[1] = np.ma.array(x)
    with pytest.raises(TypeError, match="masked"):
        rs.stack(arrays, 1)


@pytest.mark.parametrize("convert", [np.asarray, as_tensor])
@pytest.mark.parametrize("mode", ["auto", "always"])
def test_threads_while_the_table_is_emptied(mode, convert, monkeypatch):
    rs.set_jit(mode)
    convert(np.ones(1))  # Only this thread can skip the test.
    internals.tune(monkeypatch, table_capacity=300)
    interval = sys.getswitchinterval()

    def work(seed):
        inputs = [random_array((n + seed, n), "u4", seed=seed) for n in (20, 21, 200, 500)]
        for turn in range(300):
            x = inputs[turn // 5 % 4]
            assert_same(rs.transpose(x), x.T)
            other = convert(x.view("i4"))
            assert_same(np.asarray(rs.stack([other, other], 2))[..., 1], x.view("i4"))
            assert_same(rs.concat([x, x], 1)[:, x.shape[1] :], x)
            if turn % 100 == 0:
                gc.collect(0)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("side", [8, 200, 700])
def test_a_warm_call_keeps_no_reference(side):
    dtype = np.dtype("u4", metadata={"own": True})
    x, out = np.ones((side, side), dtype), np.ones((2, side, side), dtype)
    arrays = [x, x]

    def counts_after(calls):
        for _ in range(calls):
            rs.stack(arrays, out=out), rs.stack(arrays), rs.transpose(x)
        return list(map(sys.getrefcount, (x, out, arrays, dtype)))

    assert counts_after(3) == counts_after(50)
    assert sys.getrefcount(rs.transpose(x)) == sys.getrefcount(x.copy())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_warm_calls_on_each_side_of_a_fork(entry):
    script = f"""
        if {entry == "python"}:
            internals.disable_native_entry(internals.FOR_GOOD)
        def are_right():
            return all(large_call_is_right(side) for side in (8, 200, 1500) for _ in range(4))
        assert are_right()
        if not (child := os.fork()):
            os._exit(0 if are_right() else 1)
        print(are_right(), os.waitpid(child, 0)[1], internals.is_native_entry_loaded())
    """
    assert run_script(script, RESTRIDE_NUM_THREADS="3") == f"True 0 {entry == 'native'}"


GRID = np.arange(12, dtype="f4").reshape(4, 3)
# A call with one parameter or argument, and NumPy's line for it.
SUBTRACTING = (lambda mean: rs.normalize(GRID, mean=mean), lambda mean: GRID - np.float32(mean))
PICKING = (lambda at: rs.take(as_tensor(GRID), at, 0).numpy(), lambda at: GRID[at])
CUBE = random_array((4, 4, 4), "u4")
ROLLING = (lambda by: rs.roll(CUBE, by, (0, 1, 2)), lambda by: np.roll(CUBE, by, (0, 1, 2)))


@pytest.mark.parametrize(
    ("ours", "theirs", "holder"),
    [
        *[(*SUBTRACTING, partial(np.array, dtype=dtype)) for dtype in ("f4", "f8")],
        (*SUBTRACTING, list),
        (*PICKING, np.array),
        (*PICKING, list),
        (*ROLLING, np.array),
        (*ROLLING, list),
    ],
)
@pytest.mark.parametrize(("duration", "calls_before"), [(1, 1), (15, 1), (1000, 1), (1000, 0)])
@pytest.mark.long(when=lambda calls_before, holder, **_: not calls_before and holder is not list)
def test_a_value_that_changes_during_a_call_spoils_no_later_one(
    ours, theirs, holder, duration, calls_before
):
    """As another thread might, this changes it for a while, from each function's start in turn."""
    values, others = [1, 2, 3], [0, 0, 0]

    def meddle(*_):
        entered.append(None)
        parameter[:] = others if start <= len(entered) < start + duration else values

    for start in itertools.count(1, 1 if calls_before else 7):  # A first call is far longer.
        internals.forget_plans()
        parameter, entered, tracer = holder(values), [], sys.gettrace()
        for _ in range(calls_before):
            ours(parameter)
        sys.settrace(meddle)
        try:
            ours(parameter)
        finally:
            sys.settrace(tracer)
        for later in (values, others):
            assert_same(ours(holder(later)), theirs(later))
        if start > len(entered):
            break
    assert start > 1


def test_arguments_that_only_look_alike():
    x, axes = random_array(SHAPE, "u4"), [1, 0]
    thrice(lambda: rs.transpose(x, axes))
    axes.reverse()
    assert_same(rs.transpose(x, axes), x)
    with pytest.raises(rs.ValidationError):
        rs.transpose(x, [1.0, 0.0])
    thrice(lambda: rs.flip(x, np.int64(0)))
    with pytest.raises(rs.ValidationError):
        rs.flip(x, np.float64(0))
    thrice(lambda: rs.copy(x))
    assert thrice(lambda: rs.copy(x, order="F")).flags.f_contiguous
    assert_same(rs.copy(x, dtype="f4"), x.astype("f4"))
    floats = np.ones(SHAPE, "f4")
    thrice(lambda: rs.pad(floats, 1, constant_values=0.0))
    assert np.signbit(rs.pad(floats, 1, constant_values=-0.0)[0, 0])


def test_arrays_that_only_look_alike():
    x, out = random_array(SHAPE, "u4"), np.zeros(SHAPE, "u4")
    thrice(lambda: rs.transpose(x, out=out))
    thrice(lambda: rs.transpose(x))
    assert_same(rs.transpose(x.T), x)
    labelled = x.view(np.dtype("u4", metadata={"unit": "m"}))
    assert thrice(lambda: rs.transpose(labelled)).dtype.metadata == {"unit": "m"}
    assert rs.transpose(x).dtype.metadata is None
    with pytest.raises(TypeError, match="masked"):
        rs.transpose(np.ma.array(x))
    out.flags.writeable = False
    with pytest.raises(rs.ValidationError, match="read-only"):
        rs.transpose(x, out=out)


def test_a_repeat_that_overlaps():
    x, out = random_array(SHAPE, "u4"), np.zeros(SHAPE, "u4")
    thrice(lambda: rs.transpose(x, out=out))
    expected = x.T.copy()
    assert_same(rs.transpose(x, out=x), expected)
