"""Each voxel keeps its value and its place in the world, as nibabel sees them."""

from contextlib import nullcontext
from itertools import permutations

import nibabel
import numpy as np
import pytest
import tifffile

import restride as rs

from .command import refusal
from .libraries import assert_equal

# Each voxel holds its own number, so a value says where it came from.
X = np.arange(5 * 6 * 7 * 4, dtype="i2").reshape(5, 6, 7, 4)
OBLIQUE = np.array([[0.1, -2, 0.2, 90], [1.5, 0.1, 0, -126], [0, 0.3, 3, -72], [0, 0, 0, 1]])
UPRIGHT = nibabel.affines.from_matvec(np.diag([-1.5, 2, 3]), [90, -126, -72])

pytestmark = pytest.mark.filterwarnings("error")


def save(x=X, affine=OBLIQUE, path="in.nii", scaling=None):
    image = nibabel.Nifti1Image(x, affine)
    image.set_sform(affine, "mni")
    image.header.set_xyzt_units("mm", "msec")
    image.header["pixdim"][4], image.header["descrip"] = 800, "a phantom"
    if scaling:
        image.header.set_slope_inter(*scaling)
    nibabel.save(image, path)
    return path


def assert_in_place(path, x=X, affine=OBLIQUE):
    image = nibabel.load(path)
    values = np.asarray(image.dataobj)
    values = values.reshape(*values.shape, *[1] * (3 - values.ndim))
    now = np.indices(values.shape).reshape(values.ndim, -1)[:3].T
    before = np.transpose(np.unravel_index(values.ravel(), x.shape)[:3])
    places = [
        nibabel.affines.apply_affine(*each) for each in ((image.affine, now), (affine, before))
    ]
    np.testing.assert_allclose(*places, atol=1e-4)
    return image


@pytest.mark.parametrize("affine", [OBLIQUE, UPRIGHT])
@pytest.mark.parametrize("dst", ["out.nii", "out.nii.gz"])
@pytest.mark.parametrize("axes", list(permutations(range(3))))
def test_the_affine_follows_the_axes(axes, dst, affine):
    rs.files.transpose(save(affine=affine), dst, (*axes, 3), memory="64KiB")
    image = assert_in_place(dst, affine=affine)
    header = image.header
    assert_equal(np.asarray(image.dataobj), X.transpose(*axes, 3))
    assert (header.get_xyzt_units(), header.get_zooms()[3]) == (("mm", "msec"), 800)
    assert (header["sform_code"], header["descrip"].item()) == (4, b"a phantom")
    assert bool(header["qform_code"]) == (affine is UPRIGHT)


@pytest.mark.parametrize(
    ("select", "shape"),
    [
        ({0: slice(1, None, 2), 2: slice(None, None, -1)}, (2, 6, 7, 4)),
        ({"t": 2}, (5, 6, 7)),
        ({1: 3, "t": 0}, (5, 7)),
        ({0: 2}, (6, 7, 1, 4)),
    ],
)
def test_the_affine_follows_a_selection(select, shape):
    with pytest.warns(match="the coordinate of axis 't'") if "t" in select else nullcontext():
        rs.files.copy(save(), "out.nii", select=select)
    assert assert_in_place("out.nii").shape == shape


def test_time_among_the_first_axes_leaves_no_false_affine():
    with pytest.warns(UserWarning, match="affine"):
        rs.files.transpose(save(), "out.nii", (3, 0, 1, 2))
    image = nibabel.load("out.nii")
    assert (image.header["sform_code"], image.header["qform_code"]) == (0, 0)
    assert_equal(np.asarray(image.dataobj), X.transpose(3, 0, 1, 2))


def test_a_scale_stays_with_the_stored_numbers():
    rs.files.transpose(save(scaling=(0.1, -3)), "out.nii.gz", (1, 0, 2, 3))
    got, expected = nibabel.load("out.nii.gz"), nibabel.load("in.nii")
    assert got.get_data_dtype() == X.dtype
    assert_equal(got.get_fdata(), expected.get_fdata().swapaxes(0, 1))


def test_an_array_has_no_place_in_the_world():
    x = np.resize(X, (40_000, 2)).astype(">f4")
    rs.files.copy(x, "out.nii")
    image = nibabel.load("out.nii")
    assert (image.header["sform_code"], image.header.get_xyzt_units()[0]) == (0, "unknown")
    assert_equal(np.asarray(image.dataobj), x)


def test_the_sizes_of_an_ome_tiff_make_an_affine():
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    x = np.arange(210, dtype="u2").reshape(5, 6, 7)
    tifffile.imwrite("in.ome.tif", x, metadata={"axes": "ZYX", "PhysicalSizeZ": 2, **sizes})
    rs.files.copy("in.ome.tif", "out.nii")
    image = assert_in_place("out.nii", x, np.diag([0.25, 0.5, 2, 1])[:, [2, 1, 0, 3]])
    assert image.header.get_xyzt_units()[0] == "micron"


@pytest.mark.parametrize("x", [X > 0, X.astype("f2"), X[0, 0, 0, 0], X[:0], np.ones((1,) * 8)])
def test_what_nifti_cannot_hold(x):
    np.save("in.npy", x)
    assert "NIfTI" in refusal("in.npy", "out.nii")


@pytest.mark.parametrize("dst", ["out.nii", "out.nii.gz"])
def test_a_cancelled_call_leaves_the_old_file(dst, tmp_path):
    def cancel(done, total):
        if done > total * 0.9:
            raise KeyboardInterrupt

    old = (tmp_path / save(path=dst)).read_bytes()
    with pytest.raises(KeyboardInterrupt):
        rs.files.copy(np.resize(X, (99, 99, 9)), dst, overwrite=True, progress=cancel)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]
    rs.files.copy(X[0], dst, overwrite=True)
    assert_equal(np.asarray(nibabel.load(dst).dataobj), X[0])
