"""Whole files, axes by name and encoded values, written and opened with xarray."""

import json
import warnings

import h5py
import nibabel
import numpy as np
import pytest
import safetensors.numpy
import tifffile
import zarr

import restride as rs

from .command import refusal, restride
from .libraries import assert_equal, everything_here, load

xr = pytest.importorskip("xarray")
pytest.importorskip("netCDF4")
pytestmark = pytest.mark.filterwarnings("ignore:dst leaves out", "ignore:.*onsolidated metadata")


@pytest.fixture
def climate():
    """The dataset as xarray reads it from in.nc."""
    heat = np.random.default_rng(0).uniform(250, 300, (6, 4, 5))
    heat[1, 2] = np.nan
    axes = "time", "lat", "lon"
    packed = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -32767}
    xr.Dataset(
        {
            "heat": (axes, heat, {"units": "K", "valid_range": np.int16([-3000, 3000])}),
            "rain": (axes, heat.astype("f4") - 250),
            "land": (axes[1:], np.arange(20, dtype="u1").reshape(4, 5)),
        },
        {
            "time": np.arange("2001-01-01", "2001-01-07", dtype="M8[D]").astype("M8[ns]"),
            "lat": ("lat", [10.001, 20.002, 35.003, 60.004], {"units": "degrees_north"}),
            "lon": np.arange(5) * 0.1,
        },
        {"title": "a week"},
    ).to_netcdf("in.nc", encoding={"heat": packed, "rain": {"_FillValue": -9999.0}})
    return xr.load_dataset("in.nc")


@pytest.mark.parametrize("dst", ["out.nc", "out.zarr"])
def test_every_array_is_ordered_and_cut_by_names(climate, dst):
    words = "--axes lon,LAT,time --select time=1:5,lat=::-1 --chunks time=-1,lat=2"
    done = restride("transpose", "in.nc", dst, *words.split())
    assert done.returncode == 0, done.stderr
    expected = climate.isel(time=slice(1, 5), lat=slice(None, None, -1))
    got = xr.load_dataset(dst)
    xr.testing.assert_identical(got, expected.transpose("lon", "lat", "time"))
    assert got.heat.encoding["dtype"] == "i2"
    assert got.heat.encoding["preferred_chunks"] == {"lon": 5, "lat": 2, "time": 4}


def test_a_dtype_decodes_the_values_and_spares_the_coordinates(climate):
    calls = []
    rs.files.copy("in.nc", "out.zarr", dtype="f2", progress=lambda *both: calls.append(both))
    got = xr.load_dataset("out.zarr")
    xr.testing.assert_equal(got, climate.astype("f4").astype("f2"))
    assert got.heat.attrs["valid_range"] == pytest.approx([243.15, 303.15])
    assert calls == sorted(calls)
    assert calls[-1][0] == calls[-1][1] == calls[0][1]


@pytest.mark.parametrize("name", ["heat", "rain"])
def test_encoded_values_are_refused_decoded_or_left(climate, name):
    for words in (["out.npy"], ["out.nc", "--dtype", "int32"]):
        assert "give --decode for" in refusal("in.nc", *words, "--name", name)
    assert "has no NaN" in refusal("in.nc", "o.npy", "--name", name, "--decode", "--dtype", "i4")
    for options in ({"decode": True}, {"dtype": "f4"}, {"dtype": "f8"}):
        rs.files.transpose("in.nc", "out.npy", name=name, overwrite=True, **options)
        assert_equal(load("out.npy"), climate[name].values.T.astype(options.get("dtype", "f4")))
    with pytest.warns(UserWarning, match="names of the axes.*marker of missing") as caught:
        rs.files.copy("in.nc", "stored.npy", name=name, decode=False)
    assert len(caught) == 1
    assert_equal(load("stored.npy"), xr.load_dataset("in.nc", decode_cf=False)[name].values)


@pytest.mark.parametrize(("stored", "offset"), [("i4", 0.5), ("i2", 1e7)])
def test_values_that_float32_would_merge_are_float64(stored, offset):
    numbers = np.iinfo(stored).max - np.arange(9, dtype=stored)
    attributes = {"scale_factor": 0.001, "add_offset": offset}
    xr.Dataset({"v": ("n", numbers, attributes)}).to_netcdf("in.nc")
    rs.files.copy("in.nc", "out.npy", name="v", decode=True)
    assert_equal(load("out.npy"), numbers * 0.001 + offset)


def test_a_palette_becomes_a_last_axis():
    chance = np.random.default_rng(0)
    x, palette = (
        chance.integers(0, 256, (200, 300), "u1"),
        chance.integers(0, 65536, (3, 256), "u2"),
    )
    tifffile.imwrite("in.tif", x, photometric="palette", colormap=palette)
    assert "a palette" in refusal("in.tif", "out.npy")
    options = {"decode": True, "memory": "64KiB", "select": {0: slice(None, None, -2)}}
    rs.files.transpose("in.tif", "out.npy", **options)
    assert_equal(load("out.npy"), palette.T[x[::-2].T])
    rs.files.rearrange("in.tif", "flat.npy", "h w -> (w h)", **options)
    assert_equal(load("flat.npy"), palette.T[x[::-2].T.ravel()])


def test_a_palette_has_no_colour_for_missing_cells():
    x, palette = np.eye(4, dtype="u1"), np.arange(768, dtype="u2").reshape(3, 256)
    no_data = (42113, "s", 0, "0", True)
    tifffile.imwrite("in.tif", x, photometric="palette", colormap=palette, extratags=[no_data])
    with pytest.warns(UserWarning, match="a marker of missing values"):
        rs.files.copy("in.tif", "out.npy", decode=True)
    assert_equal(load("out.npy"), palette.T[x])


