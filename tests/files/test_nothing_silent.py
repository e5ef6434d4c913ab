"""What a file holds beside its values reaches the result, or else the call's one warning."""

import h5py
import netCDF4
import ngff_zarr
import nibabel
import numpy as np
import pytest
import safetensors
import tifffile
import xarray
import zarr

import restride as rs

from .libraries import assert_equal

pytestmark = pytest.mark.filterwarnings("error:.*cannot hold")

X = np.arange(5 * 6 * 7, dtype="i2").reshape(5, 6, 7)
GLOBAL = {"title": "Winds", "history": "made today"}


def warning_of(*arguments, **options):
    with pytest.warns(UserWarning, match="cannot hold") as caught:
        rs.files.copy(*arguments, **options)
    (message,) = [str(each.message) for each in caught if "cannot hold" in str(each.message)]
    return message


def save_image(version="0.5", name="embryo <7>"):
    image = ngff_zarr.to_ngff_image(X, tuple("zyx"), name="image")
    levels = ngff_zarr.to_multiscales(image, [])
    levels.metadata.name = name
    ngff_zarr.to_ngff_zarr("in.ome.zarr", levels, version=version)
    return "in.ome.zarr"


def load_image(path):
    return ngff_zarr.from_ngff_zarr(path, validate=True)


def save_winds(path, attributes=GLOBAL, has_times=True, **options):
    dims = "time", "y", "x"
    coords = {"time": ("time", np.arange(5.0), {"units": "seconds"})} if has_times else {}
    data = xarray.Dataset({"u": (dims, X), "v": (dims, -X)}, coords, attributes)
    if path.endswith("zarr"):
        data.to_zarr(path, consolidated=False)
    else:
        data.to_netcdf(path, unlimited_dims=["time"], **options)
    return path


def unlimited_in(path):
    with netCDF4.Dataset(path) as file:
        return [name for name, dimension in file.dimensions.items() if dimension.isunlimited()]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_image_keeps_its_name(version, zarr_format):
    rs.files.copy(save_image(version), "out.ome.zarr", zarr_format=zarr_format)
    assert load_image("out.ome.zarr").metadata.name == "embryo <7>"


@pytest.mark.parametrize("path", ["between.ome.tif", "between.tif", "between.nc"])
def test_the_name_of_an_image_outlasts_another_format(path):
    rs.files.copy(save_image(), path)
    if path.endswith(".ome.tif"):
        with tifffile.TiffFile(path) as file:
            assert file.series[0].name == "embryo <7>"
    rs.files.copy(path, "out.ome.zarr")
    assert load_image("out.ome.zarr").metadata.name == "embryo <7>"


@pytest.mark.parametrize("path", ["out.npy", "out.nii"])
def test_a_name_without_a_place_is_named(path):
    assert "'name'" in warning_of(save_image(), path)


def test_the_axes_of_space_may_be_in_any_order():
    rs.files.transpose(save_image(), "out.ome.zarr", ("z", "x", "y"))
    # The schema is the standard's. ngff-zarr's further checks take its advice for a rule.
    ngff_zarr.validate(dict(zarr.open_group("out.ome.zarr", mode="r").attrs), "0.5")
    (image,) = ngff_zarr.from_ngff_zarr("out.ome.zarr").images
    assert tuple(image.dims) == tuple("zxy")
    assert_equal(np.asarray(image.data), X.transpose(0, 2, 1))


def test_what_else_an_image_states_is_kept():
    group = zarr.open_group(save_image(), mode="r+", use_consolidated=False)
    stated = group.attrs["ome"]
    stated["multiscales"][0]["axes"][0] = {"name": "view", "type": "angle"}
    stated["image-label"] = {"colors": [{"label-value": 1, "rgba": [9, 9, 9, 9]}]}
    group.attrs.update(ome=stated, lab="north")
    rs.files.copy("in.ome.zarr", "out.ome.zarr")
    found = zarr.open_group("out.ome.zarr", mode="r").attrs
    assert found["ome"]["multiscales"][0]["axes"][0] == {"name": "view", "type": "angle"}
    assert (found["lab"], found["ome"]["image-label"]) == ("north", stated["image-label"])
    assert "the attributes of axis 'view'" in warning_of("in.ome.zarr", "out.nc")


