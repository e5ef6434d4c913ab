"""`rs.resize` has Pillow's bits for uint8, and the same weights for every other dtype."""

import tracemalloc
from functools import partial
from random import Random

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.chains.random_chains import RandomChain, arithmetic, cast, move, values, view
from tests.support import internals
from tests.support.arrays import Layout, assert_same, layouts, random_array
from tests.support.devices import Device
from tests.support.fenced import fenced

from .references import METHODS, by_loops, by_pillow

sides = st.integers(1, 9) | st.integers(1, 90) | st.integers(1, 400)
NUMBERS = ["i1", "i2", "u2", ">i2", "i4", "u4", "i8", "u8", "f2", "f4", ">f4", ml_dtypes.bfloat16]


def check(device, x, expected, method="bilinear", *rest, **options):
    resize = partial(rs.resize, shape=expected.shape, method=method, **options)
    device.check(resize, x, expected, *rest, any_nan=True)


@given(data=st.data(), before=st.tuples(sides, sides), after=st.tuples(sides, sides))
def test_pillow_s_bits(device, data, before, after):
    channels, method = (
        data.draw(st.sampled_from([(), (3,), (3,), (4,)])),
        data.draw(st.sampled_from(METHODS)),
    )
    x = random_array((*before, *channels), "u1", data.draw(layouts(2 + len(channels))))
    if data.draw(st.booleans()):  # Hard edges make the sharper filters overshoot.
        x[...] = (x > 127) * 255
    check(device, x, by_pillow(x, *after, method), method, data.draw(layouts(x.ndim)))


@pytest.mark.parametrize("route", ["line", "reference", "generated"])
@pytest.mark.parametrize("first", [0, pytest.param(1000, marks=pytest.mark.long)])
def test_many_sizes(monkeypatch, route, first):
    rs.set_jit("always" if route == "generated" else "never")
    if route == "reference":
        internals.make_library_decline(monkeypatch)
    for seed in range(first, first + (1000 if first else 120)):
        random = Random(seed)
        height, width, *after = (random.randint(1, random.choice([5, 70, 300])) for _ in range(4))
        x, method = random_array((height, width, 3), "u1", seed=seed), METHODS[seed % 6]
        assert_same(rs.resize(x, (*after, 3), method), by_pillow(x, *after, method))


@pytest.mark.parametrize("method", ["nearest", "bilinear", "lanczos"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((1, 1), (300, 500)),
        ((1500, 1700), (1, 1)),
        ((3, 40_000), (2, 3)),
        ((40_000, 3), (3, 2)),
        ((2, 3), (5, 9000)),
        ((900, 9000), (20, 8000)),
    ],
    ids=str,
)
def test_extreme_ratios(method, before, after):
    """Some of these need more working memory than the scratch buffer has."""
    x = random_array((*before, 3), "u1")
    check(Device(), x, by_pillow(x, *after, method), method)


@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_nothing_beyond_the_input_is_read(at_end, dtype):
    for shape in [(5, 1, 3), (19, 21, 3), (18, 22, 3), (40, 64, 1), (70, 65, 1), (3, 90, 2)]:
        x = fenced(shape, dtype, at_end)
        x[...] = random_array(shape, "u1")
        for part in (x, x[::-1, ::-1], x[..., ::-1], x.swapaxes(0, 1)):
            for after in [(7, 30), (2, part.shape[1] + 1)]:
                wanted = (*after, shape[2])
                np.testing.assert_allclose(rs.resize(part, wanted), by_loops(part, wanted), 1e-12)


@pytest.mark.parametrize("dtype", NUMBERS, ids=lambda dtype: np.dtype(dtype).str)
def test_other_dtypes_are_summed_in_float32_and_rounded_once(device, dtype):
    if device.name != "cpu" and np.dtype(dtype).name not in ("int16", "float16", "uint64"):
        dtype = "f4"  # Building each kernel is slow there.
    x = values(Random(0), (21, 75, 2), dtype)
    for shape in [(30, 41, 2), (6, 70, 2)]:
        check(device, x, by_loops(x, shape, "bicubic"), "bicubic")


@pytest.mark.parametrize("method", METHODS[1:])
def test_float64_keeps_its_precision(jit, method):
    x = np.random.default_rng(0).normal(size=(33, 47))
    np.testing.assert_allclose(
        rs.resize(x, (50, 20), method), by_loops(x, (50, 20), method), 0, 1e-14
    )


@given(data=st.data(), shape=st.lists(st.sampled_from([1, 2, 3, 7, 20]), max_size=4))
def test_any_axes(device, data, shape):
    dtype, method = (
        data.draw(st.sampled_from(["u1", "f4"])),
        data.draw(st.sampled_from(METHODS[:3])),
    )
    x = values(Random(0), tuple(shape), dtype, data.draw(layouts(len(shape))))
    after = tuple(data.draw(st.sampled_from([n, n, 1, 5, 27])) for n in shape)
    check(device, x, by_loops(x, after, method), method, data.draw(layouts(len(shape))))


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_a_volume_of_many_blocks(threads, dtype):
    threads(2)
    x = random_array((40, 70, 300), dtype, Layout((2, 1, 0)) if dtype == "u1" else Layout())
    x[...] = x >> 2
    for shape in [(55, 100, 280), (25, 50, 310)]:
        rs.set_jit("never")
        expected = rs.resize(x, shape)
        rs.set_jit("always")
        check(Device(), x, expected)
    assert_same(expected[:, :, :9], by_loops(x, shape)[:, :, :9])


