"""The other moves against NumPy, einops and their definitions, for random layouts on both sides."""

from functools import partial

import einops
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import restride as rs
from tests.kernels.test_windows import check_window
from tests.support import references
from tests.support.arrays import (
    Layout,
    arrays,
    assert_same,
    dtypes,
    layouts,
    random_array,
    raw,
    shapes,
)

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


def check(device, function, kernel, x, expected, data, **options):
    """As a function, or as a kernel on a window."""
    if expected.size and not options and data.draw(st.integers(0, 3)) == 3:
        check_window(device, kernel, x, expected, data)
    else:
        device.check(function, x, expected, data.draw(layouts(expected.ndim)), False, **options)


@pytest.mark.parametrize(
    ("shape", "pattern", "sizes"),
    [
        ((4, 32, 48, 3), "b (h p) (w q) c -> b (h w) (p q c)", {"p": 4, "q": 8}),
        ((2, 12, 20, 30), "b (c r s) h w -> b c (h r) (w s)", {"r": 2, "s": 2}),
        ((6, 5, 1, 70), "(a b) ... () w -> w 1 (... a) b", {"b": 3}),
        ((6, 20, 30), "a b c -> (a b) c", {}),
        ((6, 20, 30), "(a out) b (tensor c) -> a (out b tensor) c", {"out": 2, "tensor": 5}),
        ((6, 20, 30), "a b c -> a b c", {}),
    ],
)
def test_rearrange(device, shape, pattern, sizes):
    x = random_array(shape, "u2")
    renamed = {name.replace("tensor", "t"): size for name, size in sizes.items()}
    expected = einops.rearrange(x, pattern.replace("tensor", "t"), **renamed)
    padded = Layout(padding=(1,) * expected.ndim)

    def function(x, out=None):
        return rs.rearrange(x, pattern, sizes=sizes, out=out)

    device.check(function, x, expected, padded)
    rows = [row.copy(order="F") if at % 3 == 2 else row for at, row in enumerate(x)]
    device.check(function, rows, expected, fresh=False)


