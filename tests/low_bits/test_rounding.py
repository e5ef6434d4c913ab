"""Which code a number gets: ties away from zero, and the nearest value of a codebook."""

import ml_dtypes
import numpy as np
import pytest
import torch

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same

from . import references
from .samples import JUMBLED, NF4, SPECIAL

TABLES = {
    "nf4": NF4.values,
    "jumbled": JUMBLED.values,
    "falling": (1, -1),
    "one value": (3, 3, 3, 3),
    "both zeros": (2, -0.0, 0.0, -2),
    "neighbours": (1 + 2**-23, 1, 1e-45, 0, 1 + 2**-22, -1e-45, 1, 1),
    "far apart": (3.4e38, -3.4e38, 1e-30, 2, -(2.0**-60), -4, 3.3e38, 2.0**100),
    "six bits": np.random.default_rng(0).normal(size=64),
}


def with_neighbours(x):
    x = np.asarray(x, "f4")
    return np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])


def codebook_case(name):
    bits = rs.Bits(f"uint{len(TABLES[name]).bit_length() - 1}", values=TABLES[name])
    rising = np.sort(bits.values)
    x = with_neighbours([*rising, *(rising[1:] + rising[:-1]) / 2, *SPECIAL, -np.nan])
    return bits, x, references.quantize(x, 1, 0, bits)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.long(when=lambda name, device: device == "opencl")
def test_the_nearest_value_and_the_lower_code_at_a_tie(name, device):
    bits, x, packed = codebook_case(name)
    device.check(lambda x, **out: rs.quantize(x, 1, dtype=bits, **out), x, packed)
    expected = references.dequantize(packed, 1, 0, bits)
    device.check(lambda x, **out: rs.dequantize(x, 1, bits=bits, **out), packed, expected)


@pytest.mark.parametrize("name", TABLES)
def test_codebooks_in_pytorch_s_operations_and_in_the_reference(name, monkeypatch):
    rs.set_jit("never")
    bits, x, packed = codebook_case(name)
    expected = references.dequantize(packed, 1, 0, bits)
    for convert in (torch.from_numpy, np.asarray):
        assert_same(np.asarray(rs.quantize(convert(x), 1, dtype=bits)), packed)
        assert_same(np.asarray(rs.dequantize(convert(packed), 1, bits=bits)), expected)
        internals.make_library_decline(monkeypatch)
    internals.forget_plans()


def test_codebooks_that_differ_only_in_the_sign_of_a_zero(jit):
    for zero in (0.0, -0.0, 0.0):
        bits = rs.Bits("uint1", values=(zero, 1))
        assert_same(rs.dequantize(np.zeros(1, "u1"), 1, bits=bits), np.full(8, zero, "f4"))


def test_a_codebook_s_codes_and_values(jit):
    codes = np.arange(16, dtype="u1")
    packed = rs.pack_bits(codes.view(ml_dtypes.uint4), NF4)
    assert_same(rs.unpack_bits(packed, NF4), codes)
    assert_same(rs.unpack_bits(packed, NF4, dtype="f8"), np.array(NF4.values))


@pytest.mark.parametrize("top", [0.3, 1, 5.5])
def test_a_codebook_s_top_is_its_largest_magnitude(top, jit):
    bits, x = rs.Bits("uint2", values=(0, -top, top / 2, 0.1)), np.array([[1, -12], [0, 0]], "f4")
    for convert in (np.asarray, torch.from_numpy):
        scale, zero_point = map(np.asarray, rs.calibrate(convert(x), bits, axis=0))
        assert_same(scale, np.array([12 / np.float32(top), 1], "f4"))
        assert_same(zero_point, np.zeros(2, "i1"))
    if top >= 1:
        powers, _ = rs.calibrate(x, bits, axis=0, scale_dtype="float8_e8m0fnu")
        assert powers.astype("f4").tolist() == [{1: 8, 5.5: 2}[top], 1]


def ties_case(dtype, zero_point):
    large = [sign * (2.0**power + 0.5) for power in (21, 22, 23, 24) for sign in (1, -1)]
    x = with_neighbours([*np.arange(-300, 300) / 2, *large, 2**23 - 0.5, 2**23 + 1, *SPECIAL])
    whole, limits = (references.rounded(x, "away") + zero_point).astype("f8"), np.iinfo(dtype)
    return x, np.where(np.isnan(x), limits.min, whole.clip(limits.min, limits.max)).astype(dtype)


@pytest.mark.parametrize(("dtype", "zero_point"), [("i4", 0), ("u1", 101)])
def test_ties_go_away_from_zero_before_the_zero_point_is_added(dtype, zero_point, device):
    def quantize(x, **out):
        return rs.quantize(x, 1, zero_point, dtype=dtype, rounding="away", **out)

    device.check(quantize, *ties_case(dtype, zero_point))


def test_ties_in_pytorch_s_operations():
    rs.set_jit("never")
    x, expected = ties_case("i4", 0)
    assert_same(rs.quantize(torch.from_numpy(x), 1, dtype="i4", rounding="away").numpy(), expected)
