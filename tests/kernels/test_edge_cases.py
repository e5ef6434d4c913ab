"""The kinds of fault that libraries like this one have had, on every back end."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import restride as rs
from tests.support import references
from tests.support.arrays import Layout, assert_same, memory_of, random_array, raw

RECORD = np.dtype([("tag", "u1"), ("value", "f8"), ("rest", "u2", 2)])
ALIGNED_RECORD = np.dtype([("tag", "u1"), ("value", "f8")], align=True)


@pytest.mark.parametrize(
    "view",
    [
        random_array((70, 90), "f4")[:, ::-1],
        random_array((70, 90), "u1")[::-2, ::-3],
        np.broadcast_to(random_array((1, 1), "i2"), (64, 2)),
        np.broadcast_to(random_array((300, 1), "u1"), (300, 40)),
        np.broadcast_to(random_array((1, 3), "f4"), (500, 3)),
        random_array((60, 50), RECORD)["value"],
        sliding_window_view(random_array((900,), "u1"), 5),
        sliding_window_view(random_array((40, 50), "f4"), (3, 3)),
    ],
)
def test_unusual_strides(device, view):
    device.check(rs.transpose, view, view.T)
    device.check(rs.copy, view, view)
    device.check(partial(rs.reshape, shape=-1), view, view.reshape(-1))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 1, 1, 0), (3, 0, 2, 1)),
        ((40, 50, 1), (2, 0, 1)),
        ((), ()),
        ((1,), (0,)),
        ((0, 3), (1, 0)),
    ],
)
def test_empty_unit_and_0d(device, shape, axes):
    x = random_array(shape, "f4")
    device.check(partial(rs.transpose, axes=axes), x, x.transpose(axes))
    device.check(rs.stack, [x, x], np.stack([x, x]))


def test_empty_geometry(device):
    x = random_array((3, 0, 5), "f4")
    device.check(partial(rs.col2im, size=(0, 7)), x, np.empty((3, 5, 0, 7), "f4"))
    device.check(rs.transpose_1xw, x, np.empty((3, 2, 0), "f4"))
    device.check(partial(rs.reshape, shape=(5, -1, 2)), x, np.empty((5, 0, 2), "f4"))


def test_stack_of_one_transposed_matrix(device):
    x = random_array((40, 50), "f4").T
    device.check(rs.stack, [x], x[None])


def test_rank_64(device):
    x = random_array((1,) * 54 + (2,) * 10, "u2")
    device.check(rs.transpose, x, x.T)


def test_direction(device):
    x = random_array((20, 20, 20), "i4")
    device.check(partial(rs.transpose, axes=(1, 2, 0)), x, x.transpose(1, 2, 0))


def test_every_alignment(device):
    for offset in range(1, 64):
        x = random_array((41, 37), "f8", Layout(offset=offset))
        device.check(rs.transpose, x, x.T, Layout(offset=offset * 5 % 64), fresh=False)


@pytest.mark.parametrize(
    "carve",
    [
        lambda x: (x, x.T),
        lambda x: (x, x),
        lambda x: (x[:-1, :-1], x[1:, 1:]),
        lambda x: (x[:, ::2].T, x[:, 1::2].T[:, ::-1].T),
    ],
)
def test_an_overlapping_out_is_as_if_copied_first(device, carve):
    model = random_array((120, 120), "f4")
    placed = device.put(model)
    src, out = (device.view_of(placed, part) for part in carve(model))
    assert rs.transpose(src, out=out) is out
    src, out = carve(raw(model))
    out[...] = src.T.copy()
    assert_same(device.memory(placed)[0], memory_of(model)[0])


@pytest.mark.parametrize("count", [4, 120])
def test_stack_into_its_own_inputs(device, count):
    model = random_array((count, 50), "u2")
    placed = device.put(model)
    rs.stack([device.view_of(placed, row) for row in model[::-1]], out=placed)
    assert_same(device.get(placed), model[::-1])


@pytest.mark.parametrize(
    ("bits", "dtype"),
    [
        (np.array([0x7F800001, 0xFFC12345, 1, 0x80000000], "u4"), "f4"),
        (np.array([0x7FF0000000000001, 1], "u8"), "f8"),
        (np.array([0x7C01, 1], "u2"), "f2"),
        (np.array([1, 0x807F, 0x7F81], "u2"), ml_dtypes.bfloat16),
        (np.arange(256, dtype="u1"), ml_dtypes.float8_e4m3fn),
        (np.arange(5, 10, dtype="u1"), bool),
        (np.array([0x0100807F, 7], "u4"), ">f4"),
        (np.array([-(2**63), 5], "i8"), "M8[ns]"),
        (np.arange(65, 77, dtype="u4"), "U3"),
        (np.arange(32, dtype="u1"), np.longdouble),
    ],
)
def test_bits_are_kept(device, bits, dtype):
    x = np.tile(bits, (33, 12)).view(dtype)
    device.check(rs.transpose, x, x.T)
    device.check(partial(rs.stack, axis=1), [x, x[::-1]], references.stack([x, x[::-1]], 1))


def test_the_padding_of_records_is_kept(device):
    x = random_array((9, 8), ALIGNED_RECORD)
    assert_same(device.get(rs.transpose(device.put(x))), x.T)
    assert_same(device.get(rs.copy(device.put(x.T))), x.T)


def test_fills_that_differ_only_in_their_bits():
    for fill in (float("nan"), -float("nan"), 0.0, -0.0):
        assert_same(rs.pad(np.zeros(1), 1, constant_values=fill), np.array([fill, 0, fill]))
