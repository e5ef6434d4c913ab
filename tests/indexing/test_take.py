"""`take` and `take_along_axis` agree with NumPy on every back end, and refuse bad indices."""

import pickle
import re
import threading
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support import internals
from tests.support.arrays import Layout, arrays, assert_same, layouts, random_array, shapes
from tests.support.fenced import fenced

from .marks import on_devices
from .samples import SAMPLES, Sample, numbers, random_indices

INTEGERS = ["i8", "i8", "i4", "i2", "i1", "u1", "u2", "u4", "u8", ">i4", ">u8"]
MODES = ["raise", "wrap", "clip"]


@pytest.fixture(autouse=True)
def _prefetch_in_small_arrays(request, monkeypatch):
    if "streaming" in request.node.name:
        internals.tune(monkeypatch, indexed_min_prefetched_span=0, indexed_min_swept_source=0)


def draw_indices(data, shape, reach):
    dtype = np.dtype(data.draw(st.sampled_from(INTEGERS)))
    limits = np.iinfo(dtype)
    low, high = max(-reach, limits.min), min(reach, limits.max)
    return random_indices(shape, low, high, dtype, data.draw(layouts(len(shape))))


@pytest.mark.parametrize("name", SAMPLES)
def test_each_kind_of_kernel(device, name):
    SAMPLES[name].check(device)


