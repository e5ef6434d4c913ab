"""Each kernel against its definition, for random layouts on both sides."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support import references
from tests.support.arrays import Layout, arrays, assert_same, dtypes, layouts, random_array, shapes


@given(x=arrays(), data=st.data())
def test_transpose(device, x, data):
    axes = data.draw(st.permutations(range(x.ndim)))
    device.check(partial(rs.transpose, axes=axes), x, x.transpose(axes), data.draw(layouts(x.ndim)))


@given(x=arrays(), data=st.data())
def test_reshape(device, x, data):
    shape = list(data.draw(st.permutations(x.shape)))
    if shape and data.draw(st.booleans()):
        shape[data.draw(st.integers(0, len(shape) - 1)) :] = [-1]
    expected = x.reshape(shape)
    device.check(partial(rs.reshape, shape=shape), x, expected, data.draw(layouts(expected.ndim)))


@pytest.mark.parametrize("dtype", ["u1", "f4", "V3", "V100"])
def test_reshape_between_padded_views_with_no_common_factor(device, dtype):
    padded = Layout(padding=(0, 3))
    x = random_array((100, 101), dtype, padded)
    device.check(partial(rs.reshape, shape=(101, 100)), x, x.reshape(101, 100), padded)


@given(shape=shapes(max_rank=3, max_size=3000), dtype=dtypes, data=st.data())
def test_stack(device, shape, dtype, data):
    count = data.draw(st.sampled_from([1, 2, 3, 4, 7, 17, 70]))
    kinds = data.draw(st.lists(layouts(len(shape)), min_size=1, max_size=2))
    x = [random_array(shape, dtype, kinds[at // 3 % len(kinds)], seed=at) for at in range(count)]
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    layout = data.draw(layouts(len(shape) + 1))
    device.check(partial(rs.stack, axis=axis), x, references.stack(x, axis), layout)


@given(
    batch=shapes(max_rank=2, max_size=6),
    size=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    channels=st.integers(1, 40),
    groups=st.integers(1, 3),
    data=st.data(),
)
def test_col2im(device, batch, size, channels, groups, data):
    x = data.draw(arrays((*batch, *[groups] * (groups > 1), size[0] * size[1], channels)))
    expected = references.col2im(x, size, groups)
    layout = data.draw(layouts(expected.ndim))
    device.check(partial(rs.col2im, size=size, groups=groups), x, expected, layout)


@given(b=arrays(min_rank=2, max_rank=4), width=st.none() | st.integers(1, 40), data=st.data())
def test_transpose_1xw(device, b, width, data):
    expected = references.transpose_1xw(b, width or max(1, 16 // b.itemsize))
    device.check(partial(rs.transpose_1xw, width=width), b, expected, data.draw(layouts(b.ndim)))


def test_matrix_transpose_and_copy(device):
    x = random_array((3, 50, 70), "f4", Layout(steps=(1, -1, 2)))
    device.check(rs.matrix_transpose, x, x.swapaxes(1, 2))
    device.check(rs.copy, x, x)
    fortran = rs.copy(device.put(x), order="F")
    assert device.get(fortran).flags.f_contiguous
    assert_same(device.get(fortran), x)


def test_axes_are_reversed_by_default_and_may_be_negative(device):
    x = random_array((5, 6, 7), "i2")
    device.check(rs.transpose, x, x.T)
    device.check(partial(rs.transpose, axes=np.array([-2, 2, 0])), x, x.transpose(1, 2, 0))
