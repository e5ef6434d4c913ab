"""Any type, word, order, axis, block and view, on every route, against plain references."""

from functools import partial
from math import prod

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, layouts
from tests.support.devices import Device

from . import references
from .samples import E8M0, SAMPLES, Sample, numbers

WORDS = ["uint8", "uint8", "int8", "uint16", "int32", "uint32", "int64"]
FLOAT8 = "e8m0fnu e4m3fn e5m2 e3m4 e4m3 e4m3fnuz e4m3b11fnuz e5m2fnuz e5m3fnu"
FLOAT8 = [f"float8_{name}" for name in FLOAT8.split()]
EXTENTS = [1, 2, 3, 5, 8, 16, 17, 32, 64, 70, 128]
# Each example compiles several kernels, so these properties take a part of the usual number.
FEW = settings(max_examples=max(settings().max_examples // 5, 1))
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
# An OpenCL kernel takes half a second to build, so the longer sweeps leave it out.
without_opencl = pytest.mark.parametrize("device", ["cpu", "cpu-numpy", CUDA], indirect=True)


@pytest.fixture(autouse=True)
def _small_tasks(monkeypatch, request):
    internals.tune(monkeypatch, low_bits_task_bytes=2048, low_bits_searched_row_bytes=256)
    if "cpu-streaming" in request.node.name:
        internals.tune(monkeypatch, stream_bytes=0, low_bits_min_streamed_run=0)


@st.composite
def samples(draw, function):
    shape = []
    for _ in range(draw(st.integers(1, 3))):
        shape.append(draw(st.sampled_from([n for n in EXTENTS if n * prod(shape) <= 4500])))
    rank, where = len(shape), {}
    axes = st.integers(-rank, rank - 1)
    name, word = draw(st.sampled_from(list(references.WIDTHS))), draw(st.sampled_from(WORDS))
    size = references.least_group(name, word) * draw(st.sampled_from([1, 1, 2, 3]))
    order, values = draw(st.none() | st.permutations(range(size))), None
    if name.startswith("uint") and draw(st.booleans()):
        rng = np.random.default_rng(draw(st.integers(0, 99)))
        values = rng.integers(-30, 30, 2 ** references.WIDTHS[name]) / 4
    bits = rs.Bits(name, axis=draw(axes), word=word, order=order, values=values)
    dtypes = {
        "pack_bits": ["u1", "i1", "?", ">i2", "i8"],
        "unpack_bits": ["i1", "i1", "i4", "f2", ">f4", "?"],
        "dequantize": ["f4", "f2", "bfloat16", "f8"],
    }.get(function, ["f4", "f4", "f2", "bfloat16", ">f4", "f8", "i2"])
    scale_dtypes = ["f4", "f2", "bfloat16", "float8_e4m3fn", "f8", E8M0]
    if not function.endswith("bits"):
        blocks = st.sampled_from([1, 2, 3, 8, 16, 32, 200, -1])
        where = draw(
            st.fixed_dictionaries({"axis": axes, "block_size": blocks})
            | st.fixed_dictionaries({"block_size": st.tuples(*[blocks] * rank)})
            | st.fixed_dictionaries({"axis": st.none() | axes})
        )
        where |= draw(
            st.fixed_dictionaries({}, optional={"flip": axes, "axes": st.permutations(range(rank))})
        )
    if function == "quantize" and not references.is_float(bits):
        where["rounding"] = draw(st.sampled_from(["even", "away"]))
    if function == "calibrate":
        bits = draw(st.sampled_from([*references.WIDTHS, "int8", "uint8", "uint16", "float8_e5m2"]))
        is_symmetric = "float" in bits or (bits not in ("bool", "uint1") and draw(st.booleans()))
        where["symmetric"], scale_dtypes = (
            is_symmetric,
            scale_dtypes[: None if is_symmetric else -1],
        )
    dtype, scale_dtype = draw(st.sampled_from(dtypes)), draw(st.sampled_from(scale_dtypes))
    views = draw(layouts(rank)), draw(layouts(rank))
    return Sample(
        function, bits, tuple(shape), dtype, where, scale_dtype, *views, draw(st.integers(0, 99))
    )


ON_OPENCL = ["encode int4", "encode float4", "decode gptq", "pack mask", "unpack q4_0", "groups"]
ON_OPENCL += ["encode away", "encode gptq3", "decode uint5", "encode nf4", "decode nf4"]
FUNCTIONS = ["pack_bits", "unpack_bits", "quantize", "dequantize", "calibrate"]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.long(when=lambda name, device: device == "opencl" and name not in ON_OPENCL)
def test_a_sample(name, device):
    SAMPLES[name].check(device)


@pytest.mark.parametrize("function", FUNCTIONS)
@FEW
@given(st.data())
def test_any_call_on_the_cpu(function, data):
    sample = data.draw(samples(function))
    for mode in ("always", "never"):
        rs.set_jit(mode)
        sample.check(Device())


@pytest.mark.parametrize("device", ["opencl", CUDA], indirect=True)
@given(st.sampled_from(FUNCTIONS).flatmap(samples))
def test_any_call_on_a_gpu(device, sample):
    sample.check(device)


@FEW
@given(st.sampled_from(FUNCTIONS).flatmap(samples))
def test_any_call_that_the_library_declines(sample):
    rs.set_jit("never")
    with pytest.MonkeyPatch.context() as patch:
        internals.make_library_decline(patch)
        planned = internals.watch(patch, "moves planned")
        sample.check(Device())
    internals.forget_plans()
    assert planned


@pytest.mark.parametrize("word", ["uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize("name", ["uint3", "int3", "uint5", "int5", "uint6", "int6"])
@pytest.mark.long(
    when=lambda name, word, device: (
        device != "cpu-numpy"
        and (device == "opencl" or (name, word) not in [("int3", "int64"), ("uint5", "uint8")])
    )
)
def test_fields_that_cross_words_are_one_stream_of_bits(name, word, device):
    width, (low, high) = references.WIDTHS[name], references.limits(name)
    codes = np.random.default_rng(0).integers(low, high + 1, (5, 131)).astype("i1")
    group = references.least_group(name, word)
    nbytes = -(-131 // group) * group * width // 8
    streams = [
        sum(n % 2**width << at * width for at, n in enumerate(row)) for row in codes.tolist()
    ]
    words = np.array([np.frombuffer(row.to_bytes(nbytes, "little"), word) for row in streams])
    for axis, x, packed in [(1, codes, words), (0, codes.T.copy(), words.T.copy())]:
        bits = rs.Bits(name, axis=axis, word=word)
        device.check(partial(rs.pack_bits, bits=bits), x, packed)
        for dtype in ("i1", "f4"):
            unpack = partial(rs.unpack_bits, bits=bits, count=131, dtype=dtype)
            device.check(unpack, packed, x.astype(dtype))


def test_a_whole_axis_follows_each_new_shape(jit):
    for columns in (1, 5, 9, 40, 41, 42, 43):
        x, scale = numbers((3, columns), special=0), np.array([[0.5], [2], [3]], "f4")
        assert_same(rs.dequantize(x, scale, axis=1, block_size=-1), x * scale)
        assert_same(rs.dequantize(x, scale[:2], block_size=(2, -1)), x * scale[[0, 0, 1]])
    assert rs.quantize(np.zeros((3, 0)), 1, axis=1, block_size=-1).shape == (3, 0)


def test_a_stream_of_new_shapes():
    for rows, columns in np.random.default_rng(0).integers(33, 64, (6, 2)).tolist():
        for name in ("encode int4", "decode gptq", "unpack mask", "groups"):
            SAMPLES[name]._replace(
                shape=(rows * 16, columns * 8)[:: 1 if "gptq" in name else -1]
            ).check(Device())


@without_opencl
def test_a_long_group(device):
    order = np.random.default_rng(0).permutation(72).tolist()
    for function in ("pack_bits", "unpack_bits"):
        Sample(function, rs.Bits("int4", order=order), (3, 144), "i1").check(device)


@pytest.mark.parametrize("name", [name for name, n in references.WIDTHS.items() if 8 % n == 0])
def test_every_code_of_every_type(name, jit):
    bits, words = rs.Bits(name), np.arange(256, dtype="u1")
    codes = references.unpack(words, bits)
    if name != "bool" and not hasattr(ml_dtypes, name):
        with pytest.raises(rs.ValidationError, match="upgrade ml_dtypes"):
            rs.unpack_bits(words, bits, dtype=name)
        return
    own = codes.view(getattr(ml_dtypes, name, bool))
    assert_same(
        rs.unpack_bits(words, bits),
        own.astype("i1") if name[0] == "i" else own if name == "bool" else codes,
    )
    assert_same(rs.unpack_bits(words, bits, dtype=own.dtype), own)
    assert_same(rs.unpack_bits(words, bits, dtype="float32"), own.astype("f4"))
    assert_same(rs.dequantize(words, 1, bits=bits), own.astype("f4"))
    assert_same(rs.pack_bits(own, bits), words)
    assert_same(rs.quantize(own.astype("f4"), 1, dtype=bits), words)


@without_opencl
@pytest.mark.parametrize("name", ["float4_e2m1fn", "int4", "uint2"])
def test_every_half_and_the_neighbours_of_every_tie(name, device):
    ties = np.arange(-80, 80, dtype="f4") / 4
    with np.errstate(invalid="ignore"):
        halves = np.arange(1 << 16, dtype="u2").view("f2").astype("f4")
    x = np.concatenate([halves, np.nextafter(ties, 99), np.nextafter(ties, -99)])
    for scale in (1.0, 1e-40):
        expected = references.quantize(x, scale, 0, rs.Bits(name))
        assert_same(device.get(rs.quantize(device.put(x), scale, dtype=rs.Bits(name))), expected)


@pytest.mark.parametrize("name", [name for name in FLOAT8 if hasattr(ml_dtypes, name)])
@without_opencl
def test_every_code_of_a_parameter(name, device):
    # A parameter this large is not made float32 beforehand. It is also a view with gaps.
    scale = np.arange(1 << 18).astype("u1").reshape(-1, 256).T.copy().view(name)[:, ::3]
    x = np.ones(scale.shape, "i1")
    with np.errstate(all="ignore"):
        expected = scale.astype("f4", order="C")
    placed = device.put(scale)
    device.check(lambda x, **out: rs.dequantize(x, placed, **out), x, expected, any_nan=True)


@pytest.mark.parametrize("scale_dtype", ["f4", "f2", "float8_e4m3fn", E8M0])
@without_opencl
def test_unusual_blocks(scale_dtype, device):
    firsts = [0, -0.0, np.nan, 1e-45, -1e-39, 1e-9, 7, -8, 1e6, 3e38, np.inf, -np.inf]
    x = np.zeros((len(firsts), 4), "f4")
    x[:, 1], x[::2, 2] = firsts, np.nan
    for symmetric in {True, scale_dtype is E8M0}:
        options = {"axis": 0, "symmetric": symmetric, "scale_dtype": scale_dtype, "nan": "ignore"}
        found = [device.get(part) for part in rs.calibrate(device.put(x), "int4", **options)]
        for got, expected in zip(found, references.calibrate(x, "int4", **options), strict=True):
            assert_same(got, expected)
        assert found[0][:3].astype("f4").tolist() == [1, 1, 1]
        assert (found[0].astype("f4") > 0).all()


@pytest.mark.parametrize(
    "where", [{}, {"axis": 1}, {"block_size": (3, 1100, 70), "symmetric": False}]
)
@without_opencl
def test_long_blocks_are_searched_in_pieces(where, device):
    shape = (4, 1101, 67) if "axis" not in where else (700, 3, 131)
    x = numbers(shape, special=0) / 100
    for place in (0, x.size // 3, x.size - 1):  # Each becomes the only extreme in turn.
        x.flat[place] = -2 * np.abs(x).max()
        found = rs.calibrate(device.put(x), "int8", **where)
        for got, expected in zip(found, references.calibrate(x, "int8", **where), strict=True):
            assert_same(device.get(got), expected)


def test_empty_arrays_and_single_numbers(jit):
    bits = rs.Bits("int4", word="int16")
    assert rs.pack_bits(np.zeros((0, 5), "i1"), bits).shape == (0, 2)
    assert rs.quantize(np.zeros((3, 0)), 1, dtype=bits).shape == (3, 0)
    assert rs.unpack_bits(np.ones((2, 3), "i2"), bits, count=0).shape == (2, 0)
    assert rs.dequantize(np.ones((0, 3), "i2"), 1, bits=bits).shape == (0, 12)
    for x, where in [
        (np.zeros((3, 0)), {"axis": 0}),
        (np.zeros((3, 0)), {}),
        (np.array(-14.0), {}),
    ]:
        for symmetric in (True, False):
            expected = references.calibrate(x, "int4", symmetric, **where)
            for got, wanted in zip(
                rs.calibrate(x, bits, symmetric=symmetric, **where), expected, strict=True
            ):
                assert_same(got, wanted)
    assert rs.calibrate(np.zeros((0, 8)), bits, block_size=(2, 2))[0].shape == (0, 4)


def test_an_out_that_overlaps_the_input(jit):
    memory = np.arange(4096).astype("u1")
    expected = references.unpack(memory[:2048], rs.Bits("uint4"))
    assert_same(rs.unpack_bits(memory[:2048], rs.Bits("uint4"), out=memory), expected)
    assert_same(
        rs.pack_bits(memory, rs.Bits("uint4"), out=memory[2048:]), np.arange(2048).astype("u1")
    )
