"""TIFF files that tifffile wrote are converted, and opened in tifffile and Pillow."""

import warnings

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

import restride as rs

from .command import refusal
from .libraries import assert_equal

X = np.random.default_rng(0).integers(0, 256, (3, 6, 2, 20, 24), np.uint8)
SIZES = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0, "TimeIncrement": 1.5}
CHANNELS = {"Name": ["DAPI", "GFP é <b>"], "Color": [65535, -16776961]}
PALETTE = np.random.default_rng(1).integers(0, 256, (3, 256)).astype("u2") * 257

pytestmark = pytest.mark.filterwarnings("error")


def opened(path):
    with tifffile.TiffFile(path) as file:
        (series,) = file.series
        return series.axes, series.asarray()


def pixels_of(path):
    with tifffile.TiffFile(path) as file:
        return tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]


def save_ome(x=X, axes="TZCYX", **metadata):
    tifffile.imwrite("in.ome.tif", x, photometric="minisblack", metadata={"axes": axes, **metadata})
    return "in.ome.tif"


def picture(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGBA"))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("dst", ["out.ome.tif", "out.tif"])
@pytest.mark.parametrize("axes", ["ZYX", "TYX", "CYX", "EYX"])
def test_a_stack_keeps_its_axis(axes, dst, compression):
    src = "in.tif"
    tifffile.imwrite(src, X[0, :, 0], metadata={"axes": axes})
    rs.files.copy(src, dst, compression=compression)
    assert opened(dst)[0] == axes
    assert_equal(opened(dst)[1], X[0, :, 0])


@pytest.mark.parametrize("dst", ["out.ome.tif", "out.tif"])
def test_the_description_of_an_ome_tiff_follows_its_axes(dst):
    rs.files.transpose(save_ome(**SIZES, Channel=CHANNELS), dst, (0, 2, 1, 3, 4))
    assert opened(dst)[0] == "TCZYX"
    assert_equal(opened(dst)[1], X.swapaxes(1, 2))
    pixels = pixels_of(dst)
    assert {key: pixels[key] for key in SIZES} == SIZES
    assert (pixels["PhysicalSizeXUnit"], pixels["TimeIncrementUnit"]) == ("µm", "s")
    assert {key: [each[key] for each in pixels["Channel"]] for key in CHANNELS} == CHANNELS


def test_a_part_keeps_its_place():
    select = {"t": 0, "c": 1, "z": slice(1, None, 2), "x": slice(4, None)}
    with pytest.warns(UserWarning, match="the coordinate of axis 't'"):
        rs.files.copy(save_ome(**SIZES), "part.ome.tif", select=select)
    rs.files.copy("part.ome.tif", "out.ome.tif")
    pixels = pixels_of("out.ome.tif")
    assert pixels["PhysicalSizeZ"] == 4
    places = [(plane["PositionZ"], plane["PositionX"]) for plane in pixels["Plane"]]
    assert places == [(2, 1), (6, 1), (10, 1)]


def test_an_imagej_hyperstack_stays_one_and_becomes_an_ome_tiff():
    tables = [np.outer(tint, np.arange(256)).astype("u1") for tint in ((0, 0, 1), (1, 0, 0))]
    stated = {"spacing": 2.0, "unit": "um", "finterval": 1.5, "Labels": ["a", "b"] * 18}
    metadata = {"axes": "TZCYX", "LUTs": tables, "mode": "composite", **stated}
    tifffile.imwrite("in.tif", X, imagej=True, resolution=(4, 2), metadata=metadata)
    rs.files.copy("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.series[0].axes, file.pages[0].resolution) == ("TZCYX", (4, 2))
        assert {key: file.imagej_metadata[key] for key in stated} == stated | {"unit": "micron"}
        assert np.array_equal(file.imagej_metadata["LUTs"], tables)
        assert_equal(file.asarray(), X)
    rs.files.copy("out.tif", "out.ome.tif")
    pixels = pixels_of("out.ome.tif")
    assert {key: pixels[key] for key in SIZES} == SIZES
    assert [each["Color"] for each in pixels["Channel"]] == CHANNELS["Color"]


@pytest.mark.parametrize("shape", [(5, 20, 24), (2, 5, 20, 24), (2, 3, 5, 20, 24)])
def test_unknown_axes_get_no_name_in_an_ome_tiff(shape):
    x = np.resize(X, shape)
    rs.files.copy(x, "out.ome.tif")
    assert opened("out.ome.tif")[0] == "Q" * (len(shape) - 2) + "YX"
    assert_equal(opened("out.ome.tif")[1], x)


def test_three_values_are_no_colour_unless_the_source_says_so():
    rs.files.copy(X[0, 0, 0].reshape(10, 16, 3), "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.pages[0].photometric, file.pages[0].shape) == (1, (10, 16, 3))
    rs.files.rearrange(X[0, 0, 0].reshape(10, 16, 3), "rgb.tif", "y x rgb -> y x rgb")
    assert_equal(picture("rgb.tif")[..., :3], X[0, 0, 0].reshape(10, 16, 3))


def test_rows_and_columns_that_are_not_last():
    src = save_ome(X[0, :, 0], "ZYX", PhysicalSizeZ=2.0)
    with pytest.raises(rs.ValidationError, match=r"\(y, x, z\).*write a plain \.tif"):
        rs.files.transpose(src, "out.ome.tif", (1, 2, 0))
    with pytest.warns(UserWarning, match="spacing of axis 'z'"):
        rs.files.transpose(src, "out.tif", (1, 2, 0))
    assert opened("out.tif")[0] == "YXZ"


PICTURES = {
    "inverted": (X[0, 0, 0], {"photometric": "miniswhite"}),
    "bilevel": (X[0, 0, 0] > 99, {"photometric": "miniswhite"}),
    "palette": (X[0, 0, 0], {"colormap": PALETTE}),
    "cmyk": (np.resize(X, (20, 24, 4)), {"photometric": "separated"}),
    "planar": (X[:, 0, 0], {"photometric": "rgb", "planarconfig": "separate"}),
    "alpha": (np.resize(X, (20, 24, 4)), {"photometric": "rgb", "extrasamples": [2]}),
    "premultiplied": (np.resize(X, (20, 24, 4)), {"photometric": "rgb", "extrasamples": [1]}),
    "grey and alpha": (np.resize(X, (20, 24, 2)), {"extrasamples": [2]}),
}


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("dst", ["out.tif", "out.ome.tif"])
@pytest.mark.parametrize("kind", PICTURES)
def test_the_same_picture(kind, dst, compression):
    x, options = PICTURES[kind]
    tifffile.imwrite("in.tif", x, **options)
    rs.files.copy("in.tif", dst, compression=compression)
    assert_equal(opened(dst)[1], x)
    assert_equal(picture(dst), picture("in.tif"))


def test_planes_of_colour_are_interleaved_and_tiled():
    x = np.resize(X, (3, 1100, 1000))
    tifffile.imwrite("in.tif", x, photometric="rgb", planarconfig="separate")
    rs.files.transpose("in.tif", "last.tif", (1, 2, 0))
    rs.files.copy("in.tif", "tiled.tif", compression="packbits", memory="1MiB")
    for path in ("last.tif", "tiled.tif"):
        assert_equal(picture(path), picture("in.tif"))


@pytest.mark.parametrize("kind", ["inverted", "palette"])
def test_colours_that_dst_cannot_hold(kind):
    x, options = PICTURES[kind]
    tifffile.imwrite("in.tif", x, **options)
    assert "decode" in refusal("in.tif", "out.npy")
    with warnings.catch_warnings(action="ignore"):
        rs.files.copy("in.tif", "stored.npy", decode=False)
        rs.files.copy("in.tif", "out.npy", decode=True)
    assert_equal(np.load("stored.npy"), x)
    assert_equal(np.load("out.npy"), 255 - x if kind == "inverted" else PALETTE.T[x])


def test_a_mask_is_true_or_false_however_it_is_shown():
    tifffile.imwrite("in.tif", X[0, 0, 0] > 99)
    with pytest.warns(UserWarning, match="inverted"):
        rs.files.copy("in.tif", "out.npy")
    assert_equal(np.load("out.npy"), X[0, 0, 0] > 99)


def test_missing_values_and_tags():
    x = X[0, 0, 0].astype("i2") - 9999
    tags = [(42113, "s", 0, "-9999"), (33550, "d", 3, (30.0, 30.0, 0.0)), (315, "s", 0, "me")]
    tifffile.imwrite("in.tif", x, extratags=tags)
    with pytest.warns(UserWarning, match="GeoTIFF"):
        rs.files.copy("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.pages[0].nodata, file.shaped_metadata[0]["Artist"]) == (-9999, "me")
    rs.files.copy("out.tif", "float.tif", dtype="f4")
    assert_equal(opened("float.tif")[1], np.where(x == -9999, np.nan, x).astype("f4"))


def test_an_imagej_calibration_is_a_scale():
    metadata = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite("in.tif", X[0, 0, 0].astype("u2"), imagej=True, metadata=metadata)
    rs.files.copy("in.tif", "out.npy", dtype="f4")
    assert_equal(np.load("out.npy"), X[0, 0, 0].astype("f4") - 32768)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("runs", [[100, 37], [None] * 9, [None, None, 7], [5, 5]])
def test_appended_frames_are_one_stack(runs, compression):
    frames = np.resize(X.ravel()[:-1], (sum(n or 1 for n in runs), 20, 24))
    for part, n in zip(np.split(frames, np.cumsum([n or 1 for n in runs])), runs, strict=False):
        tifffile.imwrite("in.tif", part if n else part[0], append=True, compression=compression)
    rs.files.transpose("in.tif", "out.npy", memory="64KiB")
    assert_equal(np.load("out.npy"), frames.T)


def test_unlike_series_have_names():
    with tifffile.TiffWriter("in.tif") as file:
        file.write(X[0, 0, 0, ::4, ::4], metadata={"name": "thumbnail"})
        file.write(X[0, :, 0], metadata={"name": "stack"})
    assert "'thumbnail', 'stack'" in refusal("in.tif", "out.npy")
    with pytest.warns(UserWarning, match="hold: the attributes 'name'$"):
        rs.files.copy("in.tif", "out.npy", name="stack")
    assert_equal(np.load("out.npy"), X[0, :, 0])
    rs.files.copy("in.tif", "out.h5")
    with h5py.File("out.h5") as file:
        assert_equal(file["thumbnail"][...], X[0, 0, 0, ::4, ::4])


def test_the_images_of_an_ome_tiff_are_no_stack():
    with tifffile.TiffWriter("in.ome.tif") as file:
        for at in range(2):
            file.write(X[at, :, 0], metadata={"axes": "ZYX", "PhysicalSizeZ": at + 1.0})
    assert "'Image0', 'Image1'" in refusal("in.ome.tif", "out.npy")
    rs.files.copy("in.ome.tif", "out.ome.tif", name="Image1")
    assert pixels_of("out.ome.tif")["PhysicalSizeZ"] == 2
    assert_equal(opened("out.ome.tif")[1], X[1, :, 0])


@pytest.mark.parametrize(("dtype", "text"), [("f4", "-3.4028234663852886e+38"), ("i2", "-9999.0")])
def test_markers_that_tifffile_takes_for_zero(dtype, text):
    x = np.array([[0, float(text), 7]] * 2).astype(dtype)
    tifffile.imwrite("in.tif", x, extratags=[(42113, "s", 0, text)])
    rs.files.copy("in.tif", "out.npy", decode=True)
    assert_equal(np.load("out.npy"), np.array([[0, np.nan, 7]] * 2, "f4"))


def test_a_photograph_keeps_its_dots_per_inch():
    Image.fromarray(np.resize(X, (20, 24, 3))).save("in.tif", dpi=(300, 150))
    rs.files.copy("in.tif", "out.tif")
    with Image.open("out.tif") as image:
        assert image.info["dpi"] == (300, 150)
    assert_equal(picture("out.tif"), picture("in.tif"))


def test_a_colour_table_that_is_no_single_colour_is_named():
    tables = [np.resize(X, (3, 256))] * 2
    metadata = {"axes": "CYX", "LUTs": tables, "Info": "notes"}
    tifffile.imwrite("in.tif", X[0, 0], imagej=True, metadata=metadata)
    with pytest.warns(UserWarning, match="LUTs"):
        rs.files.copy("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.imagej_metadata["Info"], "LUTs" in file.imagej_metadata) == ("notes", False)
