"""Conversions against NumPy and ml_dtypes, on every value and every rounding boundary."""

import os
import platform
import subprocess
import sys
import tracemalloc
from functools import cache, partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support import references
from tests.support.arrays import Layout, arrays, assert_same, layouts, random_array, shapes
from tests.support.devices import Device

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
INTEGERS = [f"{kind}{size}" for size in (1, 2, 4, 8) for kind in "iu"]
NUMBERS = ["bool", *INTEGERS, *NARROW, "f4", "f8", ">i2", ">f4", ">f8"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(dtype)


def with_neighbours(values):
    bits = values.view(f"u{values.itemsize}")
    return np.concatenate([bits - 1, bits, bits + 1]).view(values.dtype)


@cache
def boundaries():
    """Each narrow float, each midpoint between two, and the edges of the integers, as doubles."""
    found = [
        [sign * 2.0**n + d for n in range(-160, 130) for sign in (1, -1) for d in (-1, -0.5, 0, 1)]
    ]
    for dtype in NARROW:
        values = np.unique(every_value(dtype).astype("f8"))
        values = values[np.isfinite(values)]
        beyond = 2 * values[-1] - values[-2]
        values = np.concatenate([[-beyond], values, [beyond]])
        found += [values, (values[1:] + values[:-1]) / 2]
    return np.unique(np.concatenate([*found, [np.nan, np.inf, -np.inf, 1e300]]))


@cache
def hard_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.itemsize <= 2:
        return every_value(dtype)
    native = dtype.newbyteorder("=")
    values = with_neighbours(references.cast(boundaries(), native))
    if dtype.kind in "iu":
        values = np.unique(values)
    return np.concatenate([values, random_array((1000,), native)]).astype(dtype)


@pytest.mark.parametrize("src", NUMBERS)
@pytest.mark.long(
    when=lambda device, src: (
        device in ("opencl", "cpu-streaming") and src not in ("u1", "i8", "float16")
    )
)
def test_every_pair(device, src):
    x = hard_values(src)
    # A GPU compiles each pair, so there each source meets a few destinations.
    for dst in NUMBERS if device.name == "cpu" or src in ("f4", "f8") else ["bfloat16", "i2", "f4"]:
        if np.dtype(dst) != x.dtype:
            some = x[:: 1 + x.size // 70_000].copy() if np.dtype(dst).kind in "iu" else x
            expected = references.cast(some, dst)
            device.check(partial(rs.copy, dtype=dst), some, expected, fresh=False, any_nan=True)


@given(
    x=arrays(dtype="u1").map(np.shape),
    pair=st.tuples(*[st.sampled_from(NUMBERS)] * 2),
    data=st.data(),
)
def test_any_layout(device, x, pair, data):
    x = data.draw(arrays(x, pair[0]))
    expected = x if pair[0] == pair[1] else references.cast(x, pair[1])
    if data.draw(st.booleans()):
        axes = data.draw(st.permutations(range(x.ndim)))
        function, expected = partial(rs.transpose, axes=axes), expected.transpose(axes)
    else:
        function, expected = (
            partial(rs.reshape, shape=x.shape[::-1]),
            expected.reshape(x.shape[::-1]),
        )
    device.check(
        partial(function, dtype=pair[1]), x, expected, data.draw(layouts(x.ndim)), False, True
    )


def test_inputs_of_several_dtypes(device):
    x = [np.arange(9000).reshape(-1, 3).astype(dtype) for dtype in ("u1", "u1", "f2", "f4")]
    for join, with_numpy, axis in [(rs.stack, np.stack, 2), (rs.concat, np.concatenate, 1)]:
        device.check(partial(join, axis=axis, dtype="f4"), x, with_numpy(x, axis, dtype="f4"))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "M8[s]"])
def test_a_byte_swap_keeps_bits(device, dtype):
    x = random_array((70, 130), np.dtype(dtype).newbyteorder())
    device.check(partial(rs.transpose, dtype=dtype), x, x.T.byteswap().view(dtype))


@pytest.mark.parametrize(
    ("src", "dst"),
    [("c8", "c16"), ("f4", "c8"), (">c8", "c8"), ("g", "i4"), ("f4", ml_dtypes.float8_e4m3fnuz)],
)
def test_rare_pairs_run_on_the_cpu_and_are_refused_by_name_elsewhere(device, src, dst):
    x = (np.arange(300 * 400).reshape(300, 400) / 7).astype(src)
    if device.name == "cpu":
        device.check(partial(rs.transpose, dtype=dst), x, references.cast(x.T, dst), any_nan=True)
    else:
        with pytest.raises(rs.ValidationError, match=f"{np.dtype(dst)}, which only the CPU has"):
            rs.transpose(device.put(x), dtype=dst)


