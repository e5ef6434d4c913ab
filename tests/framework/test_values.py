"""TensorInfo, Quantization and Window."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support.arrays import memory_of


def test_an_info_is_a_frozen_value():
    info = rs.TensorInfo([2, 3], np.float32)
    assert (info.shape, info.strides, info.offset, info.nbytes) == ((2, 3), (12, 4), 0, 24)
    alike = [rs.TensorInfo.of(np.zeros((2, 3), "f4")), pickle.loads(pickle.dumps(info))]
    assert {info, *alike} == {info}
    with pytest.raises(AttributeError):
        info.shape = (6,)
    assert rs.TensorInfo(2, "bfloat16").nbytes == 4


def test_empty_allocates_the_padding_and_returns_the_valid_region():
    info = rs.TensorInfo((3, 5), "i2", padding=[(1, 2), (3, 4)])
    assert (info.strides, info.offset, info.nbytes) == ((24, 2), 30, 144)
    array = rs.empty(info)
    memory, offset = memory_of(array)
    assert (array.shape, array.strides) == (info.shape, info.strides)
    assert offset >= info.offset
    assert memory.size - offset >= info.nbytes - info.offset


def test_an_empty_tensor_with_padding():
    assert rs.empty(rs.TensorInfo((0, 0), "f4", padding=[(20, 0), (30, 0)])).shape == (0, 0)


def test_negative_strides_give_an_offset():
    info = rs.TensorInfo.of(np.zeros((3, 4), "f4")[::-1, ::2])
    assert (info.strides, info.offset, info.nbytes) == ((-16, 8), 32, 44)
    assert rs.empty(info).strides == info.strides


@pytest.mark.parametrize(
    "make",
    [
        lambda: rs.TensorInfo((-1,), "f4"),
        lambda: rs.TensorInfo((2**40, 2**40), "f4"),
        lambda: rs.TensorInfo((2,), "no such type"),
        lambda: rs.TensorInfo((2,), None),
        lambda: rs.TensorInfo((2,), "f4", strides=(4, 4)),
        lambda: rs.TensorInfo((3,), "f4", strides=(2**62,)),
        lambda: rs.TensorInfo((2,), "f4", strides=(4,), padding=[(0, 0)]),
        lambda: rs.TensorInfo((2,), "f4", padding=[(0, -1)]),
        lambda: rs.TensorInfo((2,), "f4", padding=3),
        lambda: rs.TensorInfo((2,), "i1", quantization=rs.Quantization([1, 2, 3], axis=0)),
        lambda: rs.TensorInfo((2,), "i1", quantization=rs.Quantization([1, 2], axis=1)),
        lambda: rs.Quantization([1, 2]),
        lambda: rs.Quantization("1"),
        lambda: rs.Quantization(1j),
        lambda: rs.Quantization(10**400),
        lambda: rs.TensorInfo(3, "S"),
        lambda: rs.Window([range(2**70)]),
        lambda: rs.Quantization(float("nan")),
        lambda: rs.Quantization([1, 2], [0, 0, 0], axis=0),
        lambda: rs.Window([(0, 3)]),
        lambda: rs.Window([range(3, 0, -1)]),
        lambda: rs.Window([range(3)]).split(0),
        lambda: rs.Window([range(3)]).split(2, axis=1),
        lambda: rs.empty((2, 3)),
        lambda: rs.set_num_threads(0),
    ],
)
def test_bad_values(make):
    with pytest.raises(rs.ValidationError, match="expected"):
        make()


sides = st.builds(range, st.integers(0, 3), st.integers(0, 9), st.integers(1, 3))


@given(st.lists(sides, max_size=3), st.integers(1, 12))
def test_a_split_covers_the_window_once(ranges, n):
    window = rs.Window(ranges)
    parts = window.split(n)
    assert len(parts) <= n
    assert all(list(part) for part in parts)
    assert sorted(point for part in parts for point in part) == list(window)
    assert np.zeros((9,) * len(ranges))[window.slices].size == len(list(window))
