"""Every format to every other. The community's tool writes each source and opens each result."""

import os
import warnings
from contextlib import chdir
from functools import partial
from typing import NamedTuple

import h5py
import ngff_zarr
import nibabel
import numpy as np
import pytest
import tifffile
import xarray
import zarr

import restride as rs

from .libraries import assert_equal, load, save

X = np.random.default_rng(0).integers(0, 999, (6, 10, 12), np.int16)
# In micrometers.
SPACINGS, ORIGINS = {"z": 2.0, "y": 0.5, "x": 0.25}, {"z": 8.0, "y": -3.0, "x": 1.0}
PLACES = {a: ORIGINS[a] + SPACINGS[a] * np.arange(n) for a, n in zip("zyx", X.shape, strict=True)}
SCALE, OFFSET, MISSING = 0.5, 100.0, int(X[1, 0, 2])
PART = slice(1, None, 2), slice(None), slice(2, None)


class Seen(NamedTuple):
    """What a tool shows: physical values, and the name and the places of each axis."""

    values: np.ndarray
    names: tuple = ()
    places: tuple = ()


def labelled():
    coords = {axis: (axis, places, {"units": "micrometer"}) for axis, places in PLACES.items()}
    return xarray.DataArray(X, coords, tuple("zyx"), "data")


def save_xarray(path, is_packed, **options):
    data = labelled()
    if is_packed:
        data = data.where(data != MISSING) * SCALE + OFFSET
        packing = {"scale_factor": SCALE, "add_offset": OFFSET, "_FillValue": MISSING}
        data.name, data.encoding = "data", {"dtype": "i2", **packing}
    (data.to_zarr if path.endswith("zarr") else data.to_netcdf)(path, **options)


def save_hdf5(path, is_packed):
    with h5py.File(path, "w") as file:
        data = file.create_dataset("data", data=X)
        for dimension, (axis, places) in zip(data.dims, PLACES.items(), strict=True):
            file[axis] = places
            file[axis].attrs["units"] = "micrometer"
            file[axis].make_scale(axis)
            dimension.attach_scale(file[axis])
        if is_packed:
            data.attrs.update(scale_factor=SCALE, add_offset=OFFSET, _FillValue=np.int16(MISSING))


def save_ome_zarr(path, _, version):
    units = dict.fromkeys("zyx", "micrometer")
    image = ngff_zarr.to_ngff_image(X, tuple("zyx"), SPACINGS, ORIGINS, axes_units=units)
    ngff_zarr.to_ngff_zarr(path, ngff_zarr.to_multiscales(image, []), version=version)


def save_ome_tiff(path, _):
    metadata = {"axes": "ZYX", "Plane": {}}
    for axis, places in PLACES.items():
        planes = places.tolist() if axis == "z" else [places[0]] * len(X)
        key = f"Position{axis.upper()}"
        metadata["Plane"] |= {key: planes, f"{key}Unit": ["µm"] * len(X)}
        metadata[f"PhysicalSize{axis.upper()}"] = SPACINGS[axis]
    tifffile.imwrite(path, X, metadata=metadata)


def save_imagej(path, _):
    metadata = {"axes": "ZYX", "unit": "um", "spacing": SPACINGS["z"]}
    metadata |= {f"{axis}origin": -ORIGINS[axis] / SPACINGS[axis] for axis in "zyx"}
    resolution = 1 / SPACINGS["x"], 1 / SPACINGS["y"]
    tifffile.imwrite(path, X, imagej=True, resolution=resolution, metadata=metadata)


def save_nifti(path, is_packed):
    matrix = np.diag(list(SPACINGS.values()))[::-1]
    image = nibabel.Nifti1Image(X, nibabel.affines.from_matvec(matrix, [ORIGINS[a] for a in "xyz"]))
    image.header.set_xyzt_units("micron")
    if is_packed:
        image.header.set_slope_inter(SCALE, OFFSET)
    nibabel.save(image, path)


def save_plain(path, _):
    save(path, X)


def save_matlab(path, _):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("data", data=X).attrs["MATLAB_class"] = np.bytes_("int16")


def save_frames(path, _):
    os.mkdir(path)
    for at, frame in enumerate(X):
        np.save(f"{path}/{5 * at}.npy", frame)


