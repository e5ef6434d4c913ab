"""OME-Zarr, written and opened by ngff-zarr, and checked against the schemas that it ships."""

import os

import numpy as np
import pytest
import zarr

import restride as rs

from .libraries import assert_equal

ngff_zarr = pytest.importorskip("ngff_zarr")
pytest.importorskip("jsonschema")
pytestmark = pytest.mark.filterwarnings("error:.*cannot hold")

X = np.arange(2 * 3 * 4 * 6 * 8, dtype="u2").reshape(2, 3, 4, 6, 8)
SCALE = {"t": 1.0, "c": 1.0, "z": 2.0, "y": 0.5, "x": 0.25}
SHIFT = {"t": 0.0, "c": 0.0, "z": 10.0, "y": -3.0, "x": 0.0}
UNITS = dict.fromkeys("zyx", "micrometer")
CHANNELS = {"DAPI": "0000FF", "GFP": "00FF00", "RFP": "FF0000"}


def save(version, coarser=()):
    image = ngff_zarr.to_ngff_image(X, tuple("tczyx"), SCALE, SHIFT, axes_units=UNITS)
    levels = ngff_zarr.to_multiscales(image, list(coarser), ngff_zarr.Methods.ITKWASM_BIN_SHRINK)
    levels.metadata.omero = ngff_zarr.Omero(
        [
            ngff_zarr.OmeroChannel(colour, ngff_zarr.OmeroWindow(0, 2000, at, 900), label)
            for at, (label, colour) in enumerate(CHANNELS.items())
        ]
    )
    ngff_zarr.to_ngff_zarr("in.ome.zarr", levels, version=version)
    return "in.ome.zarr"


def load(path, version="0.5"):
    ngff_zarr.validate(dict(zarr.open_group(path, mode="r").attrs), version)
    levels = ngff_zarr.from_ngff_zarr(path, validate=True)
    return levels.images[0], levels.metadata.omero


@pytest.mark.parametrize("source", ["0.4", "0.5"])
@pytest.mark.parametrize(("version", "zarr_format"), [("0.4", 2), ("0.5", None)])
def test_a_rechunked_image_is_the_same_image(source, version, zarr_format):
    src, options = save(source), {"chunks": {"z": 2}, "zarr_format": zarr_format}
    for overwrite in (False, True):
        rs.files.copy(src, "out.ome.zarr", overwrite=overwrite, **options)
    image, omero = load("out.ome.zarr", version)
    assert_equal(np.asarray(image.data), X)
    assert (tuple(image.dims), image.scale, image.translation) == (tuple("tczyx"), SCALE, SHIFT)
    assert UNITS.items() <= image.axes_units.items()
    assert {channel.label: channel.color for channel in omero.channels} == CHANNELS


def test_places_and_channels_follow_a_selection():
    select = {"t": 0, "c": slice(1, 3), "z": slice(1, 4, 2)}
    rs.files.copy(save("0.5"), "out.ome.zarr", select=select)
    image, omero = load("out.ome.zarr")
    assert_equal(np.asarray(image.data), X[0, 1:3, 1:4:2])
    assert (image.scale["z"], image.translation["z"], image.scale["x"]) == (4, 12, 0.25)
    assert [(c.label, c.window.start) for c in omero.channels] == [("GFP", 1), ("RFP", 2)]


@pytest.mark.parametrize("path", ["between.nc", "between.h5", "between.zarr"])
def test_spacing_and_labels_outlast_a_format_with_coordinates(path):
    with pytest.warns(UserWarning, match="cannot hold"):
        rs.files.copy(save("0.4"), path, dst_name="image")
    rs.files.copy(path, "out.ome.zarr")
    image, omero = load("out.ome.zarr")
    assert (image.scale, image.translation) == (SCALE, SHIFT)
    assert [channel.label for channel in omero.channels] == list(CHANNELS)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_the_finest_level_is_read_and_the_others_are_named(version):
    with pytest.warns(UserWarning, match="the coarser levels 'scale1/image'"):
        rs.files.copy(save(version, [2]), "out.ome.zarr")
    assert_equal(np.asarray(load("out.ome.zarr")[0].data), X)


def test_a_coarser_level_is_read_by_its_name():
    coarse = ngff_zarr.from_ngff_zarr(save("0.5", [2]))
    rs.files.copy("in.ome.zarr", "out.ome.zarr", name=coarse.metadata.datasets[1].path)
    image, expected = load("out.ome.zarr")[0], coarse.images[1]
    assert_equal(np.asarray(image.data), np.asarray(expected.data))
    assert (image.scale, image.translation) == (expected.scale, expected.translation)


@pytest.mark.parametrize(
    ("pattern", "cure"),
    [("a b y x -> a b y x", "plain Zarr"), ("y x c t -> y x c t", "transpose to the axes t,c,y,x")],
)
def test_axes_that_the_standard_forbids_are_refused(pattern, cure):
    with pytest.raises(ValueError, match=cure):
        rs.files.rearrange(X[0], "out.ome.zarr", pattern)
    with pytest.raises(ValueError, match="needs a name for each axis"):
        rs.files.copy(X, "out.ome.zarr")
    assert not os.listdir()


def test_a_pyramid_is_not_replaced_by_one_level():
    with pytest.raises(ValueError, match="holds other arrays"):
        rs.files.rearrange(X[0, 0], save("0.5", [2]), "z y x -> z y x", overwrite=True)
