"""`resize` and `images.prepare` give the CPU's bits on a GPU. As a script, it checks samples."""

import sys
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support import arrays, internals
from tests.support.arrays import DENSE, Layout, assert_same, layouts, random_array
from tests.support.devices import CudaDevice, OpenClDevice
from tests.support.oclgrind import assert_right_under_oclgrind, needs_oclgrind

METHODS = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
FILTERS = [*[(method, True) for method in METHODS], ("bilinear", False), ("bicubic", False)]
MEAN, STD = np.array([0.485, 0.456, 0.406], "f4"), np.array([0.229, 0.224, 0.225], "f4")
ODD = Layout((2, 0, 1), (-1, 2, 1), (1, 0, 3), offset=1)
on_gpus = pytest.mark.parametrize(
    "device", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


def numbers(shape, dtype, layout=DENSE, seed=0):
    """Random bytes would make most sums of floats NaN."""
    x, rng = random_array(shape, dtype, layout, seed), np.random.default_rng(seed)
    if x.dtype.kind == "c":
        x[...] = rng.normal(0, 50, shape) + 1j * rng.normal(0, 50, shape)
    elif "float" in x.dtype.name:
        x[...] = rng.normal(0, 50, shape)
    return x


def photos(count, dtype="u1", channels=3, seed=0):
    sizes = np.random.default_rng(seed).integers(5, 60, (count, 2)).tolist()
    return [
        numbers((*size, channels), dtype, ODD if at % 3 == 2 else DENSE, at)
        for at, size in enumerate(sizes)
    ]


def resizing(shape, method="bilinear", antialias=True):
    return partial(rs.resize, shape=shape, method=method, antialias=antialias)


def chain(shape, steps, method="bicubic"):
    return lambda x, out=None: steps(rs.resize(rs.lazy(x), shape, method)).compute(out=out)


def check(device, function, x, layout=DENSE, fresh=True):
    expected = function(x)
    device.check(function, x, expected, layout, fresh, any_nan=expected.dtype.kind in "fc")


def letterbox(**settings):
    return partial(rs.images.prepare, size=(20, 24), fit="contain", **settings)


# Each has a function, and another that makes its input.
SAMPLES = {
    "photograph": (resizing((23, 31, 3), "lanczos"), lambda: numbers((40, 19, 3), "u1", ODD)),
    "first axis first": (resizing((None, 9, 20), "hamming"), lambda: numbers((2, 70, 21), "f2")),
    "one axis": (resizing({1: 50}, "bicubic", False), lambda: numbers((3, 20, 5), ">f8", ODD)),
    "volume": (resizing((7, 20, 9), "box"), lambda: numbers((12, 9, 14), "i2")),
    "complex": (resizing((9, 20, 3)), lambda: numbers((14, 9, 3), "c8", ODD)),
    "records": (resizing((9, 20, 3), "nearest"), lambda: numbers((14, 9, 3), "V6", ODD)),
    "chain": (
        chain((30, 17, 3), lambda y: np.pad((y[25:3:-2, 2:] * STD).T, 2, constant_values=5)),
        lambda: numbers((21, 40, 3), "u1"),
    ),
    "letterbox": (
        letterbox(fill=(1, 114, 255), flips=[0, 1, 1, 0, 1], bgr=True, divisor=1, mean=MEAN),
        lambda: photos(5),
    ),
    "nearest letterbox": (
        letterbox(method="nearest", flips=[1, 0, 1], fill=7, dtype="uint8", layout="NHWC"),
        lambda: photos(3),
    ),
}


def check_samples(device, names=SAMPLES):
    for function, make in map(SAMPLES.get, names):
        check(device, function, make(), fresh=False)


@on_gpus
@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.long(when=lambda name, **_: name in ("one axis", "nearest letterbox"))
def test_sample(device, name):
    check_samples(device, [name])


@on_gpus
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.long(when=lambda method, **_: method not in ("nearest", "bicubic"))
def test_the_bits_are_pillow_s(device, method):
    image = pytest.importorskip("PIL.Image")
    pytest.importorskip("PIL", minversion="13")
    sizes = np.random.default_rng(1).integers([1, 1, 17, 17], 130, (12, 4)).tolist()
    for at, (rows, columns, height, width) in enumerate([*sizes, (900, 1, 17, 300)]):
        x = random_array((rows, columns, 3), "u1", seed=at)
        if at % 2:  # Hard edges make the sums overshoot.
            x[...] = x // 128 * 255
        wanted = image.fromarray(x).resize((width, height), image.Resampling[method.upper()])
        device.check(resizing((height, width, 3), method), x, np.asarray(wanted))


@on_gpus
@pytest.mark.long
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize(("method", "antialias"), FILTERS)
def test_every_filter(device, method, antialias, dtype):
    for old, new in [((97, 41), (20, 67)), ((33, 90), (47, 19)), ((1, 2), (21, 19))]:
        check(device, resizing(new, method, antialias), numbers(old, dtype))


@on_gpus
@pytest.mark.long
@pytest.mark.parametrize(
    "dtype",
    [
        *("i1", "u2", ">i2", "i4", "u4", "i8", "u8", "f2", ">f4", "c8", "c16"),
        *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2),
    ],
)
def test_every_dtype(device, dtype):
    check(device, resizing((19, 30, 2), "bicubic"), numbers((33, 18, 2), dtype, ODD), ODD)