@on_devices("cpu-streaming", "cpu-numpy", "opencl")
@given(arrays(max_rank=4, max_size=5000), st.data())
def test_take(device, x, data):
    axis = data.draw(st.none() | st.integers(-x.ndim, max(x.ndim - 1, 0)))
    extent = x.size if axis is None or not x.ndim else x.shape[axis]
    mode, shape = (
        data.draw(st.sampled_from(MODES)),
        data.draw(shapes(0, 2, 40_000 * extent // x.size)),
    )
    indices = draw_indices(data, shape, extent if mode == "raise" else 3 * extent)
    sample = Sample(x, indices, axis, mode)
    sample._replace(out_layout=data.draw(layouts(sample.expected().ndim))).check(device)


@on_devices("cpu", "cpu-numpy")
@given(shapes(1, 3, 10_000), st.data())
def test_take_along_axis(device, shape, data):
    axis, extent = data.draw(st.integers(0, len(shape) - 1)), data.draw(st.integers(1, 40))

    def broadcastable(own):
        ones = data.draw(st.sets(st.integers(0, len(shape) - 1), max_size=1))
        return tuple(own if at == axis else 1 if at in ones else n for at, n in enumerate(shape))

    x, indices = (
        data.draw(arrays(broadcastable(extent))),
        draw_indices(data, broadcastable(shape[axis]), extent),
    )
    Sample(x, indices, axis - len(shape), None, None, data.draw(layouts(len(shape)))).check(device)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize("device", ["cpu", "cpu-streaming"], indirect=True)
def test_the_same_columns_of_many_rows(device, dtype):
    for rows, columns, picks in [(16, 65, 65), (35, 65, 191), (50, 250, 66), (17, 12_000, 12_000)]:
        x, indices = random_array((2, rows, columns), dtype), random_indices((picks,), 0, columns)
        assert "panels" in rs.kernels.Take(indices, 2).configure(rs.TensorInfo.of(x)).explain()
        Sample(x, indices, 2, out_layout=Layout(offset=3)).check(device)
        Sample(x[:, ::-1], indices, 2, out_layout=Layout(padding=(0, 0, 1))).check(device)


@pytest.mark.parametrize(("src", "dst"), [("f8", "i1"), ("i2", "f8"), (">f4", "f2")])
def test_a_conversion_in_any_layout(device, src, dst):
    x = numbers((37, 70), src)
    Sample(x.T, random_indices((45,), 0, 37), 0, dtype=dst).check(device)
    Sample(x, random_indices((45,), 0, 70), 1, dtype=dst).check(device)


def test_indices_on_the_host_in_any_form(device):
    x = random_array((20, 6), "f4")
    for indices in (
        [3, -1],
        (0, 0),
        range(17, 2, -4),
        7,
        np.int8(-2),
        [[1], [2]],
        np.arange(40_000) % 20,
    ):
        device.check(partial(rs.take, indices=indices, axis=0), x, np.take(x, indices, 0))
    assert rs.take(device.put(x), [], 0).shape == (0, 6)


@pytest.mark.parametrize(
    ("dtype", "bad"), [("i8", 50), ("i8", -51), ("i8", -(2**63)), ("u8", 2**64 - 1), ("u1", 200)]
)
def test_a_bad_index_is_named_and_nothing_is_written(device, dtype, bad):
    count = 1_500_000 if dtype == "u8" else 700
    x, indices = device.put(np.arange(50, dtype="i2")), np.zeros((2, count), dtype)
    indices[1, -1] = bad
    out = device.put(np.full(indices.shape, 7, "i2"))
    for given_indices in (device.put(indices), indices):
        with pytest.raises(IndexError) as caught:
            rs.take(x, given_indices, out=out)
        assert isinstance(caught.value, rs.ValidationError)
        expected = f"take: indices[1, {count - 1}] is {bad}, expected one from -50 to 49"
        assert str(caught.value) == expected
        assert (device.get(out) == 7).all()
        with pytest.raises(IndexError, match=re.escape(expected)):
            rs.take(x, given_indices)
    indices[1, -1] = 3
    assert device.get(rs.take(x, device.put(indices), out=out)).sum() == 3


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_extreme_indices_wrap_and_clip_as_whole_numbers(device, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, limits.max // 2 + 1, 7, 6] * 8
    x, indices = device.put(np.arange(7)), device.put(np.array(values, dtype))
    assert device.get(rs.take(x, indices, mode="wrap")).tolist() == [n % 7 for n in values]
    clipped = [min(max(n, 0), 6) for n in values]
    assert device.get(rs.take(x, indices, mode="clip")).tolist() == clipped


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: rs.take(x, np.array([1.0])), "take: the dtype of indices is float64"),
        (lambda x: rs.take(x, [0.5]), "the dtype of indices is float64"),
        (lambda x: rs.take(x, x > 2), "is bool, expected integers; for a mask"),
        (lambda x: rs.take(x, [True, False], 0), "is bool"),
        (lambda x: rs.take(x, [2**70]), "expected integers of 64 bits"),
        (lambda x: rs.take(x, [[0], [0, 1]]), "ragged"),
        (lambda x: rs.take(x, 6), "indices is 6, expected one from -6 to 5"),
        (lambda x: rs.take(x, [0], 2), "axis has axis 2"),
        (lambda x: rs.take(x, [0], mode="fill"), "mode is 'fill'"),
        (lambda x: rs.take(x[:0], [0], 0, mode="wrap"), "an axis of extent 0"),
        (lambda x: rs.take_along_axis(x, np.array([0])), r"the shape of indices is \(1,\)"),
        (lambda x: rs.take_along_axis(x, np.zeros((3, 1), int)), r"broadcasts against \(2, 3\)"),
        (lambda x: rs.take_along_axis(x, [[0], [3]]), r"take_along_axis: indices\[1, 0\] is 3"),
    ],
)
def test_bad_input(jit, call, message):
    with pytest.raises(rs.ValidationError, match=message):
        call(np.arange(6).reshape(2, 3))


def test_out_may_overlap_the_indices_or_the_input(device):
    table, values = np.arange(3000)[::-1].copy(), np.random.default_rng(0).permutation(3000)
    indices = device.put(values)
    rs.take(device.put(table), indices, out=device.view_of(indices, values[::-1]))
    assert_same(device.get(indices), table[values][::-1])
    x = device.put(table)
    assert_same(device.get(rs.take(x, device.put(values), out=x)), table[values])


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("device", ["cpu", "cpu-streaming"], indirect=True)
def test_nothing_beyond_an_array_is_touched(device, at_end):
    for sample in SAMPLES.values():
        x, indices = (fenced(a.shape, a.dtype, at_end) for a in (sample.x, sample.indices))
        x[...], indices[...] = sample.x, sample.indices
        extent = x.size if sample.axis is None else x.shape[sample.axis]
        indices.flat[0], indices.flat[-1] = extent - 1, 0
        expected = sample._replace(x=x, indices=indices).expected()
        out = fenced(expected.shape, expected.dtype, at_end)
        assert_same(sample.function(indices)(x, out=out), expected)