def test_one_image_of_a_plate_is_no_plate():
    zarr.open_group("plate.zarr", attributes={"ome": {"version": "0.5", "plate": {"wells": []}}})
    rs.files.copy(save_image(), "plate.zarr/A.ome.zarr")
    assert "'ome' of the group '/'" in warning_of("plate.zarr", "out.ome.zarr", name="A.ome.zarr/0")
    assert "plate" not in zarr.open_group("out.ome.zarr", mode="r").attrs["ome"]


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("name", [None, "u"])
@pytest.mark.parametrize("steps", [5, 0])
def test_an_unlimited_dimension_follows_its_axis(format, has_times, name, steps):
    src = save_winds("in.nc", has_times=has_times, format=format)
    options = {"name": name, "select": {"time": slice(steps)}, "compression": "gzip"}
    rs.files.transpose(src, "out.nc", ("y", "x", "time"), **options)
    assert unlimited_in("out.nc") == ["time"]
    with netCDF4.Dataset("out.nc", "a") as file:
        file["u"][..., steps] = X[0]
        if has_times:
            file["time"][steps] = 9
    with xarray.open_dataset("out.nc", decode_timedelta=False) as data:
        assert data.encoding["unlimited_dims"] == {"time"}
        assert_equal(data["u"].values, np.concatenate([X[:steps], X[:1]]).transpose(1, 2, 0))


def test_an_unlimited_dimension_outlasts_hdf5_and_a_join():
    sources = [save_winds("a.nc"), save_winds("b.nc")]
    rs.files.transpose(sources, "between.h5", ("y", "time", "x"), name="u", join="time")
    with h5py.File("between.h5") as file:
        assert file["u"].maxshape == (6, None, 7)
    rs.files.copy("between.h5", "out.nc")
    assert unlimited_in("out.nc") == ["time"]


@pytest.mark.parametrize("src", ["in.nc", "in.h5", "in.zarr"])
@pytest.mark.parametrize("dst", ["out.nc", "out.h5", "out.zarr"])
def test_global_attributes_go_with_one_array(src, dst):
    rs.files.copy(save_winds(src, has_times=False, engine="netcdf4"), dst, name="u")
    options = {"consolidated": False} if "zarr" in dst else {"engine": "netcdf4"}
    with xarray.open_dataset(dst, decode_timedelta=False, **options) as data:
        assert (data.attrs, list(data.data_vars)) == (GLOBAL, ["u"])


def test_global_attributes_reach_an_image_and_safetensors():
    rs.files.copy(save_winds("in.nc"), "out.ome.zarr", name="u")
    load_image("out.ome.zarr")
    assert GLOBAL.items() <= dict(zarr.open_group("out.ome.zarr", mode="r").attrs).items()
    assert "title" not in warning_of("in.nc", "out.safetensors", name="u")
    with safetensors.safe_open("out.safetensors", "numpy") as file:
        assert file.metadata() == GLOBAL


@pytest.mark.parametrize("dst", ["out.npy", "out.tif", "out.nii", np.empty_like(X)])
@pytest.mark.parametrize(("src", "name"), [("in.nc", "u"), ("in.zarr/u", None)])
def test_global_attributes_without_a_place_are_named(src, name, dst):
    save_winds(src.partition("/")[0])
    assert "'title', 'history' of the group '/'" in warning_of(src, dst, name=name)


