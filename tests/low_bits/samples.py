"""Calls that between them reach every kernel. As a program, it runs those it is given on OpenCL."""

import sys
from typing import NamedTuple

import ml_dtypes
import numpy as np

import restride as rs
from tests.support import internals
from tests.support.arrays import DENSE, Layout, assert_same, random_array
from tests.support.devices import OpenClDevice

from . import references

ONNX, FLOAT4 = rs.Bits("int4"), rs.Bits("float4_e2m1fn")
GPTQ = rs.Bits("uint4", axis=0, word="int32")
AWQ = rs.Bits("uint4", word="int32", order=(0, 2, 4, 6, 1, 3, 5, 7))
Q4_0 = rs.Bits("uint4", order=[at + half for at in range(16) for half in (0, 16)])
FLAGS = rs.Bits("bool", order=range(7, -1, -1))
GPTQ3 = rs.Bits("uint3", axis=0, word="int32")
# QLoRA's NormalFloat, with the first element in the high half of a byte.
NF4_VALUES = """-1.0 -0.6961928009986877 -0.5250730514526367 -0.39491748809814453
-0.28444138169288635 -0.18477343022823334 -0.09105003625154495 0.0 0.07958029955625534
0.16093020141124725 0.24611230194568634 0.33791524171829224 0.44070982933044434
0.5626170039176941 0.7229568362236023 1.0"""
NF4 = rs.Bits("uint4", order=(1, 0), values=[float(value) for value in NF4_VALUES.split()])
JUMBLED = rs.Bits("uint5", axis=0, values=np.random.default_rng(0).integers(-20, 20, 32) / 2)
E8M0 = ml_dtypes.float8_e8m0fnu
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-41, 3e38]


def numbers(shape, dtype="f4", layout=DENSE, seed=0, special=0.01):
    """Multiples of an eighth, so that many are ties, and a few special values."""
    x, rng = random_array(shape, dtype, layout), np.random.default_rng(seed)
    values = rng.integers(-80, 80, shape) / 8
    if x.dtype.kind not in "iu":
        values = np.where(rng.random(shape) < special, rng.choice(SPECIAL, shape), values)
    with np.errstate(all="ignore"):
        x[...] = values.astype("f4")
    return x


