"""A result states nothing false, loses nothing in silence, and comes in any loop."""

import subprocess
import sys
import warnings
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import tifffile

import restride as rs

from .command import refusal
from .libraries import assert_equal, load

xr = pytest.importorskip("xarray")
pytest.importorskip("netCDF4")
pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated metadata")
X = np.arange(4 * 5 * 6, dtype="u2").reshape(4, 5, 6)

IN_LOOPS = """
import h5py, restride as rs
with h5py.File("in.h5") as file:
    for dataset in file.values():
        rs.files.copy(dataset, "values.h5")
        for _ in file.items():
            rs.files.copy("in.h5", "items.npy")
    file.visititems(lambda name, dataset: rs.files.copy(dataset, "visited.h5"))
"""


def test_a_call_within_a_loop_of_h5py():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=X, chunks=True)
    subprocess.run([sys.executable, "-c", IN_LOOPS], check=True, timeout=60)
    for path in ("values.h5", "items.npy", "visited.h5"):
        assert_equal(load(path), X)


@pytest.mark.parametrize("pattern", ["a b c -> (a b) c", "t z c -> c z t"])
def test_the_letters_of_a_pattern_label_no_whole_axis(pattern):
    with warnings.catch_warnings(action="error"):
        rs.files.rearrange(X, "out.tif", pattern)
    with tifffile.TiffFile("out.tif") as file:
        assert not set(file.series[0].axes) & set("TZC")


def test_the_coordinate_of_a_single_index_is_kept_or_named():
    xr.Dataset({"v": (("z", "y", "x"), X)}, {"z": [1.0, 2, 4, 8]}).to_netcdf("in.nc")
    with pytest.warns(UserWarning, match="the coordinate of axis 'z'"):
        rs.files.copy("in.nc", "one.nc", name="v", select={"z": 2})
    with warnings.catch_warnings(action="error"):
        rs.files.copy("in.nc", "whole.nc", select={"z": 2})
    assert xr.load_dataset("whole.nc").z == 4


def test_a_part_of_the_colours_is_named():
    tifffile.imwrite("in.tif", X[..., :3].astype("u1"), photometric="rgb")
    with pytest.warns(UserWarning, match="the colour model"):
        rs.files.copy("in.tif", "out.tif", select={2: slice(None, None, -1)})


@pytest.mark.parametrize("src", ["in.npz", "in.nii.gz", "*.npz", "*.nii.gz"])
@pytest.mark.parametrize("index", [0, 20])
def test_a_part_of_a_damaged_stream_is_refused(src, index):
    x = np.random.default_rng(0).integers(0, 255, (40, 40, 40), "u1")
    np.savez("in.npz", x)
    nibabel.save(nibabel.Nifti1Image(x, np.eye(4)), "in.nii.gz")
    path = Path(src.replace("*", "in"))
    data = bytearray(path.read_bytes())
    data[600] ^= 1
    path.write_bytes(data)
    axis = -3 if src.endswith("npz") else -1
    assert "CRC" in refusal(src, "out.npy", f"--select={axis}={index}")


@pytest.mark.parametrize("dst", ["out.nc", "out.zarr", "out.h5"])
def test_each_series_keeps_its_own_pixel_size(dst):
    series = {"fine": (X[0], 0.5), "coarse": (X[1], 2.0), "small": (X[2, :3], 0.5)}
    with tifffile.TiffWriter("in.ome.tif") as file:
        for name, (image, size) in series.items():
            sizes = {"PhysicalSizeX": size, "PhysicalSizeY": size}
            file.write(image, metadata={"axes": "YX", "Name": name, **sizes})
    rs.files.copy("in.ome.tif", dst, chunks={"x": 2})
    got = xr.load_dataset(dst, engine="zarr" if dst.endswith("zarr") else "netcdf4")
    for name, (image, size) in series.items():
        assert_equal(got[name].values, image)
        for axis, extent in got[name].sizes.items():
            assert_equal(got[axis].values, np.arange(extent) * size)


def test_the_further_coordinates_of_one_variable_are_named():
    places = {"lat": (("y", "x"), X[0] * 0.5)}
    xr.Dataset({"v": (("z", "y", "x"), X)}, places).to_netcdf("in.nc")
    with pytest.warns(UserWarning, match="the arrays 'lat'"):
        rs.files.copy("in.nc", "out.zarr", name="v")


@pytest.mark.filterwarnings("ignore:dst leaves out")
def test_left_and_right_stay_apart_through_other_formats():
    affine = nibabel.affines.from_matvec(np.diag([-2.0, 2, 3]), [90, -126, -72])
    nibabel.save(nibabel.Nifti1Image(X, affine), "in.nii")
    rs.files.copy("in.nii", "out.nc")
    assert xr.load_dataset("out.nc").x.values.tolist() == [90, 88, 86, 84]
    rs.files.copy("out.nc", "back.nii")
    assert np.array_equal(nibabel.load("back.nii").affine, affine)
    with pytest.warns(UserWarning, match="the direction and the origin of axis 'x'"):
        rs.files.transpose("in.nii", "out.ome.tif")
    with tifffile.TiffFile("out.ome.tif") as file:
        assert 'PhysicalSizeX="2.0"' in file.ome_metadata


def test_joined_dates_may_be_counted_from_several_days():
    dates = np.array(["2001-01-01", "2001-01-02", "2002-03-01T06", "2002-03-01T13"], "M8[ns]")
    whole = xr.Dataset({"v": (("time", "y", "x"), X)}, {"time": dates}, {"title": "two parts"})
    whole.isel(time=[0, 1]).to_netcdf("in1.nc")
    whole.isel(time=[2, 3]).to_netcdf("in2.nc")
    rs.files.copy("in?.nc", "out.nc", join="time")
    xr.testing.assert_identical(xr.load_dataset("out.nc"), whole)
