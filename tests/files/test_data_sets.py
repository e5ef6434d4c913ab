"""netCDF, HDF5 and Zarr, written by xarray or h5py, and opened as a colleague would."""

import multiprocessing
import os

import h5py
import numpy as np
import pytest
import zarr

import restride as rs

from .libraries import assert_equal, everything_here

xr = pytest.importorskip("xarray")
netCDF4 = pytest.importorskip("netCDF4")
pytestmark = pytest.mark.filterwarnings(
    "error:.*cannot hold", "ignore:.*(Zarr V3 spec|onsolidated metadata)"
)

X = np.arange(120, dtype="i2").reshape(4, 5, 6)
# A path, and restride's options for writing it.
KINDS = {
    "netCDF": ("{}.nc", {}),
    "HDF5": ("{}.h5", {}),
    "Zarr 2": ("{}.zarr", {"zarr_format": 2}),
    "Zarr 3": ("{}.zarr", {}),
}


def weather(has_texts=True):
    kelvins = np.where(X % 7 == 3, np.nan, 270 + X / 4)
    data = xr.Dataset(
        {
            "packed": (("time", "lat", "lon"), kelvins, {"units": "K", "long_name": "Wärme"}),
            "marked": (("time", "lat", "lon"), kelvins.astype("f4")),
            "counts": (("lat", "lon"), X[0]),
            "land": (("lat", "lon"), X[0] % 2 == 0),
            "level": ((), 2.5),
        },
        {
            "time": np.arange("2020-01-01", "2020-01-05", dtype="M8[D]").astype("M8[ns]"),
            "lat": ("lat", np.float32([50, 40, 35, 20, 10]), {"units": "degrees_north"}),
        },
        {"title": "A week", "version": 3},
    )
    if has_texts:
        data["flow"] = xr.DataArray([1.0, 2.0], {"site": np.array(["Köln", "Ur"], object)})
    packing = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -32767}
    data["packed"].encoding, data["marked"].encoding = packing, {"_FillValue": -9999.0}
    return data


def save(data, kind):
    path = KINDS[kind][0].format("in")
    if "Zarr" in kind:
        data.to_zarr(path, zarr_format=int(kind[-1]), consolidated=False)
    else:
        data.to_netcdf(path, engine="netcdf4")
    return path


def load(path, **options):
    if path.endswith(".zarr"):
        return xr.load_dataset(path, engine="zarr", consolidated=False, **options)
    return xr.load_dataset(path, engine="netcdf4", **options)


@pytest.mark.parametrize("source", KINDS)
@pytest.mark.parametrize("result", ["netCDF", "Zarr 2", "Zarr 3"])
@pytest.mark.long(when=lambda result, **_: result == "Zarr 2")
def test_a_whole_data_set_keeps_its_meaning(source, result):
    src, (dst, options) = save(weather(), source), KINDS[result]
    for overwrite in (False, True):
        rs.files.transpose(
            src, dst.format("out"), ("lat", "lon", "time"), overwrite=overwrite, **options
        )
    expected = weather().transpose("lat", "lon", "time", ...)
    xr.testing.assert_identical(load(dst.format("out")), expected)
    assert load(dst.format("out"), decode_cf=False)["packed"].dtype == "i2"


@pytest.mark.parametrize("kind", KINDS)
def test_one_variable_takes_its_coordinates_along(kind):
    src, (dst, options) = save(weather(), "Zarr 3"), KINDS[kind]
    part = {"time": slice(1, 3)}
    for overwrite in (False, True):
        rs.files.transpose(
            src, dst.format("out"), name="packed", select=part, overwrite=overwrite, **options
        )
    rs.files.copy(dst.format("out"), "back.nc")
    xr.testing.assert_identical(load("back.nc")["packed"], weather()["packed"].isel(part).T)
    with pytest.warns(UserWarning, match="coordinates"):
        rs.files.copy(dst.format("out"), "out.npy", decode=True)
    assert_equal(np.load("out.npy"), weather()["packed"].values[1:3].T.astype("f4"))


