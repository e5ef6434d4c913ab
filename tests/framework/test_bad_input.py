"""Errors name the operation and the cause, and come before the first write."""

import array
import collections

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import restride as rs

ENDLESS = []
ENDLESS += [ENDLESS, ENDLESS]


@pytest.fixture(params=[4, 200], ids=["small", "large"])
def x(request, jit):
    return np.ones((request.param, 60), "f4")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: rs.transpose(x, (0.0, 1)), r"transpose: axes is \(0.0, 1\), expected an int"),
        (lambda x: rs.matrix_transpose(x[0]), r"matrix_transpose: .* x is \(60,\), expected at"),
        (lambda x: rs.copy(x, order="K"), "copy: order is 'K', expected 'C' or 'F'"),
        (lambda x: rs.reshape(x, (7, -1)), r"reshape: shape is \(7, -1\), expected one that"),
        (lambda x: rs.reshape(x, (-1, -1)), "at most one -1"),
        (lambda x: rs.reshape(x, (-2, 60)), "at least -1"),
        (lambda x: rs.reshape(x[:0], (0, -1)), "holds the 0 elements"),
        (lambda x: rs.reshape(x[:0], (0, 2**62, 4)), "overflow"),
        (lambda x: rs.reshape(x, (1,) * 64 + (-1,)), "at most 64"),
        (lambda x: rs.stack([]), "stack: arrays is empty"),
        (lambda x: rs.stack([x, x[1:]]), "the shape of input 1"),
        (lambda x: rs.stack([x] * 99 + [x.astype(">f4")]), "the dtype of input 99 is >f4"),
        (lambda x: rs.col2im(x, (3, 3)), r"col2im: .* expected 9 on axis -2"),
        (lambda x: rs.col2im(x, 4), r"size is \(4,\), expected \(height, width\)"),
        (lambda x: rs.col2im(x, (-2, -2)), "at least 0"),
        (lambda x: rs.col2im(x[None], (1, len(x)), groups=2), "2 on axis -3"),
        (lambda x: rs.col2im(x, (1, len(x)), groups=0), "groups is 0, expected at least 1"),
        (lambda x: rs.transpose_1xw(x, width=0), "transpose_1xw: width is 0"),
        (lambda x: rs.transpose_1xw(x, width=2**62), "overflow"),
        (lambda x: rs.copy([[1, 2], [3]]), "ragged"),
        (lambda x: rs.copy(ENDLESS), "endless"),
        (lambda x: rs.rearrange(x, "a b c -> c b a"), "rearrange: pattern .* expected 3 dims"),
        (lambda x: rs.rearrange(x, "a (b c) -> c b a", c=7), "can't divide axis of length 60"),
        (lambda x: rs.rearrange(x, "a (b c) -> c b a", c=0), "rearrange: pattern"),
        (lambda x: rs.rearrange(x, "a (b c) -> c b a", c=1.5), "c is 1.5, expected an integer"),
        (lambda x: rs.rearrange(x, "a b"), "rearrange: pattern is 'a b'"),
        (lambda x: rs.rearrange(x, None), "pattern is None"),
        (lambda x: rs.concat([x, x[:, 1:]]), "concat: the shape of input 1"),
        (lambda x: rs.concat([x[0, 0], x[0, 0]]), "the rank is 0"),
        (lambda x: rs.unstack(x, 2), "unstack: axis has axis 2"),
        (lambda x: rs.flip(x, (0, -2)), "no axis twice"),
        (lambda x: rs.tile(x, -1), "tile: reps"),
        (lambda x: rs.tile(x, (2**40, 2**40)), "overflow"),
        (lambda x: rs.pad(x, -1), "pad: pad_width is -1"),
        (lambda x: rs.pad(x, [(1, 1)] * 3), "a pair for each of 2 axes"),
        (lambda x: rs.pad(x, 2**63 - 2), "overflow"),
        (lambda x: rs.pad(x, 1, "mean"), "mode is 'mean'"),
        (lambda x: rs.pad(x[:0], 1, "reflect"), "axis 0 of x is empty"),
        (lambda x: rs.pad(x, 1, constant_values=1e40), "a value that float32 can hold"),
        (lambda x: rs.pad(x, 1, constant_values=1j), "a value that float32 can hold"),
        (lambda x: rs.pad(x.view("u1"), 1, constant_values=-1), "a value that uint8 can hold"),
        (lambda x: rs.pad(x.view("i4"), 1, constant_values=0.5), "a value that int32 can hold"),
        (lambda x: rs.pad(x.view("S4"), 1, constant_values=b"too long"), "can hold"),
        (lambda x: rs.pad(x.view("u2,u2"), 1, constant_values=1.5), "can hold"),
        (lambda x: rs.unfold(x, 3), "unfold: .* a batch axis"),
        (lambda x: rs.unfold(x[None], 63, padding=1), r"fits the padded input, \(62,\)"),
        (lambda x: rs.unfold(x[None], (3, 3, 3)), "kernel_size .* 1 spatial axes"),
        (lambda x: rs.unfold(x[None], 3, stride=0), "stride"),
        (lambda x: rs.unfold(x[None], 3, padding=2**63 - 1), "overflow"),
        (lambda x: rs.fold(x[None], (4, 8), 2), r"fold: .* expected \(N, C \* 4, 21\)"),
        (lambda x: rs.fold(x[None].view("S4"), 60, 1), "numbers"),
        (lambda x: rs.im2col(x[None], 1, layout="CHW"), "im2col: layout"),
        (lambda x: rs.interleave_4x4(x, height=0), "height is 0"),
        (lambda x: rs.copy(x.view("c8"), dtype="f4"), "imaginary part"),
        (lambda x: rs.copy(x, dtype=ml_dtypes.int4), "whole bytes"),
        (lambda x: rs.copy(x, dtype="U3"), "numbers"),
        (lambda x: rs.copy(x, dtype="f2", out=x.copy()), "the dtype of out"),
        (lambda x: rs.normalize(x, mean=[1, 2, 3]), r"normalize: the shape of mean is \(3,\)"),
        (lambda x: rs.normalize(x, std=1j), "the dtype of std"),
        (lambda x: rs.quantize(x, [1, 2], axis=1), r"the shape of scale is \(2,\), expected \(60"),
        (lambda x: rs.quantize(x, [1, 2]), "no axis is given"),
        (lambda x: rs.quantize(x, 1, dtype="f2"), "an integer or a float8"),
        (lambda x: rs.quantize(x, 1, 2, dtype="float8_e5m2"), "zero_point is 2, expected 0"),
        (lambda x: rs.dequantize(x, 1, block_size=4), "block_size"),
        (lambda x: rs.dequantize(x, x[:, :8], axis=1, block_size=7), r", 9\), or one number"),
    ],
)
def test_bad_arguments(x, call, message):
    with pytest.raises(rs.ValidationError, match=message):
        call(x)


