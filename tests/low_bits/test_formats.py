"""The layouts that models ship in, against each format's own package or published description."""

import ml_dtypes
import numpy as np
import pytest

import restride as rs
from tests.support.arrays import assert_same

from .samples import AWQ, E8M0, FLAGS, FLOAT4, GPTQ, GPTQ3, NF4, Q4_0

# A machine that runs only the GPU tests need not have these.
gguf, onnx = pytest.importorskip("gguf"), pytest.importorskip("onnx")
ReferenceEvaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator

pytestmark = pytest.mark.usefixtures("jit")
RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(24, 128)).astype("f4")


def run_onnx(operator, inputs, outputs=1, **attributes):
    names = [f"input{at}" for at in range(len(inputs))]
    node = onnx.helper.make_node(operator, names, [f"y{at}" for at in range(outputs)], **attributes)
    return ReferenceEvaluator(node).run(None, dict(zip(names, inputs, strict=True)))


def stored_by_onnx(array):
    return np.frombuffer(onnx.numpy_helper.from_array(array).raw_data, "u1")


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2", "float4_e2m1fn"])
def test_onnx_packs_the_flattened_tensor(name):
    array = RNG.integers(-2, 6, (3, 7)).astype(getattr(ml_dtypes, name))
    assert_same(rs.pack_bits(array.ravel(), rs.Bits(name)), stored_by_onnx(array))
    back = rs.unpack_bits(stored_by_onnx(array), rs.Bits(name), count=21, dtype=name)
    assert_same(back, array.ravel())


@pytest.mark.parametrize("name", ["int4", "uint4"])
def test_onnx_in_blocks_with_a_partial_one(name):
    bits, where = rs.Bits(name), {"axis": 1, "block_size": 48}
    scale, zero_point = rs.calibrate(WEIGHTS, bits, symmetric=False, **where)
    parameters = scale, zero_point.astype(getattr(ml_dtypes, name))
    (codes,) = run_onnx("QuantizeLinear", [WEIGHTS, *parameters], **where)
    packed = rs.quantize(WEIGHTS, scale, zero_point, dtype=bits, **where)
    assert_same(packed.ravel(), stored_by_onnx(codes))
    (back,) = run_onnx("DequantizeLinear", [codes, *parameters], **where)
    assert_same(rs.dequantize(packed, scale, zero_point, bits=bits, **where), back)


@pytest.mark.parametrize("shift", [0, 1.5, 9, -9])
def test_onnx_dynamic_quantization(shift):
    x = WEIGHTS + shift
    codes, *expected = run_onnx("DynamicQuantizeLinear", [x], outputs=3)
    found = rs.calibrate(x, "uint8", symmetric=False)
    for got, wanted in zip(found, expected, strict=True):
        assert_same(got, np.asarray(wanted))
    assert_same(rs.quantize(x, *found, dtype="uint8"), codes)


def test_gguf_q4_0():
    stored = gguf.quantize(WEIGHTS, gguf.GGMLQuantizationType.Q4_0)
    blocks = stored.view([("scale", "f2"), ("codes", "u1", 16)]).reshape(-1)
    got = rs.dequantize(blocks["codes"], blocks["scale"], 8, bits=Q4_0, axis=0)
    assert_same(got.reshape(24, 128), gguf.dequantize(stored, gguf.GGMLQuantizationType.Q4_0))

    written = np.zeros_like(blocks)
    written["scale"] = blocks["scale"]
    rs.quantize(got, blocks["scale"], 8, dtype=Q4_0, axis=0, out=written["codes"])
    assert written.tobytes() == stored.tobytes()


def test_gguf_mxfp4():
    kind, bits = gguf.GGMLQuantizationType.MXFP4, rs.Bits("float4_e2m1fn", order=Q4_0.order)
    stored, rows = gguf.quantize(WEIGHTS, kind), WEIGHTS.reshape(-1, 32)
    blocks = stored.view([("scale", E8M0), ("codes", "u1", 16)]).reshape(-1)
    expected = gguf.dequantize(stored, kind).reshape(-1, 32)
    scale, _ = rs.calibrate(rows, bits, axis=0, scale_dtype=E8M0)
    assert_same(scale, blocks["scale"].copy())
    # These compare as numbers, because the package has no negative zero.
    assert np.array_equal(rs.dequantize(blocks["codes"], scale, bits=bits, axis=0), expected)
    packed = rs.quantize(rows, scale, dtype=bits, axis=0)
    assert np.array_equal(rs.dequantize(packed, scale, bits=bits, axis=0), expected)


