"""Many files as one source."""

import gzip
import os
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
import xarray

import restride as rs

from .command import refusal
from .libraries import READ, assert_equal, save
from .test_parts import save_ome

X = np.random.default_rng(0).integers(0, 1 << 15, (11, 6, 40, 50)).astype("u2")

pytestmark = pytest.mark.filterwarnings("ignore:dst leaves out")


def save_frames(suffix, frames=X, **options):
    os.mkdir("frames")
    return [save(f"frames/f{at}.{suffix}", frame, **options) for at, frame in enumerate(frames)]


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", READ)
def test_frames_are_stacked_in_natural_order(suffix, compressed):
    save_frames(suffix, chunks=(2, 20, 50), compressed=compressed)
    rs.files.transpose(f"frames/f*.{suffix}", "out.npy", (2, 1, 3, 0), memory="128KiB")
    assert_equal(np.load("out.npy"), X.transpose(2, 1, 3, 0))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("suffix", ["npy", "npz", "h5", "tif", "nii.gz"])
def test_unequal_parts_are_joined(suffix, axis):
    save_frames(suffix, np.split(X, [2, 5], axis))
    rs.files.transpose("frames", "out.npy", join=axis, memory="64KiB")
    assert_equal(np.load("out.npy"), X.T)


def test_a_list_keeps_its_order_and_a_folder_skips_notes():
    paths = save_frames("npy")
    Path("frames/notes.txt").write_text("eleven"), Path("frames/._f0.npy").write_text("")
    rs.files.copy([paths[3], Path(paths[1]), paths[3]], "list.npy")
    rs.files.copy("frames", "folder.npy", select={0: slice(None, None, -3), 1: 2})
    assert_equal(np.load("list.npy"), X[[3, 1, 3]])
    assert_equal(np.load("folder.npy"), X[::-3, 2])


def test_a_stream_is_read_forwards(monkeypatch):
    x = np.resize(X, (2, 40, 50, 12, 6))
    save_frames("nii.gz", x)
    seek, backwards = gzip.GzipFile.seek, []

    def watched(file, offset, *whence):
        backwards.append(not whence and 1000 < offset < seek(file, 0, 1))
        return seek(file, offset, *whence)

    monkeypatch.setattr(gzip.GzipFile, "seek", watched)
    rs.files.copy("frames", "out.npy", memory="512KiB")
    assert_equal(np.load("out.npy"), x)
    assert backwards
    assert not any(backwards)


@pytest.mark.skipif(os.name == "nt", reason="counts file descriptors")
def test_few_files_are_open_at_once():
    x = np.resize(X, (300, 40, 50))
    save_frames("npy", x)
    count = psutil.Process().num_fds
    before, counts = count(), []
    rs.files.copy("frames", "out.npy", memory="64KiB", progress=lambda *_: counts.append(count()))
    assert_equal(np.load("out.npy"), x)
    assert max(counts) < before + 16
    assert count() <= before


def test_mistakes_name_the_file_and_the_cure():
    save_frames("npy")
    assert "no file matches 'frames/*.tif'" in refusal("frames/*.tif", "out.npy")
    assert "'frames/f0.npy' lacks" in refusal("frames", "out.npy", "--join", "time")
    assert "same file as src" in refusal("frames", "frames/f7.npy", "--force")
    assert "one file" in refusal("frames/f0.npy", "out.npy", "--join", "0")
    np.save("frames/f7.npy", X[0, :5])
    line = refusal("frames", "out.npy")
    assert "'frames/f7.npy' has the shape (5, 40, 50)" in line
    assert "leave that file out" in line
    np.save("frames/f7.npy", X[0].astype("f4"))
    assert "'frames/f7.npy' holds float32" in refusal("frames", "out.npy")
    save("frames/f11.tif", X[0])
    assert ".npy and TIFF files" in refusal("frames", "out.npy")


def test_the_files_of_one_ome_tiff_are_not_repeated():
    save_ome()
    rs.files.copy("*.ome.tif", "out.npy")
    assert_equal(np.load("out.npy"), tifffile.imread("a.ome.tif"))


def test_the_frames_description_is_kept():
    for at, x in enumerate(X):
        tifffile.imwrite(f"{at}.ome.tif", x, metadata={"axes": "ZYX", "PhysicalSizeZ": 2.5})
    rs.files.rearrange("*.tif", "out.ome.tiff", "t z y x -> t z y x")
    with tifffile.TiffFile("out.ome.tiff") as file:
        assert (file.series[0].axes, 'PhysicalSizeZ="2.5"' in file.ome_metadata) == ("TZYX", True)


def save_months(scales):
    months = []
    for at, scale in enumerate(scales):
        values = np.where(X[at, :3] % 9, X[at, :3] % 99 / 2, np.nan)
        time = np.datetime64("2020-01-01", "ns") + np.arange(3 * at, 3 * at + 3).astype("m8[D]")
        coords = {"time": time, "lat": np.linspace(-60, 60, 40)}
        month = xarray.DataArray(values, coords, ("time", "lat", "lon"), "air")
        packing = {"dtype": "i2", "scale_factor": scale, "_FillValue": -1}
        encoding = {"air": packing, "time": {"units": "days since 2020-01-01"}}
        month.to_netcdf(f"m{at}.nc", encoding=encoding)
        months.append(month)
    return xarray.concat(months, "time")


def test_coordinates_are_joined():
    expected = save_months([0.5, 0.5, 0.5])
    rs.files.transpose("m*.nc", "out.nc", ("lat", "lon", "time"), name="air", join="time")
    with xarray.open_dataarray("out.nc") as got:
        assert got.encoding["dtype"] == "i2"
        xarray.testing.assert_equal(got, expected.transpose("lat", "lon", "time"))


def test_files_that_are_packed_differently_are_decoded_each_in_its_own_way():
    expected = save_months([0.5, 0.25, 0.125])
    line = refusal("m*.nc", "out.nc", "--name", "air", "--join", "time")
    assert "m1.nc" in line
    assert "decode" in line
    rs.files.copy("m*.nc", "out.nc", name="air", join="time", decode=True)
    with xarray.open_dataarray("out.nc") as got:
        xarray.testing.assert_equal(got, expected)
