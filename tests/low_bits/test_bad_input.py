"""Each mistake gets its own error, on both routes, before anything is written."""

import dataclasses
import pickle
import re

import ml_dtypes
import numpy as np
import pytest
import torch

import restride as rs

from .samples import AWQ, FLOAT4, GPTQ, NF4, ONNX, Q4_0

X, BYTES = np.ones((4, 32), "f4"), np.ones((4, 8), "u1")
BLOCKS = {"axis": 1, "block_size": 8}
MISTAKES = {
    "Bits: dtype is 'int7', expected one of bool": lambda: rs.Bits("int7"),
    "order is 10, expected a multiple of 32": lambda: rs.Bits("int3", word="i4", order=range(10)),
    "expected whole groups of 3 words": lambda: rs.unpack_bits(BYTES, rs.Bits("uint6")),
    "count is 9, expected at most 8": lambda: rs.unpack_bits(
        BYTES[:, :5], rs.Bits("int5"), count=9
    ),
    'from -4 to 3, which int3 holds; or give dtype=Bits("uint3")': lambda: rs.quantize(
        X, 1, 4, dtype=rs.Bits("int3")
    ),
    "Bits: dtype is int2, expected uint2": lambda: rs.Bits("int2", values=range(4)),
    "Bits: the length of values is 4, expected 8": lambda: rs.Bits("uint3", values=range(4)),
    "Bits: values is 'ab', expected a sequence of real": lambda: rs.Bits("uint1", values="ab"),
    "Bits: values is (1, 1j), expected a sequence": lambda: rs.Bits("uint1", values=(1, 1j)),
    "Bits: values is (1, (2, 3)), expected a sequence": lambda: rs.Bits(
        "uint1", values=(1, (2, 3))
    ),
    "values is (0, nan), expected numbers that are finite": lambda: rs.Bits(
        "uint1", values=(0, np.nan)
    ),
    "values is (0, 1e+39), expected numbers that are finite": lambda: rs.Bits(
        "uint1", values=(0, 1e39)
    ),
    "zero_point is 8, expected 0 for a codebook": lambda: rs.quantize(X, 1, 8, dtype=NF4),
    "as a codebook has no zero point": lambda: rs.calibrate(X, NF4, symmetric=False),
    "dtype is a codebook of zeros": lambda: rs.calibrate(X, rs.Bits("uint1", values=(0, 0))),
    "as the codebook does not reach 1": lambda: rs.calibrate(
        X, rs.Bits("uint1", values=(0, 0.5)), scale_dtype="float8_e8m0fnu"
    ),
    "quantize: rounding is 'up', expected 'even' or 'away'": lambda: rs.quantize(
        X, 1, rounding="up"
    ),
    "quantize: rounding is None": lambda: rs.quantize(X, 1, dtype=ONNX, rounding=None),
    "expected the default for a codebook": lambda: rs.quantize(X, 1, dtype=NF4, rounding="away"),
    "expected the default for float4": lambda: rs.quantize(X, 1, dtype=FLOAT4, rounding="away"),
    "expected the default for float8_e5m2": lambda: rs.quantize(
        X, 1, dtype="float8_e5m2", rounding="away"
    ),
    "block_size is (-2,), expected integers of at least 1, or -1": lambda: rs.quantize(
        X, 1, axis=0, block_size=-2
    ),
    "block_size is (-1, 0)": lambda: rs.calibrate(X, ONNX, block_size=(-1, 0)),
    "block_size is (-1,), expected one with an axis": lambda: rs.dequantize(X, 1, block_size=-1),
    "scale is (4, 2), expected (4, 1)": lambda: rs.quantize(X, X[:, :2], axis=1, block_size=-1),
    "Bits: word is float32, expected an integer": lambda: rs.Bits("int4", word="f4"),
    "Bits: word is >i4": lambda: rs.Bits("int4", word=">i4"),
    "Bits: axis is 0.5": lambda: rs.Bits("int4", axis=0.5),
    "Bits: order is (0, 0), expected a permutation": lambda: rs.Bits("int4", order=(0, 0)),
    "Bits: order is (1, 2), expected a permutation": lambda: rs.Bits("int4", order=(1, 2)),
    "the length of order is 4, expected a multiple of 8": lambda: rs.Bits("bool", order=range(4)),
    "the length of order is 0": lambda: rs.Bits("bool", order=()),
    "pack_bits: bits is 'int4', expected a Bits": lambda: rs.pack_bits(BYTES, "int4"),
    "pack_bits: the dtype of x is float32, expected integer codes": lambda: rs.pack_bits(X, ONNX),
    "the dtype of x is int2, expected int4": lambda: rs.pack_bits(X.astype(ml_dtypes.int2), ONNX),
    "pack_bits: bits has axis 2": lambda: rs.pack_bits(BYTES, rs.Bits("int4", axis=2)),
    "bits has axis -1, expected none": lambda: rs.pack_bits(np.array(1), ONNX),
    "the shape of out is (4, 8), expected (4, 4)": lambda: rs.pack_bits(+BYTES, ONNX, out=BYTES),
    "the dtype of out is uint8, expected int32": lambda: rs.quantize(
        np.ones((4, 64)), 1, dtype=AWQ, out=BYTES
    ),
    "count is 17, expected at most 16": lambda: rs.unpack_bits(BYTES, ONNX, count=17),
    "count is -1, expected at least 0": lambda: rs.unpack_bits(BYTES, ONNX, count=-1),
    "dequantize: count is 17": lambda: rs.dequantize(BYTES, 1, bits=ONNX, count=17),
    "count is 3, expected none": lambda: rs.dequantize(BYTES, 1, count=3),
    "unpack_bits: the dtype of x is uint8, expected int32": lambda: rs.unpack_bits(BYTES, GPTQ),
    "dequantize: the dtype of x is uint8": lambda: rs.dequantize(BYTES, 1, bits=GPTQ),
    "expected whole groups of 16 words": lambda: rs.unpack_bits(BYTES, Q4_0),
    "unpack_bits: dtype is complex64": lambda: rs.unpack_bits(BYTES, ONNX, dtype="c8"),
    "unpack_bits: dtype is uint2": lambda: rs.unpack_bits(BYTES, ONNX, dtype="uint2"),
    "the shape of scale is (4, 3), expected (4, 2)": lambda: rs.dequantize(
        BYTES, X[:, :3], bits=ONNX, **BLOCKS
    ),
    "the shape of zero_point is (3,)": lambda: rs.quantize(X, 1, [0] * 3, dtype=FLOAT4, axis=0),
    'from -8 to 7, which int4 holds; or give dtype=Bits("uint4")': lambda: rs.quantize(
        X, 1, 8, dtype=ONNX
    ),
    "zero_point is 1, expected 0 for float4": lambda: rs.quantize(X, 1, 1, dtype=FLOAT4),
    'or Bits("int4") to pack it': lambda: rs.quantize(X, 1, dtype="int4"),
    "calibrate: dtype is float16": lambda: rs.calibrate(X, "f2"),
    "calibrate: scale_dtype is int8": lambda: rs.calibrate(X, ONNX, scale_dtype="i1"),
    "calibrate: symmetric is 'no'": lambda: rs.calibrate(X, ONNX, symmetric="no"),
    "as float4_e2m1fn has no zero point": lambda: rs.calibrate(X, FLOAT4, symmetric=False),
    "as uint1 has only two values": lambda: rs.calibrate(X, rs.Bits("uint1")),
    "as the scales are float8_e8m0fnu": lambda: rs.calibrate(
        X, ONNX, symmetric=False, scale_dtype="float8_e8m0fnu"
    ),
    "calibrate: block_size is (8,)": lambda: rs.calibrate(X, ONNX, block_size=8),
    "calibrate: axis has axis 2": lambda: rs.calibrate(X, ONNX, axis=2),
    "calibrate: the dtype of x is complex64": lambda: rs.calibrate(X.astype("c8"), ONNX),
    "calibrate: x needs a gradient": lambda: rs.calibrate(torch.ones(4, requires_grad=True), ONNX),
    "quantize: x needs a gradient": lambda: rs.quantize(
        torch.ones(4, requires_grad=True), 1, dtype=FLOAT4
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake(message, jit):
    with pytest.raises(rs.ValidationError, match=re.escape(message)):
        MISTAKES[message]()
    assert (BYTES == 1).all()


def test_bits_is_a_value():
    spellings = [
        rs.Bits(ml_dtypes.uint4, word=np.int32, order=np.array(AWQ.order)),
        rs.Bits(np.dtype(ml_dtypes.uint4), word=torch.int32, order=list(AWQ.order)),
        rs.Bits(torch.uint4, axis=np.int8(-1), word="i4", order=AWQ.order),
        pickle.loads(pickle.dumps(AWQ)),
        dataclasses.replace(GPTQ, axis=-1, order=AWQ.order),
    ]
    assert {*spellings} == {AWQ}
    assert rs.Bits(bool) == rs.Bits(np.bool_) == rs.Bits(torch.bool) != rs.Bits("uint1")
    tables = [np.array(NF4.values), torch.tensor(NF4.values), NF4.values]
    copies = [rs.Bits("uint4", order=(1, 0), values=table) for table in tables]
    assert {*copies, pickle.loads(pickle.dumps(NF4)), dataclasses.replace(NF4)} == {NF4}
    assert dataclasses.replace(NF4, values=None) == rs.Bits("uint4", order=(1, 0)) != NF4
    with pytest.raises(AttributeError):
        AWQ.axis = 0