def test_only_the_groups_above_an_array_go_with_it():
    with h5py.File("in.h5", "w") as file:
        file["raw/frames"], file["other/frames"] = X, X
        file["raw"].attrs["resolution"], file["other"].attrs["note"] = [4, 2, 1], "unasked"
    rs.files.transpose("in.h5", "out.h5", name="raw/frames")
    with h5py.File("out.h5") as file:
        assert (list(file), list(file["raw"].attrs["resolution"])) == (["raw"], [1, 2, 4])
    for dst, dst_name in (("flat.h5", "frames"), ("out.zarr", None)):
        message = warning_of("in.h5", dst, name="raw/frames", dst_name=dst_name)
        assert message.endswith(": the attributes 'resolution' of the group '/raw'")


def test_a_sequence_keeps_the_global_attributes_that_its_files_share():
    sources = [save_winds("a.nc"), save_winds("b.nc", GLOBAL | {"history": "made later"})]
    assert "'history', which differs" in warning_of(sources, "out.nc", name="u", join="time")
    with netCDF4.Dataset("out.nc") as file:
        assert file.__dict__ == {"title": "Winds"}


@pytest.mark.parametrize("dst", ["out.tif", "out.ome.tif"])
def test_an_axis_that_tiff_renames_is_named(dst):
    message = warning_of(save_winds("in.nc", {}), dst, name="u")
    assert message.endswith(": the name of axis 'time', which becomes T")
    with tifffile.TiffFile(dst) as file:
        assert file.series[0].axes == "TYX"


def test_an_axis_that_nifti_renames_is_named():
    with pytest.warns(UserWarning, match=": the name of axis 'time'$"):
        rs.files.transpose(save_winds("in.nc", {}), "out.nii", ("x", "y", "time"), name="u")


def test_what_else_a_netcdf_file_holds_is_named():
    meanings = {"land": 0, "sea": 1}
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("x", 2), file.createDimension("idle", 3)
        kind = file.createEnumType("u1", "kind", meanings)
        file.createVariable("surface", kind, ("x",))[:] = np.array([1, 0], "u1")
        file.createVariable("area", "f4", ("x",))
        file.createVariable("rain", "f4", ("x",)).cell_measures = "area: area"
    assert "the arrays 'area'" in warning_of("in.nc", "rain.nc", name="rain")
    assert "enumeration" in warning_of("in.nc", "out.zarr")
    assert warning_of("in.nc", "out.h5").endswith(": the dimensions 'idle', which no variable has")
    with h5py.File("out.h5") as file:
        assert h5py.check_enum_dtype(file["surface"].dtype) == meanings
    assert "enumeration" in warning_of("out.h5", "out.nc")


def test_the_texts_of_a_tiff_are_kept_and_its_other_tags_are_named():
    private = [(65000, "d", 1, 0.5, True)]
    tifffile.imwrite("in.tif", X, description="slide 4", software="Scope 2", extratags=private)
    assert warning_of("in.tif", "out.h5").endswith(": the tag '65000'")
    with h5py.File("out.h5") as file:
        assert [file["data"].attrs[key] for key in ("ImageDescription", "Software")] == [
            "slide 4",
            "Scope 2",
        ]


def test_the_descriptions_of_later_pages_are_named():
    with tifffile.TiffWriter("in.tif") as file:
        for at, frame in enumerate(X):
            file.write(frame, description=f"frame {at}", metadata=None)
    assert "each later page" in warning_of("in.tif", "out.h5")


def test_what_else_an_ome_tiff_holds_is_named():
    metadata = {"axes": "YX", "PhysicalSizeZ": 2.0, "CommentAnnotation": "blurred"}
    tifffile.imwrite("in.ome.tif", X[0], metadata=metadata)
    message = warning_of("in.ome.tif", "out.ome.tif")
    assert message.endswith(": OME's PhysicalSizeZ; OME's CommentAnnotation")


def test_what_else_a_nifti_header_holds_is_named():
    image = nibabel.Nifti1Image(X.reshape(5, 2, 3, 1, 7), np.eye(4))
    image.header["pixdim"][5], image.header["slice_duration"] = 3, 0.1
    nibabel.save(image, "in.nii")
    message = warning_of("in.nii", "out.nii")
    assert "slices" in message
    assert "after the fourth" in message