@given(shape=shapes(1, 3, 3000), dtype=dtypes, data=st.data())
def test_concat(device, shape, dtype, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    lengths = data.draw(st.lists(st.sampled_from([0, 1, 1, 3, 3, 20]), min_size=1, max_size=4))
    x = [data.draw(arrays((*shape[:axis], n, *shape[axis + 1 :]), dtype)) for n in lengths]
    axis = data.draw(st.sampled_from([axis, axis - len(shape), None]))
    expected = np.concatenate([raw(item) for item in x], axis).view(dtype)
    check(device, partial(rs.concat, axis=axis), rs.kernels.Concat(axis), x, expected, data)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("channels", [(3, 1), (1, 2), (2, 3, 2)])
def test_concat_of_channels(device, dtype, channels):
    x = [random_array((70, 131, n), dtype, seed=at) for at, n in enumerate(channels)]
    device.check(partial(rs.concat, axis=-1), x, np.concatenate(x, -1), Layout(offset=4))


@given(x=arrays(min_rank=1, max_rank=3, max_size=4000), data=st.data())
def test_unstack(device, x, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    results = rs.unstack(device.put(x), axis)
    assert isinstance(results, tuple)
    layers = np.moveaxis(x, axis, 0)
    assert len(results) == len(layers)
    for at, result in enumerate(results):
        assert device.get(result).flags.c_contiguous
        assert_same(device.get(result), layers[at, ...])


@given(x=arrays(), data=st.data())
def test_flip(device, x, data):
    axis = data.draw(st.none() | st.permutations(range(x.ndim)).map(lambda axes: tuple(axes[:2])))
    expected = np.flip(x, axis) if x.ndim else x
    check(device, partial(rs.flip, axis=axis), rs.kernels.Flip(axis), x, expected, data)


@given(
    x=arrays(max_rank=3, max_size=500), reps=st.lists(st.integers(0, 5), max_size=3), data=st.data()
)
def test_tile(device, x, reps, data):
    expected = np.tile(raw(x), reps).view(x.dtype)
    check(device, partial(rs.tile, reps=reps), rs.kernels.Tile(reps), x, expected, data)


@given(x=arrays(min_rank=1, max_rank=3, max_size=3000), mode=st.sampled_from(MODES), data=st.data())
def test_pad(device, x, mode, data):
    pairs = st.tuples(*[st.sampled_from([0, 0, 1, 3, 11])] * 2)
    widths = [data.draw(pairs) if at < 2 else (0, 0) for at in range(x.ndim)][::-1]
    positions = np.pad(np.arange(1, x.size + 1).reshape(x.shape), widths, mode)
    expected = np.concatenate([np.zeros(1, raw(x).dtype), raw(x).ravel()])[positions].view(x.dtype)
    function = partial(rs.pad, pad_width=widths, mode=mode)
    check(device, function, rs.kernels.Pad(widths, mode), x, expected, data)


@pytest.mark.parametrize("dtype", ["i1", ">f4", "c16"])
@pytest.mark.parametrize("values", [7, (1, 2), ((1, 2), (3, 4), (5, 6))])
def test_pad_with_constants(device, dtype, values):
    x, widths = np.arange(3 * 20 * 30).reshape(3, 20, 30).astype(dtype), ((1, 0), (2, 1), (1, 3))
    expected = np.pad(x, widths, constant_values=values)
    device.check(
        partial(rs.pad, pad_width=widths, constant_values=values), x, expected, Layout(offset=8)
    )


def test_wrap_by_more_than_the_axis(device):
    expected = np.array([3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1])
    device.check(partial(rs.pad, pad_width=(5, 2), mode="wrap"), np.arange(4), expected)


@st.composite
def geometries(draw):
    rank = draw(st.sampled_from([1, 2, 2, 3]))

    def per_axis(values):
        return tuple(draw(st.sampled_from(values)) for _ in range(rank))

    spatial = per_axis({1: [1, 9, 300], 2: [1, 4, 13, 40], 3: [2, 5, 9]}[rank])
    geometry = {
        "kernel_size": per_axis([1, 2, 3, 3, 5, 20][: 7 - rank]),
        "stride": per_axis([1, 1, 2, 3, 4]),
        "padding": per_axis([(0, 0), (1, 1), (0, 2), (4, 3)]),
        "dilation": per_axis([1, 1, 2, 3]),
    }
    sides = zip(spatial, *geometry.values(), strict=True)
    assume(all(n + sum(p) > (k - 1) * d for n, k, _, p, d in sides))
    return (draw(st.integers(1, 2)), draw(st.sampled_from([1, 3, 8])), *spatial), geometry


@given(case=geometries(), data=st.data())
def test_unfold(device, case, data):
    shape, geometry = case
    x = data.draw(arrays(shape))
    expected = references.unfold(x, **geometry)
    check(device, partial(rs.unfold, **geometry), rs.kernels.Unfold(**geometry), x, expected, data)


@given(case=geometries(), layout=st.sampled_from(["NCHW", "NHWC"]), data=st.data())
def test_im2col(device, case, layout, data):
    shape, geometry = case
    x = data.draw(arrays(shape, data.draw(st.sampled_from(["u1", "f4", "c16"]))))
    columns = references.unfold(x, **geometry, fill=9)
    if layout == "NHWC":
        columns = einops.rearrange(columns, "n (c k) l -> n (k c) l", c=shape[1])
        x = np.moveaxis(x, 1, -1).copy()
    options = geometry | {"layout": layout, "fill": 9}
    check(device, partial(rs.im2col, **options), rs.kernels.Im2Col(**options), x, columns.mT, data)


@given(
    case=geometries(),
    dtype=st.sampled_from(["f4", "f2", "bfloat16", ">f8", "i1", "u8", "?"]),
    data=st.data(),
)
def test_fold(device, case, dtype, data):
    shape, geometry = case
    x = data.draw(arrays(references.unfold(np.zeros(shape, "u1"), **geometry).shape, dtype))
    if x.dtype.kind not in "iu":
        x[...] = np.random.default_rng(0).normal(size=x.shape).round(1 + 3 * (dtype != "?"))
    options = geometry | {"output_size": shape[2:]}
    check(
        device,
        partial(rs.fold, **options),
        rs.kernels.Fold(**options),
        x,
        references.fold(x, **options),
        data,
    )


@pytest.mark.parametrize("kernel", [2, 3])
def test_fold_adds_from_plus_zero(device, kernel):
    x = np.full((1, kernel * kernel, 50 * 50), -0.0, "f4")
    size = (98 + kernel,) * 2
    function = partial(rs.fold, output_size=size, kernel_size=kernel, stride=2)
    device.check(function, x, np.zeros((1, 1, *size), "f4"))


@given(a=arrays(min_rank=2, max_rank=3), height=st.sampled_from([1, 4, 4, 6, 16]), data=st.data())
def test_interleave(device, a, height, data):
    function, expected = (
        partial(rs.interleave_4x4, height=height),
        references.transpose_1xw(a.mT, height),
    )
    check(device, function, rs.kernels.Interleave4x4(height), a, expected, data)


def test_empty_inputs_with_padding(device):
    x = np.empty((2, 3, 0), "f4")
    device.check(partial(rs.pad, pad_width=1, constant_values=2), x, np.full((4, 5, 2), 2, "f4"))
    device.check(partial(rs.unfold, kernel_size=2, padding=2), x, np.zeros((2, 6, 3), "f4"))
    assert rs.unstack(device.put(x), 2) == ()