@pytest.mark.parametrize("dtype", ["?", "f2", "f4", "f8", "c16", "S5", "V6", "u1,f4"])
def test_nearest_keeps_the_bits_of_any_dtype(device, dtype):
    x = random_array((13, 29, 2), dtype)
    expected = by_loops(x.view(f"V{x.itemsize}"), (20, 9, 2), "nearest").view(x.dtype)
    device.check(partial(rs.resize, shape=(20, 9, None), method="nearest"), x, expected)


def test_nearest_moves_references_and_very_long_axes(jit):
    names = np.array(["a", None, 3], object)
    assert rs.resize(names, (6,), "nearest").tolist() == ["a", "a", None, None, 3, 3]
    assert_same(rs.resize(np.arange(3), (600_000,), "nearest"), np.arange(3).repeat(200_000))


@pytest.mark.parametrize("dtype", ["c8", "c16", ">c8", "g", "float8_e4m3fn", "float8_e3m4"])
def test_complex_and_rare_numbers(jit, dtype):
    x = np.random.default_rng(0).random((9, 70, 2))
    if np.dtype(dtype).kind == "c":
        x = (x + 1j * x[::-1]).astype(dtype)
        parts = [rs.resize(part, (12, 31, 2)) for part in (x.real, x.imag)]
        assert_same(rs.resize(x, (12, 31, 2)), (parts[0] + 1j * parts[1]).astype(dtype))
    else:
        x = x.astype(dtype)
        np.testing.assert_array_equal(rs.resize(x, (12, 31, 2)), by_loops(x, (12, 31, 2)))


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_the_weights_are_pytorch_s(jit, method, antialias):
    import torch

    for before, after in [((37, 50), (16, 91)), ((2, 1), (5, 4)), ((90, 3), (7, 2))]:
        x = torch.rand(2, 3, *before, dtype=torch.float64)
        expected = torch.nn.functional.interpolate(
            x, after, mode=method, antialias=antialias, align_corners=False
        )
        resize = partial(
            rs.resize, shape={2: after[0], -1: after[1]}, method=method, antialias=antialias
        )
        torch.testing.assert_close(resize(x), expected, rtol=0, atol=1e-12)
        torch.testing.assert_close(resize(x.float()), expected.float(), rtol=0, atol=1e-6)


def test_a_volume_without_antialias_is_pytorch_s_trilinear(jit):
    import torch

    x = torch.rand(1, 2, 9, 14, 11, dtype=torch.float64)
    y = rs.resize(x, (1, 2, 13, 6, 20), "trilinear", antialias=False)
    torch.testing.assert_close(
        y, torch.nn.functional.interpolate(x, (13, 6, 20), mode="trilinear"), rtol=0, atol=1e-12
    )


def test_without_antialias_it_is_within_a_level_of_opencv(jit):
    import cv2

    x = random_array((90, 160, 3), "u1").copy()
    for after in [(31, 64), (200, 333)]:
        y = rs.resize(x, (*after, 3), antialias=False)
        assert np.abs(y.astype(int) - cv2.resize(x, after[::-1])).max() <= 1