def test_both_netcdf_libraries_read_groups_and_one_can_append():
    pytest.importorskip("h5netcdf")
    inner = xr.Dataset({"rain": (("time", "gauge"), X[:, 0])}, attrs={"by": "radar"})
    tree = xr.DataTree.from_dict({"/": weather(), "/a/b": inner})
    tree.to_netcdf("in.nc", engine="netcdf4")
    rs.files.copy("in.nc", "out.nc", compression="gzip")
    for engine in ("netcdf4", "h5netcdf"):
        with xr.open_datatree("out.nc", engine=engine) as got:
            xr.testing.assert_identical(got, tree)
    with netCDF4.Dataset("out.nc", "a") as file:
        file.createVariable("more", "i2", ("lat", "lon"))[:] = X[1]
    assert_equal(load("out.nc")["more"].values, X[1])


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT"])
@pytest.mark.parametrize("unlimited", [(), ("time",)])
@pytest.mark.parametrize("repeats", [1, 300])
def test_classic_netcdf_is_read_and_refused_if_cut_short(form, unlimited, repeats):
    data = weather(has_texts=False).isel(lon=list(range(6)) * repeats)
    data.to_netcdf("in.nc", format=form, engine="netcdf4", unlimited_dims=unlimited)
    rs.files.copy("in.nc", "out.zarr")
    xr.testing.assert_identical(load("out.zarr"), data)
    os.truncate("in.nc", os.path.getsize("in.nc") - 6)
    with pytest.raises(ValueError, match="truncated"):
        rs.files.copy("in.nc", "cut.zarr")