@pytest.mark.parametrize("shape", [(64,), (64, 5), (64, 200)])
def test_indices_that_change_during_the_call_stay_inside(shape):
    x, indices, stop = fenced(shape, "u2"), np.zeros(20_000, "i8"), threading.Event()
    x[...] = 5

    def spoil():
        while not stop.is_set():
            indices[::7] = 1 << 40
            indices[::7] = -(1 << 20)
            indices[::7] = 63

    thread = threading.Thread(target=spoil)
    thread.start()
    try:
        for _ in range(30):
            try:
                assert (rs.take(x, indices, 0) == 5).all()
            except IndexError:
                assert (rs.take(x, indices, 0, mode="wrap") == 5).all()
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("name", [name for name, s in SAMPLES.items() if s.mode in ("raise", None)])
def test_each_kind_of_kernel_notices_a_bad_index_for_a_new_result(name):
    sample = SAMPLES[name]
    x, indices = fenced(sample.x.shape, sample.x.dtype), sample.indices.astype("i8")
    for at, bad in [(0, 1 << 40), (-1, -(1 << 40)), (indices.size // 2, x.size)]:
        spoiled = indices.copy()
        spoiled.flat[at] = bad
        with pytest.raises(IndexError, match=f"is {bad}, expected"):
            sample.function(spoiled)(x)


def test_new_values_do_not_plan_and_new_sizes_do_not_compile(monkeypatch):
    rng, x = np.random.default_rng(0), random_array((500, 24), "f4")
    internals.forget_code()
    loaded, built = (internals.watch(monkeypatch, event) for event in ("loaded", "built"))
    for _ in range(3):  # A repeat loads the code through which the native entry runs it.
        rs.take(x, rng.integers(0, 500, 300), 0), rs.repeat(x, rng.permutation(500) % 3, 0)
    assert loaded
    assert built
    loaded.clear()
    assert_same(rs.take(x[:400], indices := rng.integers(0, 400, 333), 0), x[indices])
    built.clear()
    indices = np.empty(300, "i8")
    for _ in range(40):
        indices[...], counts = rng.integers(-500, 500, 300), rng.permutation(500) % 3
        assert_same(rs.take(x, indices, 0), x[indices])
        assert_same(rs.repeat(x, counts, 0), x.repeat(counts, 0))
    indices[-1] = 500
    with pytest.raises(IndexError, match=r"take: indices\[299\] is 500"):
        rs.take(x, indices, 0)
    assert loaded == built == []


def test_the_route_follows_the_result_and_not_the_input():
    rs.set_jit("auto")
    table, small = np.zeros((1 << 17, 256), "f4"), np.zeros(256, "f4")
    assert "NumPy's own" in rs.explain(rs.take, table, [1, 2, 3], 0)
    many = np.zeros(40_000_000, "u1")
    assert "generated code" in rs.explain(rs.take, small, many).splitlines()[0]


def test_references(jit):
    x = np.array([["a", None], [1.5, ()]], object)
    out = np.empty((3, 4), object)[:, ::2]
    assert rs.take(x, [1, 0, 1], 0, out=out).tolist() == x[[1, 0, 1]].tolist()
    with pytest.raises(IndexError, match=r"indices\[0\] is 4"):
        rs.take(x, [4])


def test_the_kernel_keeps_its_indices(device):
    x, indices = random_array((30, 17), "f4"), np.array([[16, 0, -3]] * 7)
    expected, kernel = x[:, indices], rs.kernels.Take(indices, 1)
    indices[...] = 99
    plan = kernel.configure(rs.TensorInfo.of(x), device=device.name)
    device.check(pickle.loads(pickle.dumps(plan)).run, x, expected)
    out = device.put(np.zeros(expected.shape, "f4"))
    for part in plan.window.split(2, axis=1):
        plan.run(device.put(x), out=out, window=part)
    assert_same(device.get(out), expected)
    assert "picking from 17" in plan.explain()


def test_the_kernel_reports_bad_indices():
    info = rs.TensorInfo((4, 6), "u1", quantization=rs.Quantization([1.0] * 6, axis=1))
    assert "Take: indices[1] is 4" in rs.kernels.Take([0, 4], 0).validate(info).reason
    assert "float64" in rs.kernels.Take([0.5], 0).validate(info).reason
    assert "quantized along axis 1" in rs.kernels.Take([0], 1).validate(info).reason
    assert rs.kernels.Take([[0, 3]], 0).configure(info).dst.quantization.axis == 2
