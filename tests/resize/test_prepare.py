"""`rs.images.prepare` has the bits of its steps, done one by one with Pillow and NumPy."""

import gc
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, layouts, random_array

from .references import METHODS, by_loops

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def shorter_side(height, width, side):
    longer = int(side * max(height, width) / min(height, width))
    return (side, longer) if height <= width else (longer, side)


def place(height, width, size, fit):
    if callable(fit):
        return fit(height, width)
    if fit == "contain":
        ratio = min(size[0] / height, size[1] / width)
        shape = max(round(height * ratio), 1), max(round(width * ratio), 1)
    elif fit == "cover":
        candidates = (shorter_side(height, width, side) for side in range(1, 10_000))
        shape = next(own for own in candidates if own[0] >= size[0] and own[1] >= size[1])
    else:
        shape = size if fit == "stretch" else shorter_side(height, width, fit)
    pairs = zip(size, shape, strict=True)
    return *shape, *[(a - b) // 2 if a >= b else -((b - a) // 2) for a, b in pairs]


def by_steps(images, size, fit="stretch", boxes=None, flips=None, method="bilinear", **options):
    rows = []
    for at, image in enumerate(images):
        image = image.reshape(*image.shape[:2], -1)
        if boxes is not None:
            top, left, height, width = boxes[at]
            image = image[top : top + height, left : left + width]
        height, width, top, left = place(*image.shape[:2], size, fit)
        image = by_loops(image, (height, width, image.shape[2]), method)
        row = np.empty((*size, image.shape[2]), image.dtype)
        row[...] = options.get("fill", 0)
        ys, xs = np.arange(size[0]) - top, np.arange(size[1]) - left
        inside = (ys >= 0) & (ys < height), (xs >= 0) & (xs < width)
        row[np.ix_(*inside)] = image[np.ix_(ys[inside[0]], xs[inside[1]])]
        rows.append(row[:, :: -1 if flips is not None and flips[at] else 1])
    x, dtype = np.stack(rows)[..., :: -1 if options.get("bgr") else 1], options.get("dtype", "f4")
    if dtype != "uint8":
        divisor, mean, std = (
            np.float32(options.get(*pair)) for pair in [("divisor", 255), ("mean", 0), ("std", 1)]
        )
        x = (x.astype("f4") / divisor - mean) / std
    return (x if options.get("layout") == "NHWC" else x.transpose(0, 3, 1, 2)).astype(dtype, "C")


def photos(*sizes, channels=(3,), dtype="u1"):
    return [random_array((*size, *channels), dtype, seed=at) for at, size in enumerate(sizes)]


@st.composite
def jobs(draw):
    sides, channels = (
        st.integers(1, 12) | st.integers(1, 120),
        draw(st.sampled_from([(3,), (3,), ()])),
    )
    sizes = draw(st.lists(st.tuples(sides, sides), min_size=1, max_size=4))
    images = [
        random_array((*size, *channels), "u1", draw(layouts(2 + len(channels))), at)
        for at, size in enumerate(sizes)
    ]
    corners = [[draw(st.integers(0, n - 1)) for n in size] for size in sizes]
    boxes = [
        (*corner, *[draw(st.integers(1, n - at)) for n, at in zip(size, corner, strict=True)])
        for size, corner in zip(sizes, corners, strict=True)
    ]
    anywhere = draw(st.tuples(sides, sides, st.integers(-60, 60), st.integers(-60, 60)))
    choices = {
        "fit": ["stretch", "cover", "contain", 17, 50, lambda height, width: anywhere],
        "boxes": [None, boxes],
        "flips": [None, [draw(st.booleans()) for _ in sizes]],
        "method": METHODS,
        "fill": [114, (1, 2, 250) if channels else 0],
        "bgr": [False, True],
        "layout": ["NCHW", "NHWC"],
        "dtype": ["float32", "uint8"],
    }
    options = {name: draw(st.sampled_from(values)) for name, values in choices.items()}
    options |= {"mean": MEAN, "std": STD} if channels else {"mean": 0.5, "std": 0.25}
    return images, draw(st.tuples(sides, sides)), options


@given(job=jobs(), data=st.data())
def test_the_bits_of_the_steps(device, job, data):
    images, size, options = job
    prepare = partial(rs.images.prepare, size=size, **options)
    device.check(prepare, images, by_steps(images, size, **options), data.draw(layouts(4)))


@given(job=jobs())
def test_the_reference_has_them_too(job):
    images, size, options = job
    rs.set_jit("never")
    with pytest.MonkeyPatch.context() as patch:
        internals.make_library_decline(patch)
        assert_same(rs.images.prepare(images, size, **options), by_steps(images, size, **options))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("count", [1, 2])
def test_photographs_of_several_blocks(threads, layout, count):
    threads(count)
    images = photos((360, 640), (900, 400), (300, 300))
    options = {"fit": "contain", "flips": [1, 0, 1], "fill": 114, "mean": MEAN, "std": STD}
    options |= {"layout": layout, "dtype": "float16", "bgr": True}
    assert_same(rs.images.prepare(images, 768, **options), by_steps(images, (768, 768), **options))


@pytest.mark.parametrize("method", ["nearest", "bicubic"])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_other_dtypes(jit, dtype, method):
    images = [x.astype(dtype) * 200 for x in photos((30, 80), (44, 21), channels=(2,))]
    options = {"fit": "contain", "fill": (7, 999), "method": method, "divisor": 65535}
    assert_same(rs.images.prepare(images, 32, **options), by_steps(images, (32, 32), **options))


def test_a_long_list_of_a_dtype_that_numpy_resizes():
    images = [x.astype("g") for x in photos(*[(5 + at, 9) for at in range(20)])]
    assert_same(rs.images.prepare(images, 4), by_steps(images, (4, 4)))


def test_tensors_pil_images_and_one_batch(jit):
    images = [x.copy() for x in photos((40, 70), (55, 33))]
    expected, prepare = by_steps(images, (24, 24), 30), partial(rs.images.prepare, size=24, fit=30)
    assert_same(prepare(list(map(torch.from_numpy, images))).numpy(), expected)
    assert_same(prepare([Image.fromarray(images[0]), images[1]]), expected)
    batch = np.stack([images[0], images[0][::-1]])
    assert_same(prepare(batch), by_steps(batch, (24, 24), 30))
    assert_same(prepare(torch.from_numpy(batch)).numpy(), by_steps(batch, (24, 24), 30))
    compiled = torch.compile(lambda x: prepare([x]) * 2, backend="eager")
    assert_same(compiled(torch.from_numpy(images[0])).numpy(), expected[:1] * 2)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "CMYK", "1"])