@pytest.mark.parametrize("axes", [(0, 2), (0, 0), (0,), (-3, 0), (0, 2**70), (0, 2**32 + 1)])
def test_a_bad_axis_is_numpy_s_error_too(x, axes):
    with pytest.raises(np.exceptions.AxisError, match=r"^transpose: axes") as caught:
        rs.transpose(x, axes)
    assert isinstance(caught.value, rs.ValidationError)


@pytest.mark.parametrize(
    "value",
    [
        None,
        "text",
        {1: 2},
        {1},
        np.ma.zeros(3),
        [np.zeros(2)],
        [["a"]],
        [None],
        object(),
        np.float32,
    ],
)
def test_not_an_array(value):
    with pytest.raises(TypeError, match=r"^copy: x is"):
        rs.copy(value)
    with pytest.raises(TypeError, match=r"^stack: arrays\[60\] is"):
        rs.stack([np.zeros(3)] * 60 + [value])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda out: out[1:], "the shape of out"),
        (lambda out: out.view("i4"), "the dtype of out is int32, expected float32"),
        (lambda out: out.view(">f4"), "the dtype of out"),
        (lambda out: as_strided(out, writeable=False), "read-only"),
        (lambda out: as_strided(out, strides=(0, 4)), "overlaps itself"),
        (lambda out: as_strided(out, strides=(8, 4)), "overlaps itself"),
        (lambda out: as_strided(out, strides=(240, 2)), "overlaps itself"),
    ],
)
def test_a_bad_out_is_left_unwritten(x, spoil, message):
    out = np.zeros_like(x)
    with pytest.raises(rs.ValidationError, match=message):
        rs.copy(x, out=spoil(out))
    assert not out.any()


def test_an_out_whose_axes_interleave_without_overlap_is_fine():
    out = as_strided(np.zeros(20, "u1"), (3, 2), (2, 3))
    assert rs.copy(np.arange(6, dtype="u1").reshape(3, 2), out=out).ravel().tolist() == [*range(6)]


def test_a_record_out_with_gaps_is_refused():
    table = np.zeros(5, [("a", "i4"), ("b", "i4"), ("c", "i4")])
    with pytest.raises(rs.ValidationError, match="gaps"):
        rs.copy(np.ones(5, table.dtype)[["a", "c"]], out=table[["a", "c"]])


@pytest.mark.parametrize("out", [[0.0], np.ma.zeros(1), np.float64(0)])
def test_an_out_that_is_no_array(out):
    with pytest.raises(TypeError, match="out is"):
        rs.copy(np.zeros(1), out=out)


def test_what_counts_as_an_array(tmp_path):
    assert rs.transpose([[1, 2], (3, 4.5)]).tolist() == [[1, 3], [2, 4.5]]
    assert rs.copy(np.float32(2)).dtype == np.float32
    assert rs.copy(array.array("h", [1, 2])).dtype == np.int16
    assert rs.reshape(bytearray(b"abcd"), (2, 2)).tolist() == [[97, 98], [99, 100]]
    assert rs.stack([[1, 2], [3, 4]], 1).tolist() == [[1, 3], [2, 4]]
    assert rs.stack(np.eye(2, 3), 1).shape == (3, 2)
    assert rs.stack(collections.deque([np.eye(2)])).shape == (1, 2, 2)
    mapped = np.memmap(tmp_path / "file", "u1", "w+", shape=(2, 2))
    assert type(rs.transpose(mapped)) is np.ndarray
    assert rs.copy(np.ones((2, 2), "u1"), out=mapped) is mapped
    assert mapped.all()


def test_the_result_is_never_a_view(x):
    for result in (rs.copy(x), rs.reshape(x, -1), rs.transpose(x, (0, 1)), rs.stack([x])):
        assert not np.shares_memory(result, x)
        assert result.flags.writeable