@pytest.mark.parametrize("method", ["nearest", "bicubic"])
@pytest.mark.parametrize("shape", [(7, 3, 2), (2, 5, 2), (3, 6, 4)])
def test_gradients(jit, method, shape):
    import torch

    x = torch.rand(5, 4, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(partial(rs.resize, shape=shape, method=method), x)


def test_tracers_and_other_libraries():
    import dask.array
    import jax
    import torch

    x, resize = random_array((9, 20, 3), "u1").copy(), partial(rs.resize, shape=(5, 31, 3))
    for own in (x, x.astype("f4")):
        expected, tensor = by_loops(own, (5, 31, 3)), torch.from_numpy(own)
        assert_same(
            torch.compile(resize, fullgraph=True, backend="aot_eager")(tensor).numpy(), expected
        )
        assert_same(torch.vmap(resize)(tensor[None])[0].numpy(), expected)
        assert_same(np.asarray(resize(jax.numpy.asarray(own))), expected)
        assert_same(resize(dask.array.from_array(own, (4, 7, 2))).compute(), expected)
        assert_same(np.asarray(jax.jit(resize)(own)), expected)
    resize(tensor.requires_grad_()).sum().backward()
    np.testing.assert_allclose(jax.grad(lambda x: resize(x).sum())(own), tensor.grad, 1e-5)


def test_a_kernel_writes_a_window(device):
    x, window = (
        random_array((40, 50, 3), "u1"),
        rs.Window([range(5, 20), range(30, 61), range(1, 3)]),
    )
    plan = rs.kernels.Resize((25, 70, None), "bicubic").configure(
        rs.TensorInfo.of(x), None, device.name
    )
    out, expected = device.put(np.zeros((25, 70, 3), "u1")), np.zeros((25, 70, 3), "u1")
    plan.run(device.put(x), out=out, window=window)
    expected[5:20, 30:61, 1:] = by_pillow(x, 25, 70, "bicubic")[5:20, 30:61, 1:]
    assert_same(device.get(out), expected)


def test_a_crop_padding_and_arithmetic_cost_no_further_pass(device):
    def steps(x):
        x = np.pad(x[3:-4, :50:-1, ::-1], ((2, 2), (5, 0), (0, 0)), constant_values=114)
        return ((x.astype("f4") / 255 - np.float32([0.4, 0.5, 0.6])) / 0.2).transpose(2, 0, 1)

    def chain(x):
        return steps(rs.resize(rs.lazy(x)[1:], (40, 90, 3)))

    x = random_array((61, 70, 3), "u1")
    device.check(lambda x, out=None: chain(x).compute(out), x, steps(by_pillow(x[1:], 40, 90)))
    assert chain(x).explain().startswith("1 pass")


@pytest.mark.parametrize("first", [0, pytest.param(100, marks=pytest.mark.long)])
def test_random_steps_around_a_resize(jit, first):
    for seed in range(first, first + (200 if first else 15)):
        random = Random(seed)
        x = values(random, (random.randint(1, 30), 45, 3), random.choice(["u1", "u1", "f4"]))
        shape, method = (
            (random.randint(1, 50), random.randint(1, 90), 3),
            random.choice(METHODS[:3]),
        )
        kinds = [view, view, move, arithmetic, cast]
        chain = RandomChain(random, 3, kinds, by_loops(x * 2 if seed % 4 else x, shape, method))

        def compute(x, out=None, seed=seed, chain=chain, shape=shape, method=method):
            y = rs.lazy(x) * 2 if seed % 4 else rs.lazy(x)
            return chain(rs.resize(y, shape, method)).compute(out)

        Device().check(compute, x, chain.expected, any_nan=True)


def test_out_may_overlap_the_input(jit):
    x = random_array((50, 60), "u1").copy()
    expected = by_pillow(x, 40, 60)
    assert_same(rs.resize(x, (40, 60), out=x[5:45]), expected)


def test_a_volume_needs_no_temporary():
    x = np.ones((100, 120, 140), "i2")
    out = rs.resize(x, (150, 80, 200))
    tracemalloc.start()
    try:
        rs.resize(x, out.shape, out=out)
        assert 0 < tracemalloc.get_traced_memory()[1] < x.nbytes // 4
    finally:
        tracemalloc.stop()
    assert (out == 1).all()


def test_new_sizes_are_replayed_and_need_no_new_code(monkeypatch):
    photo, rng, routes = random_array((400, 400, 3), "u1"), np.random.default_rng(0), []
    rs.resize(photo, (64, 64, 3))
    compiled = internals.watch(monkeypatch, "compiled")
    for height, width in rng.integers(150, 400, (30, 2)).tolist():
        routes += internals.routes_of(partial(rs.resize, photo[:height, :width], (64, 64, 3)))
    assert routes[15:].count("replayed") >= 12
    assert not compiled


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (((4, 4),), {}, r"the length of shape is 2, expected 3, one for each axis of \(5, 6, 3\)"),
        ((4,), {}, "shape is 4, expected an entry for each axis, or a dict"),
        (((0, 4, 3),), {}, "axis 0 would go from 5 to 0 entries"),
        (((-1, 4, 3),), {}, "shape"),
        (((2.5, 4, 3),), {}, "shape"),
        (({3: 4},), {}, "shape has axis 3"),
        (({0: 4, -3: 2},), {}, "no axis twice"),
        (({0: 4}, "area"), {}, "method is 'area', expected 'nearest', 'box'"),
        (({0: 4}, "lanczos"), {"antialias": False}, "only bilinear and bicubic"),
        (({0: 4},), {"antialias": None}, "antialias is None"),
    ],
)
def test_bad_arguments(jit, arguments, options, message):
    with pytest.raises(rs.ValidationError, match=f"^resize: .*{message}"):
        rs.resize(np.zeros((5, 6, 3), "u1"), *arguments, **options)


def test_bad_inputs(jit):
    with pytest.raises(rs.ValidationError, match="axis 1 would go from 0 to 3 entries"):
        rs.resize(np.zeros((2, 0)), (2, 3))
    with pytest.raises(rs.ValidationError, match="bool, expected numbers, or method='nearest'"):
        rs.resize(np.zeros(4, bool), (2,))
    assert rs.resize(np.zeros((0, 4, 4), "u1"), {1: 2, 2: 9}).shape == (0, 2, 9)