@pytest.mark.parametrize("suffix", ["tiff", "jpg"])
def test_pil_images_are_converted_to_rgb(tmp_path, mode, suffix):
    if suffix == "jpg" and mode in ("P", "RGBA"):
        mode = "RGB"
    path = tmp_path / f"photo.{suffix}"
    Image.fromarray(photos((37, 45))[0].copy()).convert(mode).save(path)
    with Image.open(path) as opened, Image.open(path) as again:
        expected = by_steps([np.asarray(again.convert("RGB"))], (20, 20))
        assert_same(rs.images.prepare([opened], 20), expected)


def test_a_pil_image_in_several_blocks_or_closed_afterwards():
    large = Image.new("RGB", (2500, 2000), (1, 2, 3))
    small = Image.new("RGB", (50, 40), (1, 2, 3)).crop((3, 4, 30, 31))
    y = rs.images.prepare([large, small], 2, dtype="uint8", layout="NHWC")
    small.close()
    gc.collect()
    assert (y == (1, 2, 3)).all()


def test_new_sizes_are_neither_planned_nor_compiled_for(monkeypatch):
    rng = np.random.default_rng(0)

    def prepare():
        images = photos(*rng.integers(20, 200, (5, 2)).tolist())
        flips = rng.random(5) < 0.5
        y = rs.images.prepare(images, (47, 131), fit=56, flips=flips, mean=MEAN)
        assert_same(y, by_steps(images, (47, 131), 56, flips=flips, mean=MEAN))

    planned, compiled = (
        internals.watch(monkeypatch, event) for event in ("resize planned", "compiled")
    )
    internals.forget_plans()
    prepare()
    assert planned
    del planned[:], compiled[:]
    assert {internals.route_of(prepare) for _ in range(5)} == {"replayed"}
    assert not planned + compiled


