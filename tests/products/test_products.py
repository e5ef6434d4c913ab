"""matmul and conv2d against float64."""

import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import restride as rs
from tests.support import internals, references
from tests.support.arrays import DENSE, assert_same_bytes, layouts, memory_of, random_array

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SIDES = st.sampled_from([0, 1, 2, 5, 6, 7, 13, 16, 17, 33, 100, 401])


def normal(shape, layout=DENSE, seed=0):
    x = random_array(shape, "f4", layout)
    x[...] = np.random.default_rng(seed).normal(size=shape)
    return x


def assert_close(got, expected):
    assert (got.shape, got.dtype) == (np.shape(expected), np.float32)
    assert np.linalg.norm(got - expected) <= 1e-5 * max(np.linalg.norm(expected), 1)


def check(function, expected, layout):
    assert_close(function(), expected)
    out, model = (random_array(expected.shape, "f4", layout) for _ in range(2))
    assert function(out=out) is out
    assert_close(out, expected)
    model[...] = out
    assert_same_bytes(memory_of(out)[0], memory_of(model)[0])


def convolved(x, weight, groups=1, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1)):
    columns = references.unfold(x.astype("f8"), weight.shape[2:], stride, padding, dilation)
    columns = columns.reshape(len(x), groups, -1, columns.shape[2])
    rows = (x.shape[2] + sum(padding[0]) - (weight.shape[2] - 1) * dilation[0] - 1) // stride[0] + 1
    result = weight.astype("f8").reshape(groups, -1, columns.shape[2]) @ columns
    return result.reshape(len(x), len(weight), rows, -1)


@given(m=SIDES, k=SIDES, n=SIDES, packed=st.booleans(), small_buffers=st.booleans(), data=st.data())
def test_matmul(m, k, n, packed, small_buffers, data):
    a_shape = data.draw(st.sampled_from([(m, k), (m, k), (k,), (3, m, k), (2, 1, m, k)]))
    b_shape = data.draw(st.sampled_from([(k, n), (k, n), (k,), (3, k, n)]))
    a, b = (normal(s, data.draw(layouts(len(s))), at) for at, s in enumerate((a_shape, b_shape)))
    expected = np.asarray(a.astype("f8") @ b)
    bias = data.draw(st.sampled_from([None, normal(expected.shape[-1:]), normal(expected.shape)]))
    function = partial(rs.matmul, a, rs.pack(b) if packed else b, bias=bias)
    with pytest.MonkeyPatch.context() as patch:
        if small_buffers:
            internals.tune(patch, matmul_buffer_bytes=20_000, matmul_depth=150)
        check(
            function,
            np.asarray(expected + (0 if bias is None else bias)),
            data.draw(layouts(expected.ndim)),
        )


def test_a_large_ragged_product():
    a, b = normal((301, 1100)), normal((1100, 533), seed=1)
    assert_close(rs.matmul(a, b), a.astype("f8") @ b)


@given(layout=st.sampled_from(["NCHW", "NHWC"]), groups=st.sampled_from([1, 1, 3]), data=st.data())
def test_conv2d(layout, groups, data):
    def pair(*values):
        return data.draw(st.tuples(*[st.sampled_from(values)] * 2))

    size, kernel, (inputs, outputs) = pair(1, 7, 12, 30), pair(1, 2, 3, 5), pair(1, 3, 20)
    window = {
        "stride": pair(1, 2, 3),
        "padding": pair((0, 0), (1, 1), (6, 2)),
        "dilation": pair(1, 2),
    }
    sides = zip(size, kernel, window["padding"], window["dilation"], strict=True)
    assume(all(n + sum(p) > (k - 1) * d for n, k, p, d in sides))
    x = normal((data.draw(st.integers(1, 3)), inputs * groups, *size), data.draw(layouts(4)))
    weight, bias = normal((outputs * groups, inputs, *kernel), seed=1), normal((outputs * groups,))
    expected = convolved(x, weight, groups, **window) + bias[:, None, None]
    if layout == "NHWC":
        x, expected = np.moveaxis(x, 1, 3).copy(), np.moveaxis(expected, 1, 3)
    filters = rs.pack_filters(weight, groups) if data.draw(st.booleans()) else weight
    function = partial(rs.conv2d, x, filters, bias, groups=groups, layout=layout, **window)
    with pytest.MonkeyPatch.context() as patch:
        internals.set_convolution_block(patch, data.draw(st.sampled_from([4 << 20, 10_000])))
        check(function, expected, data.draw(layouts(4)))


def assert_same_specials(got, expected):
    finite = np.isfinite(expected)
    assert 0 < finite.sum() < finite.size
    assert np.array_equal(got[~finite], expected[~finite], equal_nan=True)
    assert_close(got[finite], expected[finite])


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_the_zeros_of_a_panel_meet_no_infinity(special):
    a, b = normal((13, 21)), normal((21, 19), seed=1)
    a[12, 3] = b[20, 18] = special
    assert_same_specials(rs.matmul(a, b), np.einsum("mk,kn->mn", a.astype("f8"), b))
    x, weight = normal((1, 3, 7, 7)), normal((5, 3, 3, 3), seed=1)
    x[0, 1, 6, 6] = special
    assert_same_specials(
        rs.conv2d(x, weight, padding=1), convolved(x, weight, padding=[(1, 1)] * 2)
    )


def test_out_may_be_an_input():
    a, b = normal((100, 100)), normal((100, 100), seed=1)
    expected = a.astype("f8") @ b + b
    assert_close(rs.matmul(a, b, bias=b, out=b), expected)


@pytest.mark.huge
def test_the_workspace_does_not_grow_with_the_batch():
    x, filters = np.ones((48, 32, 56, 56), "f4"), rs.pack_filters(np.ones((16, 32, 3, 3), "f4"))
    tracemalloc.start()
    y = rs.conv2d(x, filters, padding=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Three buffers and the output each take 2 MiB more to align. All patches would take 165 MiB.
    assert peak - y.nbytes < 40 << 20
    assert (y[:, :, 1:-1, 1:-1] == 288).all()


def test_bad_input():
    a, x, weight = normal((4, 6)), normal((1, 6, 5, 5)), normal((4, 3, 3, 3))
    for call, message in [
        (lambda: rs.matmul(a, a), r"matmul: the shape of b is \(4, 6\), expected 6 rows"),
        (lambda: rs.matmul(a.astype("f8"), a.T), "the dtype of a is float64, expected float32"),
        (lambda: rs.matmul(a[0, 0], a), "at least 1 axes"),
        (lambda: rs.matmul(normal((2, 4, 6)), normal((3, 6, 4))), "a batch that fits"),
        (lambda: rs.matmul(a, a.T, bias=a[0]), "the shape of bias"),
        (lambda: rs.matmul(a, a.T, out=a), "the shape of out"),
        (lambda: rs.conv2d(x, weight), "conv2d: .* NCHW with 3 channels"),
        (lambda: rs.conv2d(x, weight, groups=3), "a multiple of 3"),
        (lambda: rs.conv2d(x, weight, groups=2, dilation=3), "fits the padded input"),
        (lambda: rs.conv2d(x, rs.pack_filters(weight), groups=2), "as the filters were packed"),
    ]:
        with pytest.raises(rs.ValidationError, match=message):
            call()
    with pytest.raises(TypeError, match="cannot be stored"):
        pickle.dumps(rs.pack(a))
