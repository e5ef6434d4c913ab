"""`roll`, `repeat`, `split` and `unstack` agree with NumPy on every back end."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support.arrays import (
    DENSE,
    arrays,
    assert_same,
    assert_same_bytes,
    layouts,
    memory_of,
    random_array,
    raw,
)

from .marks import fewer_examples, on_devices
from .samples import numbers


def axes_of(x):
    return st.integers(-x.ndim, x.ndim - 1)


@on_devices("cpu-streaming", "cpu-numpy")
@fewer_examples
@given(arrays(min_rank=1, max_rank=4, max_size=10_000), st.data())
def test_roll(device, x, data):
    count = data.draw(st.integers(1, 3))
    axis = data.draw(st.none() | st.tuples(*[axes_of(x)] * count))
    shift = data.draw(st.integers(-40, 40) | st.tuples(*[st.integers(-2000, 2000)] * count))
    expected = np.roll(raw(x), shift, axis).view(x.dtype)
    device.check(partial(rs.roll, shift=shift, axis=axis), x, expected, data.draw(layouts(x.ndim)))


@on_devices("cpu", "cpu-numpy")
@fewer_examples
@given(arrays(min_rank=1, max_rank=4, max_size=5000), st.data())
def test_repeat(device, x, data):
    axis = data.draw(st.none() | axes_of(x))
    each = np.random.default_rng(0).integers(0, 4, x.size if axis is None else x.shape[axis])
    repeats = data.draw(st.integers(0, 5) | st.sampled_from([each, each.tolist(), [2]]))
    expected = np.repeat(raw(x), repeats, axis).view(x.dtype)
    layout = data.draw(layouts(expected.ndim))
    device.check(partial(rs.repeat, repeats=repeats, axis=axis), x, expected, layout)


def check_parts(device, function, x, expected, out_layouts):
    placed = device.put(x)
    for got, wanted in zip(function(placed), expected, strict=True):
        assert device.get(got).flags.c_contiguous
        assert_same(device.get(got), wanted)
    models = [
        random_array(part.shape, part.dtype, out_layouts[at % len(out_layouts)], at)
        for at, part in enumerate(expected)
    ]
    out = device.put_all(models)
    assert function(placed, out=out) is out
    for got, model, wanted in zip(out, models, expected, strict=True):
        raw(model)[...] = raw(wanted)
        assert_same_bytes(device.memory(got)[0], memory_of(model)[0])


@on_devices("cpu", "cpu-numpy")
@fewer_examples
@given(arrays(min_rank=1, max_rank=3), st.data())
def test_split(device, x, data):
    axis = data.draw(axes_of(x))
    places = st.integers(-x.shape[axis] - 1, x.shape[axis] + 1)
    cuts = data.draw(st.integers(1, 5) | st.lists(places, max_size=3))
    function = partial(rs.split, indices_or_sections=cuts, axis=axis)
    out_layouts = data.draw(st.lists(layouts(x.ndim), min_size=1, max_size=2))
    check_parts(device, function, x, np.array_split(x, cuts, axis), out_layouts)


@pytest.mark.parametrize(
    ("sizes", "cuts"), [([0, 1024], [0]), ([3, 1, 0, 1020], [3, 4, 4]), (400, [400, 800])]
)
def test_split_by_sizes(device, sizes, cuts):
    x = random_array((1024, 160), "f4").T
    expected = np.split(x, cuts, 1)
    check_parts(device, partial(rs.split, sizes=sizes, axis=1), x, expected, [DENSE])


@on_devices("cpu", "cpu-numpy")
@fewer_examples
@given(arrays(min_rank=1, max_rank=3, max_size=2000), st.data())
def test_unstack_into_arrays(device, x, data):
    axis = min(range(x.ndim), key=x.shape.__getitem__)
    x = x[(slice(None),) * axis + (slice(20),)]
    layers = [np.moveaxis(x, axis, 0)[at, ...] for at in range(x.shape[axis])]
    out_layouts = [data.draw(layouts(x.ndim - 1))] * 7 + [data.draw(layouts(x.ndim - 1))]
    check_parts(device, partial(rs.unstack, axis=axis), x, layers, out_layouts)


def test_each_converts(device):
    x = numbers((3, 50, 40), "u1")
    y = x.astype("f4")
    device.check(
        partial(rs.roll, shift=(-3, 5), axis=(1, 2), dtype="f4"), x, np.roll(y, (-3, 5), (1, 2))
    )
    device.check(partial(rs.roll, shift=77, dtype="f4"), x.T, np.roll(y.T, 77))
    device.check(partial(rs.repeat, repeats=2, axis=1, dtype="f4"), x, y.repeat(2, 1))
    device.check(
        partial(rs.repeat, repeats=[2, 0, 3], axis=0, dtype="f4"), x, y.repeat([2, 0, 3], 0)
    )
    check_parts(device, partial(rs.unstack, dtype="f4"), x, list(y), [DENSE])
    split = partial(rs.split, sizes=[10, 30], axis=2, dtype="f4")
    check_parts(device, split, x, np.split(y, [10], 2), [DENSE])


def test_counts_on_the_device(device):
    x, counts = random_array((5, 9), "i2"), np.uint8([1, 0, 200, 2, 100])
    device.check(partial(rs.repeat, repeats=device.put(counts), axis=0), x, x.repeat(counts, 0))


def test_parts_may_overlap_the_input_and_interleave(device):
    host = np.arange(6000).reshape(2, 3000)
    x = device.put(host)
    rs.unstack(x, out=[device.view_of(x, host.reshape(-1)[at::2]) for at in (1, 0)])
    assert_same(device.get(x).reshape(-1, 2), host[::-1].T)


def test_references(jit):
    x, out = np.array(["a", None, 3], object), (np.empty(1, object), np.empty(2, object))
    assert [part.tolist() for part in rs.split(x, [1], out=out)] == [["a"], [None, 3]]
    assert rs.roll(x, 1).tolist() == [3, "a", None]
    assert rs.repeat(x, np.uint8([0, 2, 1])).tolist() == [None, None, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, _: rs.repeat(x, -1), "repeat: repeats is -1, expected at least 0"),
        (lambda x, _: rs.repeat(x, [1, -2], 0), r"repeat: repeats\[1\] is -2"),
        (lambda x, _: rs.repeat(x, [1, 2], 1), "the length of repeats is 2, expected 1 or 3"),
        (lambda x, _: rs.repeat(x, 1.5), "expected an integer"),
        (lambda x, _: rs.repeat(x, [1.0, 2.0], 0), "a vector of integers"),
        (lambda x, _: rs.repeat(x, np.ones((2, 1), int), 0), "a vector of integers"),
        (lambda x, _: rs.repeat(x, [2**62] * 3, 1), "does not overflow"),
        (lambda x, _: rs.repeat(x, 2**62), "does not overflow"),
        (lambda x, _: rs.roll(x, (1, 2, 3), (0, 1)), r"roll: shift is \(1, 2, 3\)"),
        (lambda x, _: rs.roll(x, 1, 2), "axis has axis 2"),
        (lambda x, _: rs.roll(x, 0.5), "shift is 0.5"),
        (lambda x, _: rs.split(x), "split: indices_or_sections is None"),
        (lambda x, _: rs.split(x, 2, sizes=[1, 1]), "given beside sizes"),
        (lambda x, _: rs.split(x, 0), "expected at least 1"),
        (lambda x, _: rs.split(x, 2**40), "the number of results"),
        (lambda x, _: rs.split(x, sizes=[1, 2]), "add up to 2"),
        (lambda x, _: rs.split(x, sizes=[3, -1]), "at least 0"),
        (lambda x, out: rs.unstack(x, out=out), "a list or a tuple of 2 arrays"),
        (lambda x, out: rs.unstack(x, out=[out[0]]), "the length of out is 1, expected 2"),
        (lambda x, out: rs.unstack(x, out=[out[0], out[1, :2]]), r"the shape of out\[1\]"),
        (lambda x, out: rs.unstack(x, out=[out[0], out[0, ::-1]]), "that overlap"),
        (lambda x, out: rs.unstack(x, out=[out[0], out[0]]), "that overlap"),
        (lambda x, out: rs.unstack(x, out=list(out), dtype="f4"), r"the dtype of out\[0\]"),
    ],
)
def test_bad_input(jit, call, message):
    out = np.full((2, 3), -1)
    with pytest.raises(rs.ValidationError, match=message):
        call(np.arange(6).reshape(2, 3), out)
    assert (out == -1).all()


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (rs.kernels.Roll((2, -5), (0, 2)), lambda x: np.roll(x, (2, -5), (0, 2))),
        (rs.kernels.Roll(1234), lambda x: np.roll(x, 1234)),
        (rs.kernels.Repeat(3, 1), lambda x: x.repeat(3, 1)),
        (rs.kernels.Repeat(range(6), 0), lambda x: x.repeat(range(6), 0)),
    ],
)
def test_a_kernel_window_by_window(kernel, reference):
    x = random_array((6, 20, 33), "u2")[:, ::-1]
    plan = kernel.configure(rs.TensorInfo.of(x))
    out = np.zeros(plan.dst.shape, "u2")
    for part in plan.window.split(3, axis=1):
        plan.run(x, out=out, window=part)
    assert_same(out, reference(x))


def test_the_split_kernel():
    x = random_array((6, 20), "f4")
    plan = rs.kernels.Split(axis=1, sizes=(12, 4, 4)).configure(rs.TensorInfo.of(x))
    assert [info.shape for info in plan.dst] == [(6, 12), (6, 4), (6, 4)]
    for _ in range(6):
        for got, expected in zip(plan.run(x), np.split(x, [12, 16], 1), strict=True):
            assert_same(got, expected)