def see_xarray(path, **options):
    with xarray.open_dataset(path, **options) as file:
        (data,) = file.data_vars.values()
        names = tuple(name if name in PLACES else None for name in data.dims)
        places = tuple(data[name].values if name in data.coords else None for name in data.dims)
        assert all(each.attrs["units"] == "micrometer" for each in data.coords.values())
        return Seen(data.values, names, places)


def see_zarr(path):
    """An array without names is the folder itself, and no data set."""
    if isinstance(zarr.open(path, mode="r"), zarr.Array):
        return see_plain(path)
    return see_xarray(path, engine="zarr", consolidated=False)


def see_hdf5(path):
    with h5py.File(path) as file:
        file.visit((names := []).append)
        (data,) = [file[name] for name in names if getattr(file[name], "ndim", 0) == 3]
        values = data[...] * data.attrs.get("scale_factor", 1) + data.attrs.get("add_offset", 0)
        if "_FillValue" in data.attrs:
            values = np.where(data[...] == data.attrs["_FillValue"], np.nan, values)
        names = tuple(dimension.label or None for dimension in data.dims)
        return Seen(values, names, tuple(each[0][...] if len(each) else None for each in data.dims))


def see_ome_zarr(path):
    (image,) = ngff_zarr.from_ngff_zarr(path, validate=True).images
    places = [
        image.translation[axis] + image.scale[axis] * np.arange(extent)
        if (image.axes_units or {}).get(axis) == "micrometer"
        else None
        for axis, extent in zip(image.dims, image.data.shape, strict=True)
    ]
    return Seen(np.asarray(image.data), tuple(image.dims), tuple(places))


def see_tiff(path):
    with tifffile.TiffFile(path) as file:
        (series,), page = file.series, file.pages[0]
        values, lines = series.asarray(), {}
        if "GDAL_NODATA" in page.tags:
            values = np.where(values == page.nodata, np.nan, values)
        if file.is_ome:
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            for axis in (axis for axis in "ZYX" if pixels.get(f"PhysicalSize{axis}Unit") == "µm"):
                lines[axis] = pixels["Plane"][0][f"Position{axis}"], pixels[f"PhysicalSize{axis}"]
        elif (stated := file.imagej_metadata or {}).get("unit") == "micron":
            steps = stated["spacing"], 1 / page.resolution[1], 1 / page.resolution[0]
            for axis, step in zip("ZYX", steps, strict=True):
                lines[axis] = -stated[f"{axis.lower()}origin"] * step, step
    places = [
        lines[axis][0] + lines[axis][1] * np.arange(extent) if axis in lines else None
        for axis, extent in zip(series.axes, values.shape, strict=True)
    ]
    return Seen(values, tuple(None if a == "Q" else a.lower() for a in series.axes), tuple(places))


def see_nifti(path):
    image = nibabel.load(path)
    if not image.header["sform_code"]:
        return Seen(np.asarray(image.dataobj))
    assert image.header.get_xyzt_units()[0] == "micron"
    rows = np.abs(image.affine[:3, :3]).argmax(0)
    places = [
        image.affine[row, 3] + image.affine[row, at] * np.arange(image.shape[at])
        for at, row in enumerate(rows)
    ]
    return Seen(np.asarray(image.dataobj), tuple("xyz"[row] for row in rows), tuple(places))


def see_plain(path):
    return Seen(load(path))


class Kind(NamedTuple):
    """`holds` has "axes" for names and places, "scale", and "missing"."""

    suffix: str
    holds: str
    save: object
    see: object = None
    # An order of the axes that the format allows.
    order: tuple = (1, 2, 0)
    options: tuple = ()