class Sample(NamedTuple):
    """`shape` is that of the unpacked input, and `where` has the function's other arguments."""

    function: str
    bits: object
    shape: tuple
    dtype: str = "f4"
    where: dict = {}  # noqa: RUF012
    scale_dtype: object = "f4"
    layout: Layout = DENSE
    out_layout: Layout = DENSE
    seed: int = 0

    def check(self, device):
        getattr(self, f"_{self.function}")(device)

    def _words(self):
        shape = references.pack(np.zeros(self.shape, "u1"), self.bits).shape
        return random_array(shape, self.bits.word, self.layout, self.seed)

    def _parameters(self, device):
        """The scale and the zero point, on the host and on the device."""
        shape = references.rearranged(np.empty(self.shape, "u1"), **self.where).shape
        blocks, axis = references.blocks_of(shape, **self.where), self.where.get("axis")
        if blocks:
            counts = tuple(-(-n // block) for n, block in zip(shape, blocks, strict=True))
        else:
            counts = () if axis is None else (shape[axis],)
        rng, (low, high) = np.random.default_rng(self.seed), references.limits(self.bits.dtype)
        layout = self.layout if len(counts) == len(shape) else DENSE
        scale, zero_point = (
            random_array(counts, self.scale_dtype, layout),
            random_array(counts, "i1"),
        )
        scale[...] = rng.choice([0.25, 0.5, 1.0, 2.0, 0.3, 1.7], counts).astype("f4")
        if references.is_float(self.bits):
            return (scale, 0), (device.put(scale), 0)
        zero_point[...] = rng.integers(low, high + 1, counts)
        return (scale, zero_point), (device.put(scale), device.put(zero_point))

    def _pack_bits(self, device):
        x = random_array(self.shape, self.dtype, self.layout, self.seed)
        if self.bits.dtype == "bool":
            x[np.random.default_rng(self.seed).random(self.shape) < 0.5] = 0
        is_flag = self.bits.dtype == "bool" or x.dtype == bool
        expected = references.pack(
            (x.view("u1") if x.dtype == bool else x) != 0 if is_flag else x, self.bits
        )
        device.check(
            lambda x, **out: rs.pack_bits(x, self.bits, **out), x, expected, self.out_layout
        )

    def _unpack_bits(self, device):
        words, options = self._words(), {"count": self.shape[self.bits.axis], "dtype": self.dtype}
        codes = references.unpack(words, self.bits, options["count"])
        if not references.is_float(self.bits) or np.dtype(self.dtype).kind == "f":
            codes = references.values(codes, self.bits)
        device.check(
            lambda x, **out: rs.unpack_bits(x, self.bits, **options, **out),
            words,
            codes.astype(self.dtype),
            self.out_layout,
        )

    def _quantize(self, device):
        x = numbers(self.shape, self.dtype, self.layout, self.seed)
        host, placed = self._parameters(device)
        device.check(
            lambda x, **out: rs.quantize(x, *placed, dtype=self.bits, **self.where, **out),
            x,
            references.quantize(x, *host, self.bits, **self.where),
            self.out_layout,
        )

    def _dequantize(self, device):
        words, (host, placed) = self._words(), self._parameters(device)
        options = {"bits": self.bits, "count": self.shape[self.bits.axis], "dtype": self.dtype}
        device.check(
            lambda x, **out: rs.dequantize(x, *placed, **options, **self.where, **out),
            words,
            references.dequantize(words, *host, **options, **self.where),
            self.out_layout,
        )

    def _calibrate(self, device):
        x = numbers(self.shape, self.dtype, self.layout, self.seed, 0.003)
        if self.seed % 2 == 0:  # An infinity hides the rest of its block.
            x[np.abs(x.astype("f4")) > 1e30] = 0
        options = {"scale_dtype": self.scale_dtype, **self.where}
        found = rs.calibrate(device.put(x), self.bits, **options)
        for got, expected in zip(found, references.calibrate(x, self.bits, **options), strict=True):
            assert_same(device.get(got), expected)


def _blocks(size, axis=-1, **others):
    return {"axis": axis, "block_size": size, **others}


_ODD = Layout(steps=(1, -1), padding=(0, 3), offset=2)
SAMPLES = {
    "encode int4": Sample("quantize", ONNX, (9, 384), "f4", _blocks(128)),
    "encode float4": Sample("quantize", FLOAT4, (5, 96), "bfloat16", _blocks(32), E8M0),
    "encode gptq": Sample("quantize", GPTQ, (64, 70), "f2", _blocks(32, 0), "f2"),
    "encode transposed": Sample("quantize", GPTQ, (20, 256), "f4", _blocks(128, 0, axes=(1, 0))),
    "encode q4_0": Sample("quantize", Q4_0, (7, 64), "f4", _blocks(32), "f2"),
    "encode ragged": Sample("quantize", rs.Bits("int2"), (3, 13), "f4", _blocks(6), "f4", _ODD),
    "decode gptq": Sample("dequantize", GPTQ, (32, 640), "f2", _blocks(16, 0), "f2"),
    "decode awq": Sample("dequantize", AWQ, (12, 640), "f2", _blocks(4, 0), "f2"),
    "decode q4_0": Sample(
        "dequantize", Q4_0, (40, 32), "f4", _blocks(32), "f2", Layout((), (), (0, 2), 2)
    ),
    "decode mxfp4": Sample("dequantize", FLOAT4, (6, 640), "bfloat16", _blocks(32), E8M0),
    "decode nvfp4": Sample("dequantize", FLOAT4, (6, 64), "f4", _blocks(16), "float8_e4m3fn"),
    "decode transposed": Sample("dequantize", GPTQ, (256, 24), "f2", _blocks(128, axes=(1, 0))),
    "decode flipped": Sample("dequantize", ONNX, (5, 22), "f4", _blocks(4, 0, flip=1, axes=(1, 0))),
    "pack mask": Sample("pack_bits", rs.Bits("bool", axis=0, order=FLAGS.order), (19, 150), "?"),
    "pack flags": Sample("pack_bits", FLAGS, (3, 200), "i2"),
    "pack long words": Sample("pack_bits", rs.Bits("uint2", word="uint64"), (3, 128), "u1"),
    "unpack mask": Sample("unpack_bits", rs.Bits("uint1"), (4, 1280), "u1"),
    "unpack int2": Sample("unpack_bits", rs.Bits("int2", word="int16"), (4, 136), "i1"),
    "unpack q4_0": Sample("unpack_bits", Q4_0, (4, 128), "u1"),
    "encode away": Sample("quantize", ONNX, (9, 96), "f4", _blocks(-1, rounding="away")),
    "encode gptq3": Sample("quantize", GPTQ3, (70, 40), "f2", _blocks(32, 0), "f2"),
    "encode int5": Sample("quantize", rs.Bits("int5"), (5, 128), "f4", _blocks(64)),
    "encode nf4": Sample("quantize", NF4, (5, 128), "f4", _blocks(64)),
    "encode jumbled": Sample("quantize", JUMBLED, (13, 6), "f4", _blocks(-1, 0)),
    "decode gptq3": Sample("dequantize", GPTQ3, (64, 70), "f2", _blocks(-1, 0), "f2"),
    "decode int3": Sample("dequantize", rs.Bits("int3"), (5, 128), "f4", _blocks(64)),
    "decode uint5": Sample(
        "dequantize", rs.Bits("uint5", word="int32"), (5, 64), "f2", _blocks(16)
    ),
    "decode nf4": Sample("dequantize", NF4, (5, 128), "bfloat16", _blocks(64)),
    "decode jumbled": Sample("dequantize", JUMBLED, (13, 6), "f4", _blocks(-1, 0)),
    "pack uint6": Sample("pack_bits", rs.Bits("uint6", word="int16"), (3, 128), "u1"),
    "unpack int6": Sample("unpack_bits", rs.Bits("int6"), (4, 128), "i1"),
    "groups": Sample("calibrate", "int4", (9, 384), "f4", _blocks(128)),
    "squares": Sample("calibrate", "float8_e4m3fn", (100, 150), "f4", {"block_size": (64, 64)}),
    "columns": Sample("calibrate", "uint4", (64, 70), "f2", _blocks(32, 0, symmetric=False), "f2"),
    "powers": Sample("calibrate", "float4_e2m1fn", (5, 96), "bfloat16", _blocks(32), E8M0, seed=1),
    "whole": Sample("calibrate", "uint8", (70, 130), "f4", {"symmetric": False}),
}

if __name__ == "__main__":
    # Oclgrind divides exactly, as the host does, but does not say so.
    internals.pretend_exact_opencl_division(internals.FOR_GOOD)
    for name in sys.argv[1:] or SAMPLES:
        SAMPLES[name].check(OpenClDevice())
    print("all samples are right")