def test_a_pattern_names_the_axes_that_it_changes(climate):
    with pytest.warns(UserWarning, match="axis 'lat'.*axis 'lon'"):
        rs.files.rearrange("in.nc", "out.nc", "t h w -> (h w) t", name="heat")
    got = xr.load_dataset("out.nc").heat
    assert (got.dims, list(got.coords)) == (("h_w", "time"), ["time"])
    assert_equal(got.time.values, climate.time.values)
    np.testing.assert_array_equal(got.values, climate.heat.values.reshape(6, 20).T)


@pytest.mark.parametrize("option", ["--axes=day,lat", "--select=day=1", "--chunks=day=1"])
@pytest.mark.usefixtures("climate")
def test_an_unknown_axis_is_one_line_with_the_known_ones(option):
    words = ["transpose", "in.nc", "out.zarr", "--axes=lon,lat,time", option]
    for more in ([], ["--name", "heat"]):
        before = everything_here()
        (line,) = restride(*words, *more).stderr.splitlines()
        assert all(word in line for word in ("'day'", "give one of", "'lat'", "'time'"))
        assert everything_here() == before


@pytest.mark.usefixtures("climate")
def test_info_shows_the_description():
    text = restride("info", "in.nc").stdout
    assert all(part in text for part in ("axis 1: lat", "unit K", "scale 0.01", "missing -32767"))
    arrays = json.loads(restride("info", "in.nc", "--json").stdout)["arrays"]
    (heat,) = (array for array in arrays if array["name"] == "heat")
    assert [axis["name"] for axis in heat["axes"]] == ["time", "lat", "lon"]
    assert (heat["shape"], heat["offset"], heat["missing"]) == ([6, 4, 5], 273.15, [-32767])


def test_groups_and_their_attributes_go_with_the_arrays():
    with h5py.File("in.h5", "w") as file:
        file.update({"a/b/x": np.arange(6).reshape(2, 3), "y": np.float32(2)})
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
        file.create_group("empty").attrs["why"] = "later"
        file["a"].attrs["gain"] = 3
    with pytest.warns(UserWarning, match="the arrays 'ragged'"):
        rs.files.copy("in.h5", "out.zarr")
    root = zarr.open_group("out.zarr")
    assert (root["a"].attrs["gain"], root["empty"].attrs["why"], root["y"][()]) == (3, "later", 2)
    assert_equal(root["a/b/x"][...], np.arange(6).reshape(2, 3))


@pytest.mark.parametrize("dst", ["out.safetensors", "out.h5", "out.zarr"])
def test_a_whole_file_is_whole_or_absent_and_drops_no_array(dst):
    arrays = {"a": np.arange(3, dtype="u1"), "b": np.ones((2, 5)), "c": np.zeros(0, "f4")}
    safetensors.numpy.save_file(arrays, "in.safetensors", {"format": "pt"})
    np.savez("fewer.npz", a=arrays["a"], b=arrays["b"])

    def cancel(done, total):
        if done == total:
            raise KeyboardInterrupt

    before = everything_here()
    with pytest.raises(KeyboardInterrupt):
        rs.files.copy("in.safetensors", dst, progress=cancel)
    assert everything_here() == before
    with warnings.catch_warnings(action="error"):
        rs.files.copy("fewer.npz", dst)
        rs.files.copy("in.safetensors", dst, overwrite=True)
    assert "would drop: 'c'" in refusal("fewer.npz", dst, "--force")
    for name, x in arrays.items():
        assert_equal(load(dst, name), x)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_an_xarray_object_brings_its_description(climate, calendar):
    heat = climate.heat.convert_calendar(calendar).assign_coords(lon=list("abcde"))
    del heat.attrs["valid_range"]
    rs.files.transpose(heat, "out.nc", ("lat", "lon", "time"))
    xr.testing.assert_identical(
        xr.load_dataset("out.nc").heat, heat.transpose("lat", "lon", "time")
    )


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("dst", ["out.nc", "out.zarr"])
def test_texts_go_with_a_whole_file(dst):
    names = np.array([["a", "", "Zürich"], ["bb", "c", "d"]])
    data = xr.Dataset({"name": (("n", "m"), names), "v": ("n", [1.0, 2.0]), "note": "hi"})
    data = data.assign_coords(m=["p", "qq", "r"])
    data.to_netcdf("in.nc")
    rs.files.transpose("in.nc", dst, ("m", "n"), select={"m": slice(1, None)}, dtype="f4")
    xr.testing.assert_identical(xr.load_dataset(dst), data.isel(m=[1, 2]).transpose("m", "n"))


def test_a_lone_variable_keeps_the_attributes_of_its_file():
    data = xr.Dataset({"v": ("n", [1, 2])}, attrs={"title": "two"})
    data.to_netcdf("in.nc")
    rs.files.copy("in.nc", "out.zarr")
    xr.testing.assert_identical(xr.load_dataset("out.zarr"), data)


@pytest.mark.parametrize("dst", ["out.h5", "out.zarr", "out.npy"])
def test_scaled_nifti_is_decoded_for_any_other_format(dst):
    image = nibabel.Nifti1Image(np.arange(24, dtype="i2").reshape(2, 3, 4), np.eye(4))
    image.header.set_slope_inter(0.1, 7)
    nibabel.save(image, "in.nii")
    rs.files.copy("in.nii", dst)
    assert_equal(load(dst), load("in.nii"))