@on_gpus
@pytest.mark.long
@given(st.data())
def test_any_axes_and_views(device, data):
    old = data.draw(arrays.shapes(1, 5, 3000))
    new = [data.draw(st.sampled_from([n, n, 1, 2, 5, n + 1, 2 * n // 3 + 1])) for n in old]
    method, antialias = data.draw(st.sampled_from(FILTERS))
    dtypes = arrays.ELEMENTS if method == "nearest" else ["u1", "i2", "f2", "f4", "f8", "c8"]
    x = numbers(old, data.draw(st.sampled_from(dtypes)), data.draw(layouts(len(old))))
    check(device, resizing(new, method, antialias), x, data.draw(layouts(len(old))))


@on_gpus
@pytest.mark.long
@pytest.mark.parametrize(
    ("old", "new", "method"),
    [
        ((2, 3) * 5, (3, 2) * 5, "bilinear"),
        ((70_000, 2), (1, 3), "lanczos"),
        ((3, 1), (2, 70_000), "bicubic"),
        ((1000,), (100_003,), "nearest"),
        ((1000,), (600_001,), "nearest"),
        ((2, 400_000), (3, 300_000), "bilinear"),
    ],
)
def test_many_axes_long_axes_and_extreme_ratios(device, old, new, method):
    for dtype in ("u1", "f4"):
        check(device, resizing(new, method), numbers(old, dtype), fresh=False)


@on_gpus
def test_infinities_stay_within_their_sums_and_zeros_keep_their_sign(device):
    x = np.full((40, 50), -0.0, "f4")
    x[7, 9], x[30, 40], x[39, 0] = np.inf, np.nan, -np.inf
    check(device, resizing((27, 33)), x)


@on_gpus
@pytest.mark.long
@pytest.mark.parametrize(
    "steps",
    [
        lambda y: y[::-1, ::-3, ::-1].transpose(2, 1, 0),
        lambda y: y[11, 4:9, 1],
        lambda y: y[3:4, 5:6, 2:],
        lambda y: np.pad(y, ((3, 2), (1, 4), (0, 0)), "reflect"),
        lambda y: np.stack([y[:9, :9], y[5:14, 8:]]).astype("f2"),
        lambda y: y.reshape(5, 6, 17, 3).transpose(1, 3, 0, 2) - MEAN[:, None, None],
    ],
)
def test_chains(device, steps):
    check(device, chain((30, 17, 3), steps), numbers((21, 40, 3), "u1"))
    check(device, chain((30, 17, 3), steps, "nearest"), numbers((21, 40, 3), "f4", ODD))


@on_gpus
def test_windows(device):
    x, model = numbers((3, 41, 29), "u1"), random_array((3, 20, 37), "u1", seed=1)
    info, out = rs.TensorInfo.of(x), device.put(model)
    plan = rs.kernels.Resize(model.shape, "bicubic").configure(info, device=device.name)
    window = rs.Window([range(1, 3), range(2, 19), range(5, 30)])
    plan.run(device.put(x), out=out, window=window)
    model[window.slices] = rs.resize(x, model.shape, "bicubic")[window.slices]
    assert_same(device.get(out), model)
    assert "the taps of an image" in plan.explain()


@on_gpus
@pytest.mark.parametrize("count", [1, 2, 35, 140])
@pytest.mark.long(when=lambda count, **_: count != 35)
def test_batches(device, count):
    flips = np.arange(count) % 3 == 0
    function = partial(rs.images.prepare, size=20, fit=23, flips=flips, mean=MEAN, std=STD)
    check(device, partial(function, method="bicubic"), photos(count))


@on_gpus
@pytest.mark.long
@pytest.mark.parametrize("method", ["nearest", "bilinear"])
@pytest.mark.parametrize(("dtype", "channels"), [("f4", 1), ("f8", 2), (">u2", 4), ("u1", 300)])
def test_fills_of_other_dtypes_and_channels(device, dtype, channels, method):
    fill, result = np.arange(channels) % 251 + 3, "f8" if dtype == "f8" else "f4"
    function = letterbox(method=method, fill=fill, bgr=True, divisor=1, dtype=result)
    check(device, function, photos(3, dtype, channels), Layout(offset=1))


@on_gpus
def test_an_image_may_miss_the_output(device):
    function = partial(rs.images.prepare, size=20, fit=lambda h, w: (9, 9, h - 30, w - 30), fill=9)
    check(device, function, photos(8))


def test_new_sizes_boxes_and_flips_need_no_new_code(monkeypatch):
    device, texts, counts = OpenClDevice(), internals.watch_cuda_texts(monkeypatch), []
    for seed in range(6):
        rng, images = np.random.default_rng(seed), photos(4 + seed % 2, seed=seed)
        boxes = [(*rng.integers(0, 3, 2), x.shape[0] - 2, x.shape[1] - 3) for x in images]
        flips = rng.integers(0, 2, len(images))
        check(device, partial(rs.images.prepare, size=20, boxes=boxes, flips=flips), images)
        counts.append(len(texts))
    assert counts == [2] * 6


@pytest.mark.long
def test_a_small_device(monkeypatch):
    internals.pretend_small_opencl_device(monkeypatch)
    internals.forget_plans()
    check_samples(OpenClDevice(), ["volume", "letterbox"])
    internals.forget_plans()


def test_the_table_among_the_arguments_and_64_bit_offsets(monkeypatch):
    internals.pretend_opencl_shares_like_cuda(monkeypatch)
    internals.tune(monkeypatch, gpu_32_bit_limit=0)
    internals.forget_plans()
    check(OpenClDevice(), letterbox(fill=3), photos(19))
    internals.forget_plans()


def test_a_device_without_float64_says_so(monkeypatch):
    internals.pretend_opencl_lacks_float64(monkeypatch)
    x = OpenClDevice().put(numbers((5, 6), "u1"))
    with pytest.raises(rs.ValidationError, match=r"resizing .* no float64 arithmetic"):
        rs.resize(x, (7, 3))
    internals.forget_plans()


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
@pytest.mark.long
def test_nvrtc_compiles_every_sample(monkeypatch):
    texts = internals.watch_cuda_texts(monkeypatch)
    internals.forget_plans()
    check_samples(OpenClDevice())
    assert len(texts) > len(SAMPLES)
    for text in texts:
        assert internals.nvrtc.compile_source(text, "sm_90").startswith(b"\x7fELF")


@needs_oclgrind
@pytest.mark.long
def test_no_race_and_no_access_out_of_bounds():
    assert_right_under_oclgrind("tests.gpu.test_resize")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16])
def test_halves_are_stored_byte_by_byte_at_odd_addresses(dtype):
    """Some versions of NVRTC took such a store for a conversion."""
    x = numbers((9, 7), "f4")
    check(CudaDevice(), resizing((5, 11)), x.astype(dtype), Layout(offset=1))
    check(CudaDevice(), partial(rs.copy, dtype=dtype), x, Layout(steps=(1, 2), offset=1))


@pytest.mark.gpu
def test_a_captured_batch_follows_its_images():
    import torch

    images = [
        torch.zeros(30 + at, 70 - at, 3, dtype=torch.uint8, device="cuda") for at in range(40)
    ]
    function, graph = letterbox(mean=MEAN, std=STD), torch.cuda.CUDAGraph()
    function(images)
    with torch.cuda.graph(graph):
        batch = function(images)
    for image in images:
        image.random_()
    graph.replay()
    assert_same(batch.cpu().numpy(), function([image.cpu().numpy() for image in images]))


@pytest.mark.gpu
def test_repeated_calls_on_a_photograph():
    device, function = CudaDevice(), resizing((448, 597, 3), "bicubic")
    x = numbers((3000, 4000, 3), "u1")
    placed, expected = device.put(x), function(x)
    for _ in range(40):
        assert_same(device.get(function(placed)), expected)


if __name__ == "__main__":
    arrays.GUARD = 0  # So that a checker sees the first byte past a view.
    check_samples(OpenClDevice())
    print("all samples are right")