def test_gptq_and_awq_word_by_word():
    codes = RNG.integers(0, 16, (16, 24))
    gptq, awq = rs.pack_bits(codes, GPTQ).view("u4"), rs.pack_bits(codes, AWQ).view("u4")
    for row, column in np.ndindex(codes.shape):
        assert gptq[row // 8, column] >> 4 * (row % 8) & 15 == codes[row, column]
        # AWQ has a word's even elements in its low half, and the odd ones in its high half.
        field = column % 8 // 2 + 4 * (column % 2)
        assert awq[row, column // 8] >> 4 * field & 15 == codes[row, column]


@pytest.mark.parametrize(
    ("dtype", "emax"), [(FLOAT4, 2), ("float8_e4m3fn", 8), ("float8_e5m2", 15), ("int8", 6)]
)
def test_the_shared_scale_of_ocp_mx(dtype, emax):
    x = WEIGHTS * 2.0 ** RNG.integers(-140, 120, (24, 1))
    sizes = np.abs(x.astype("f4")).reshape(24, 4, 32).max(-1).astype("f8")
    scale, _ = rs.calibrate(x, dtype, axis=1, block_size=32, scale_dtype="float8_e8m0fnu")
    expected = np.clip(np.floor(np.log2(sizes)) - emax, -127, 127) + 127
    assert_same(scale.view("u1"), expected.astype("u1"))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("bit_order", ["big", "little"])
def test_numpy_packbits(axis, bit_order):
    x = RNG.integers(0, 3, (9, 3, 141), "u1").view(bool)  # A true byte need not be 1.
    bits = rs.Bits("bool", axis=axis, order=FLAGS.order if bit_order == "big" else None)
    packed = np.packbits(x, axis, bit_order)
    assert_same(rs.pack_bits(x, bits), packed)
    assert_same(rs.unpack_bits(packed, bits, count=x.shape[axis]), x.view("u1") != 0)


def test_gptq_s_three_bits():
    """Ten codes and a part of one fill the first word. The 11th and the 22nd are split."""
    codes = RNG.integers(0, 8, (96, 24)).astype("u4")
    c, words = codes.reshape(3, 32, 24).transpose(1, 0, 2), []
    words.append(sum(c[j] << 3 * j for j in range(10)) | c[10] << 30)
    words.append(c[10] >> 2 | sum(c[11 + j] << 3 * j + 1 for j in range(10)) | c[21] << 31)
    words.append(c[21] >> 1 | sum(c[22 + j] << 3 * j + 2 for j in range(10)))
    qweight = np.stack(words, 1).reshape(9, 24).view("i4")
    assert_same(rs.pack_bits(codes, GPTQ3), qweight)
    scales, whole = RNG.uniform(0.5, 2, (1, 24)).astype("f2"), {"axis": 0, "block_size": -1}
    weights = (codes.astype("f4") - 4) * scales.astype("f4")
    assert_same(rs.dequantize(qweight, scales, 4, bits=GPTQ3, **whole), weights)
    assert_same(rs.quantize(weights, scales, 4, dtype=GPTQ3, **whole), qweight)


def test_ggml_s_q8_0_codes():
    # Multiples of a half make ties. The first rows get a scale of 1, and the last is all zeros.
    rows = (RNG.integers(-254, 255, (400, 32)) / 2).astype("f4")
    rows[:, 0] = 127
    rows[20:] *= RNG.uniform(0.01, 3, (380, 1)).astype("f4")
    rows[-1] = 0
    expected = gguf.quantize(rows, gguf.GGMLQuantizationType.Q8_0)[:, 2:].view("i1").copy()
    scales, _ = rs.calibrate(rows, "int8", axis=1, block_size=-1)
    assert_same(rs.quantize(rs.lazy(rows) * (1 / scales), 1, rounding="away").compute(), expected)
    assert (rs.quantize(rows * (1 / scales), 1) != expected).any()
    divided = rs.quantize(rows, scales, rounding="away")
    assert_same(divided[:20], expected[:20])
    assert np.abs(divided.astype(int) - expected).max() == 1


def test_ggml_s_iq4_nl():
    bits = rs.Bits("uint4", order=Q4_0.order, values=gguf.quants.IQ4_NL.kvalues)
    rows = WEIGHTS.reshape(-1, 32)
    blocks = np.empty(len(rows), [("scale", "f2"), ("codes", "u1", 16)])
    blocks["scale"], _ = rs.calibrate(rows, bits, axis=0, scale_dtype="f2")
    assert_same(blocks["scale"], (np.abs(rows).max(1) / 127).astype("f2"))
    rs.quantize(rows, blocks["scale"], dtype=bits, axis=0, out=blocks["codes"])
    expected = gguf.dequantize(blocks.view("u1").reshape(-1, 18), gguf.GGMLQuantizationType.IQ4_NL)
    assert_same(rs.dequantize(blocks["codes"], blocks["scale"], bits=bits, axis=0), expected)
    choices = blocks["scale"].astype("f4")[:, None, None] * np.array(bits.values, "f4")
    assert_same(np.abs(expected - rows), np.abs(choices - rows[..., None]).min(-1))


def test_nf4():
    rows, table = WEIGHTS.reshape(-1, 64), np.array(NF4.values, "f4")
    absmax, zero_point = rs.calibrate(rows, NF4, axis=0)
    assert_same(absmax, np.abs(rows).max(1))
    codes = np.abs((rows / absmax[:, None]).astype("f8")[..., None] - table).argmin(-1).astype("u1")
    packed = rs.quantize(rows, absmax, zero_point, dtype=NF4, axis=0)
    assert_same(packed, codes[:, ::2] << 4 | codes[:, 1::2])
    assert_same(rs.dequantize(packed, absmax, bits=NF4, axis=0), table[codes] * absmax[:, None])