def test_bytes_that_are_marked_unsigned_are_read_so():
    with netCDF4.Dataset("in.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 3)
        variable = file.createVariable("v", "i1", ("x",), fill_value=-1)
        variable[:] = [5, -56, -1]
        variable.setncatts({"_Unsigned": "true", "scale_factor": np.float32(2)})
    with pytest.warns(UserWarning, match="names"):
        rs.files.copy("in.nc", "out.npy", decode=True)
    assert_equal(np.load("out.npy"), np.float32([10, 400, np.nan]))


@pytest.mark.parametrize("kind", ["Zarr 2", "Zarr 3"])
def test_hdf5_gets_markers_as_numbers_and_coordinates_as_scales(kind):
    rs.files.copy(save(weather(), kind) + "/marked", "out.h5")
    with h5py.File("out.h5") as file:
        marked = file["marked"]
        assert (marked.attrs["_FillValue"], marked.fillvalue) == (-9999, -9999)
        assert [dimension.label for dimension in marked.dims] == ["time", "lat", "lon"]
        assert marked.dims[1][0].attrs["units"] == "degrees_north"
        assert h5py.h5ds.is_attached(marked.id, file["lat"].id, 1)


def test_scales_and_large_attributes_follow_and_references_are_named():
    with h5py.File("in.h5", "w", libver="latest") as file:
        file["data"], file["depth"] = X, np.arange(5) ** 2
        file["depth"].make_scale()
        file["depth"].attrs["units"] = "m"
        file["data"].dims[1].attach_scale(file["depth"])
        file["data"].attrs.update(table=np.arange(20000.0), link=file.ref)
    with pytest.warns(UserWarning, match="'link'"):
        rs.files.transpose("in.h5", "out.h5", (1, 2, 0), name="data")
    with h5py.File("out.h5") as file:
        scale = file["data"].dims[0][0]
        assert (list(scale), scale.attrs["units"]) == ([0, 1, 4, 9, 16], "m")
        assert_equal(file["data"].attrs["table"], np.arange(20000.0))


@pytest.mark.parametrize("chunks", [None, (2, 2, 2)])
def test_matlab_arrays_may_be_empty_or_complex(chunks):
    z = (X + 1j / (1 + X)).astype("c8")
    with h5py.File("in.mat", "w", userblock_size=512) as file:
        file.create_dataset("z", data=z.view([("real", "f4"), ("imag", "f4")]), chunks=chunks)
        file["z"].attrs["MATLAB_class"] = np.bytes_("single")
        file["none"] = np.uint64([0, 3])
        file["none"].attrs.update(MATLAB_class=np.bytes_("int16"), MATLAB_empty=np.uint8(1))
    for name, expected in {"z": z, "none": np.empty((3, 0), "i2")}.items():
        rs.files.copy("in.mat", f"{name}.npy", name=name)
        assert_equal(np.load(f"{name}.npy"), expected)


@pytest.mark.parametrize("codec", ["none", "zstd", "blosc", "gzip"])
@pytest.mark.parametrize("options", [{"shards": (4, 4, 6)}, {"zarr_format": 2}])
def test_shards_and_version_2_open_in_tensorstore(codec, options):
    tensorstore = pytest.importorskip("tensorstore")
    zarr.create_array("in.zarr", data=X, fill_value=7, zarr_format=2)
    rs.files.copy("in.zarr", "out.zarr", chunks=(2, 2, 3), compression=codec, **options)
    array = zarr.open_array("out.zarr")
    assert (array.chunks, array.shards, array.fill_value) == ((2, 2, 3), options.get("shards"), 7)
    store = {"driver": "file", "path": os.path.abspath("out.zarr")}
    opened = tensorstore.open({"driver": "zarr3" if array.shards else "zarr", "kvstore": store})
    assert_equal(opened.result().read().result(), X)
    rs.files.transpose("out.zarr", "out.npy")
    assert_equal(np.load("out.npy"), X.T)


def test_an_array_without_names_gets_none_from_netcdf():
    rs.files.copy(X[:, :4].astype(">i2"), "out.nc")
    assert_equal(load("out.nc")["data"].values, X[:, :4])
    rs.files.copy("out.nc", "out.h5")
    with h5py.File("out.h5") as file:
        assert [dimension.label for dimension in file["data"].dims] == [""] * 3


@pytest.mark.parametrize(
    ("dst", "options", "cause"),
    [
        ("out.nc", {"dtype": "float16"}, "netCDF cannot hold"),
        ("out.nc", {"dst_name": "lon"}, "another dst_name"),
        ("out.zarr", {"shards": (5, 6), "zarr_format": 2}, "only version 3"),
    ],
)
def test_what_a_format_lacks_is_refused(dst, options, cause):
    src, before = save(weather(), "netCDF"), everything_here()
    with pytest.raises(ValueError, match=cause):
        rs.files.copy(src, dst, name="counts", **options)
    assert everything_here() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_move_zarr_too():
    zarr.create_array("in.zarr", data=X, chunks=(1, 2, 2))
    rs.files.copy("in.zarr", "parent.zarr", chunks=(2, 1, 1))
    child = multiprocessing.get_context("fork").Process(
        target=rs.files.copy, args=("parent.zarr", "child.zarr"), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_equal(zarr.open_array("child.zarr")[...], X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fill", [None, np.nan, -0.0, 3])
@pytest.mark.parametrize("codec", [None, "blosc", "gzip", "zlib", "zstd"])
def test_absent_chunks_and_odd_floats_keep_their_bits(fill, codec):
    array = zarr.create_array(
        "in.zarr",
        shape=(5, 7),
        dtype="f4",
        chunks=(2, 3),
        fill_value=fill,
        zarr_format=2,
        compressors=codec and {"id": codec},
    )
    array[0, :4] = np.uint32([0x7F800001, 0x80000000, 0xFFC00002, 1]).view("f4")
    rs.files.copy("in.zarr", "out.zarr", chunks=(2, 2), shards=(4, -1))
    assert_equal(zarr.open_array("out.zarr")[...], array[...])


def test_links_and_references_of_groups_are_named_in_the_warning():
    with h5py.File("in.h5", "w") as file:
        file["a"], file["b"], file["alias"] = X, X, h5py.SoftLink("/a")
        file.attrs["best"] = file["a"].ref
    with pytest.warns(UserWarning, match="'best'.*'alias'"):
        rs.files.copy("in.h5", "out.h5")


def test_a_data_array_and_joined_files_become_groups_that_xarray_opens():
    marked = weather()["marked"]
    rs.files.copy(marked, "object.zarr")
    for at in range(2):
        marked[2 * at : 2 * at + 2].to_netcdf(
            f"part{at}.nc", engine="netcdf4", encoding={"time": {"units": "days since 2020-01-01"}}
        )
    rs.files.copy("part*.nc", "joined.zarr", name="marked", join="time")
    for path in ("object.zarr", "joined.zarr"):
        xr.testing.assert_identical(load(path)["marked"], marked)