def test_division_is_true(device):
    x = np.tile(np.arange(256, dtype="u1"), 40)
    device.check(partial(rs.normalize, divisor=255), x, x.astype("f4") / np.float32(255))


def test_465_to_float8(device):
    x = np.full(100, 465, "f4")
    assert np.isnan(device.get(rs.copy(device.put(x), dtype="float8_e4m3fn"))).all()
    assert (device.get(rs.quantize(device.put(x), 1, dtype="float8_e4m3fn")) == 448).all()


@pytest.mark.parametrize("dtype", [*INTEGERS, *NARROW[2:]])
def test_quantize_on_every_boundary(device, dtype):
    x = hard_values("f4")[:: 1 if dtype in NARROW else 7].copy()
    zero_point = 3 * (dtype in INTEGERS)
    for scale in (1.0, 0.3):
        function = partial(rs.quantize, scale=scale, zero_point=zero_point, dtype=dtype)
        device.check(
            function, x, references.quantize(x, scale, zero_point, dtype), fresh=False, any_nan=True
        )


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize(("axes", "axis"), [((0, 3, 1, 2), 1), (None, -1)])
def test_normalize_a_list_of_images(device, dtype, axes, axis):
    images = [
        random_array((61, 83, 3), "u1", Layout(padding=(0, at // 2, 0)), at) for at in range(3)
    ]
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    expected = ((np.stack(images)[..., ::-1] / np.float32(255) - mean) / std).astype(dtype)
    options = {"divisor": 255, "mean": mean.tolist(), "std": device.put(std), "dtype": dtype}
    function = partial(rs.normalize, flip=3, axes=axes, axis=axis, **options)
    device.check(function, images, expected.transpose(axes or range(4)), Layout(offset=4))


def large_crops():
    return [
        random_array((150, 151, 3), "u1", Layout((), (1, step, 1), (0, at, 0)), at)
        for at, step in enumerate([1, -1, -1, 1])
    ]


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1"])
@pytest.mark.parametrize(
    ("axes", "flip", "mean_shape"),
    [
        ((0, 3, 1, 2), (), (3, 1, 1)),
        ((-4, 3, 1, 2), (1, 3), (4, 3, 1, 1)),
        ((0, 1, 2, 3), (), (4, 1, 1, 1)),
        ((0, 3, 1, 2), (-4,), (4, 1, 1, 1)),
        ((3, 0, 1, 2), (), (3, 4, 1, 1)),
    ],
)
def test_normalize_a_list_of_large_crops(jit, dtype, axes, flip, mean_shape):
    crops, mean = large_crops(), np.random.default_rng(0).random(mean_shape, "f4") * 99
    values = (np.flip(np.stack(crops), flip).transpose(axes) - mean) / np.float32(0.3)
    function = partial(rs.normalize, flip=flip, axes=axes, mean=mean, std=0.3, dtype=dtype)
    Device().check(function, crops, references.cast(values, dtype))


def test_numpy_normalizes_large_crops_without_stacking_them():
    rs.set_jit("never")
    crops, out = large_crops() * 8, np.zeros((32, 3, 150, 151), "f4")
    function = partial(rs.normalize, crops, axes=(0, 3, 1, 2), divisor=255, out=out)
    function()
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < out.size // 4
    for wrong in [crops[0][1:], crops[0].astype("c8")]:
        out.fill(0)
        with pytest.raises(rs.ValidationError):
            rs.normalize([*crops[1:], wrong], axes=(0, 3, 1, 2), divisor=255, out=out)
        assert not out.any()


@given(
    shape=shapes(1, 3, 20_000),
    grain=st.sampled_from(["tensor", "axis", "block", "blocks"]),
    data=st.data(),
)
def test_quantize_and_dequantize(device, shape, grain, data):
    rng, rank = np.random.default_rng(0), len(shape)
    axes, axis = data.draw(st.permutations(range(rank))), data.draw(st.integers(0, rank - 1))
    result = tuple(shape[at] for at in axes)
    blocks = [
        data.draw(st.sampled_from([2, 5, 32])) if grain == "blocks" or at == axis else 1
        for at in range(rank)
    ]
    options = {"axes": axes, "flip": 0} | {
        "tensor": {},
        "axis": {"axis": axis},
        "block": {"axis": axis - rank, "block_size": blocks[axis]},
        "blocks": {"block_size": blocks},
    }[grain]
    counts = {"tensor": (), "axis": (result[axis],)}.get(grain, -(-np.array(result) // blocks))
    scale = np.array(rng.uniform(0.01, 0.1, counts), data.draw(st.sampled_from(["f4", "f2"])))
    zero_point = np.array(rng.integers(-9, 9, counts), "i1")

    def spread(values):
        if grain == "axis":
            values = values.reshape(-1, *[1] * (rank - 1 - axis))
        elif grain != "tensor":
            values = values[
                np.ix_(*(np.arange(n) // b for n, b in zip(result, blocks, strict=True)))
            ]
        return values.astype("f4")

    place = device.put if data.draw(st.booleans()) else np.asarray
    options |= {"scale": place(scale), "zero_point": place(zero_point)}
    if data.draw(st.booleans()):
        x = rng.normal(size=shape).astype("f4")
        expected = references.quantize(
            x[::-1].transpose(axes), spread(scale), spread(zero_point), "i1"
        )
        function = partial(rs.quantize, **options)
    else:
        x = data.draw(arrays(shape, "i1"))
        expected = (x[::-1].transpose(axes) - spread(zero_point)) * spread(scale) + np.float32(0.1)
        function = partial(rs.dequantize, offset=0.1, **options)
    device.check(function, x, expected, data.draw(layouts(rank)), fresh=False)


def test_a_scale_inside_out_is_read_first(device):
    model = np.arange(1, 40_001, dtype="f4").reshape(200, 200)
    placed = device.put(model)
    rs.dequantize(
        device.put(np.full((200, 200), 2, "i1")),
        device.view_of(placed, model[0]),
        axis=0,
        out=placed,
    )
    assert np.array_equal(device.get(placed), np.broadcast_to(2 * model[0][:, None], model.shape))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="F16C is x86's")
@pytest.mark.long
def test_a_processor_without_f16c():
    wanted = "cpu-streaming and (every_pair or every_boundary)"
    command = [sys.executable, "-m", "pytest", "-q", "--long", __file__, "-k", wanted]
    done = subprocess.run(command, env=os.environ | {"RESTRIDE_ISA": "sse2"}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_a_large_scale_inside_out_is_read_first(device):
    model = np.arange(1, 80_001, dtype="f4").reshape(2, 40_000)
    placed, x = device.put(model), device.put(np.full(model.shape, 2, "i1"))
    rs.dequantize(x, device.view_of(placed, model[0]), axis=1, out=placed)
    assert np.array_equal(device.get(placed), np.broadcast_to(2 * model[0], model.shape))


def test_segments_whose_inputs_are_much_wider_than_their_output(device):
    rng = np.random.default_rng(0)
    x, scale = rng.normal(size=(2, 250, 250)).astype("f4"), rng.uniform(0.01, 1, (2, 250, 8))
    function = partial(rs.quantize, scale=scale, zero_point=np.ones((2, 250, 8)), axes=(0, 2, 1))
    expected = references.quantize(x.mT, scale.repeat(32, 2)[..., :250], 1, "i1")
    device.check(partial(function, axis=2, block_size=32), x, expected)
    parts = [rng.uniform(0, 255, (2, 41, 1500)).mT, rng.uniform(0, 255, (2, 1500, 1))]
    device.check(
        partial(rs.concat, axis=2, dtype="u1"), parts, np.concatenate(parts, 2).astype("u1")
    )


@pytest.mark.parametrize("shape", [(), (1, 1)])
def test_one_element_to_a_foreign_byte_order(shape):
    for src in ["?", "u1", ">i4", "f2", ">f8"]:
        for dst in [">i2", ">u8", ">f4", ">c8"]:
            assert_same(rs.copy(np.ones(shape, src), dtype=dst), np.ones(shape, dst))
    assert_same(rs.quantize(np.ones(shape, "f4"), 1.0, dtype=">i2"), np.ones(shape, ">i2"))
    assert_same(rs.dequantize(np.ones(shape, "u1"), 1.0, dtype=">f4"), np.ones(shape, ">f4"))