@pytest.mark.parametrize("count", [4, 60])
def test_small_images_keep_to_generated_code(rates, count):
    rng, images = np.random.default_rng(0), photos(*[(32, 32)] * count)
    prepare = partial(rs.images.prepare, images, 224)

    def route():
        boxes = [(0, 0, *sides) for sides in rng.integers(8, 33, (count, 2)).tolist()]
        return internals.route_of(lambda: prepare(boxes=boxes))

    rates.line = 100
    assert any(route() == "replayed" for _ in range(200))
    assert [route() for _ in range(10)].count("replayed") > 7


def test_what_is_cut_off_a_thin_image_takes_no_memory():
    (strip,) = photos((2, 1000))
    prepare = partial(rs.images.prepare, [strip], 16, fit=64, dtype="uint8", layout="NHWC")
    whole = np.asarray(Image.fromarray(strip).resize((32_000, 64), Image.Resampling.BILINEAR))
    assert_same(prepare()[0], whole[24:40, 15_992:16_008])
    rs.set_jit("never")
    assert_same(prepare()[0], whole[24:40, 15_992:16_008])
    tracemalloc.start()
    try:
        prepare()
        assert tracemalloc.get_traced_memory()[1] < whole.nbytes // 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "process", [partial(rs.images.prepare, size=8), rs.images.from_config({"size": 8})]
)
def test_an_error_of_pillow_names_the_image_and_its_file(tmp_path, process):
    good, path = Image.fromarray(photos((60, 60))[0].copy()), tmp_path / "cut.jpg"
    good.save(path)
    path.write_bytes(path.read_bytes()[:900])
    with Image.open(path) as cut, pytest.raises(OSError, match=r"image 1, from .*cut\.jpg"):
        process([good, cut])


GOOD = np.zeros((10, 20, 3), "u1")


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([GOOD, GOOD[:0]], {}, r"the shape of image 1 is \(0, 20, 3\)"),
        ([GOOD, GOOD[0, 0]], {}, "the shape of image 1"),
        ([GOOD, GOOD[..., 0]], {}, "image 1 has 1 channels, expected 3, as image 0"),
        ([GOOD, GOOD.astype("f4")], {}, "the dtype of image 1 is float32, expected uint8"),
        ([], {}, "images is empty"),
        (Image.new("RGB", (4, 4)), {}, r"pass \[image\]"),
        ([GOOD] * 2, {"boxes": [(0, 0, 5, 5)]}, "the length of boxes is 1, expected 2"),
        ([GOOD] * 2, {"boxes": [(0, 0, 5, 5), (6, 0, 5, 5)]}, "the box of image 1 .* its 10 x 20"),
        ([GOOD], {"boxes": [(0, -1, 5, 5)]}, "the box of image 0"),
        ([GOOD], {"boxes": [(0, 0, 0, 5)]}, "the box of image 0"),
        ([GOOD], {"boxes": [(0, 0, 5)]}, "the box of image 0"),
        ([GOOD], {"flips": True}, "flips is True, expected a list"),
        (GOOD, {}, r"one image of the shape \(10, 20, 3\).* pass \[image\]"),
        ([GOOD], {"flips": {0: True}}, "flips is .* expected a list"),
        ([GOOD], {"flips": [np.ones(2)]}, r"flips\[0\] is"),
        ([GOOD], {"fill": "red"}, "fill is 'red'"),
        ([GOOD] * 2, {"mean": [1, 2]}, r"expected \(3,\), or one number$"),
        ([GOOD], {"flips": [0.3]}, r"flips\[0\] is 0.3"),
        ([GOOD], {"size": (1, 2, 3)}, "size is"),
        ([GOOD], {"size": 0}, "size"),
        ([GOOD], {"fit": "fill"}, "fit is 'fill', expected 'stretch'"),
        ([GOOD], {"fit": lambda *_: (0, 1, 0, 0)}, "the fit of image 0"),
        ([GOOD], {"fill": (1, 2)}, "fill is .* each of 3 channels"),
        ([GOOD], {"fill": 300}, "fill is 300"),
        ([GOOD], {"layout": "CHW"}, "layout is 'CHW'"),
        ([GOOD], {"method": "area"}, "method is 'area'"),
        ([GOOD], {"mean": [1, 2]}, "the shape of mean"),
        ([GOOD], {"out": np.zeros((1, 3, 8, 9), "f4")}, "the shape of out"),
    ],
)
def test_an_error_names_the_image_or_the_setting(jit, images, options, message):
    with pytest.raises(rs.ValidationError, match=f"^prepare: .*{message}"):
        rs.images.prepare(images, **{"size": 8} | options)