ALL, AS_IS, VERSION_2 = "axes scale missing", (0, 1, 2), (("zarr_format", 2),)
KINDS = {
    "npy": Kind("npy", "", save_plain, see_plain),
    "npz": Kind("npz", "", save_plain),
    "safetensors": Kind("safetensors", "", save_plain, see_plain),
    "MATLAB": Kind("mat", "", save_matlab),
    "frames": Kind("frames", "", save_frames),
    "HDF5": Kind("h5", ALL, save_hdf5, see_hdf5),
    "netCDF 4": Kind("nc", ALL, save_xarray, see_xarray),
    "netCDF classic": Kind("nc", ALL, partial(save_xarray, format="NETCDF3_CLASSIC")),
    "Zarr 3": Kind("zarr", ALL, partial(save_xarray, zarr_format=3), see_zarr),
    "Zarr 2": Kind("zarr", ALL, partial(save_xarray, zarr_format=2), see_zarr, options=VERSION_2),
    "OME-Zarr 0.5": Kind(
        "ome.zarr", "axes", partial(save_ome_zarr, version="0.5"), see_ome_zarr, AS_IS
    ),
    "OME-Zarr 0.4": Kind(
        "ome.zarr", "axes", partial(save_ome_zarr, version="0.4"), see_ome_zarr, AS_IS, VERSION_2
    ),
    "OME-TIFF": Kind("ome.tif", "axes", save_ome_tiff, see_tiff, AS_IS),
    "ImageJ": Kind("tif", "axes", save_imagej, see_tiff, AS_IS),
    "NIfTI": Kind("nii", "axes scale", save_nifti, see_nifti),
    "NIfTI, gzip": Kind("nii.gz", "axes scale", save_nifti, see_nifti),
}
WRITTEN = [name for name, kind in KINDS.items() if kind.see]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder, saved = tmp_path_factory.mktemp("sources"), {}

    def path_of(name, is_packed):
        if (name, is_packed) not in saved:
            path = saved[name, is_packed] = f"{len(saved)}.{KINDS[name].suffix}"
            with chdir(folder), warnings.catch_warnings(action="ignore"):
                KINDS[name].save(path, is_packed)
        return folder / saved[name, is_packed]

    return path_of


def convert(path, src, dst, **options):
    """What the tool shows of the result, and the call's warnings."""
    out = f"out.{dst.suffix}"
    options |= dict(dst.options, select=dict(enumerate(PART)), overwrite=True)
    if src.holds == ALL:
        options["name"] = "data"
    elif dst.suffix == "zarr" and "axes" in src.holds:  # Only a group has room for coordinates.
        options["dst_name"] = "data"
    with warnings.catch_warnings(record=True, action="always") as caught:
        if dst.suffix == "ome.zarr" and "axes" not in src.holds:  # It must have names.
            rs.files.rearrange(path, out, "z y x -> z y x", **options)
        else:
            rs.files.transpose(path, out, dst.order, **options)
    assert len(caught) <= 1
    return dst.see(out), "".join(str(each.message) for each in caught)


@pytest.mark.parametrize("written", WRITTEN)
@pytest.mark.parametrize("read", KINDS)
def test_values_names_and_places(source, read, written):
    src, dst = KINDS[read], KINDS[written]
    seen, warning = convert(source(read, False), src, dst)
    assert_equal(seen.values, X[PART].transpose(dst.order))
    if "axes" not in src.holds:
        assert all(places is None for places in seen.places)
        assert dst.order == AS_IS or not any(seen.names)
        assert "tif" not in dst.suffix or seen.names[0] is None
    elif "axes" not in dst.holds:
        assert "spacing" in warning or "coordinates" in warning
    else:
        assert seen.names == tuple("zyx"[axis] for axis in dst.order)
        for axis, places in zip(dst.order, seen.places, strict=True):
            np.testing.assert_allclose(places, PLACES["zyx"[axis]][PART[axis]])
        # Only NIfTI has a place for the affine itself, and it has none for an image's name.
        assert not warning or warning.endswith((": the affine", ": the attribute 'name'"))


@pytest.mark.parametrize("written", WRITTEN)
@pytest.mark.parametrize("read", [name for name, kind in KINDS.items() if "scale" in kind.holds])
def test_packed_values_and_missing_cells(source, read, written):
    src, dst, options = KINDS[read], KINDS[written], {}
    expected = X * SCALE + OFFSET
    if "missing" in src.holds:
        expected[X == MISSING] = np.nan
        if "missing" not in dst.holds:
            with pytest.raises(rs.ValidationError, match="decode"):
                convert(source(read, True), src, dst)
            assert not os.listdir()
            options["decode"] = True
    seen, _ = convert(source(read, True), src, dst, **options)
    np.testing.assert_array_equal(seen.values, expected[PART].transpose(dst.order))
