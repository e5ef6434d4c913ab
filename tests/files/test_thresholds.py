"""Each size at which a file takes another path, from both sides. Large limits are lowered."""

import io
import os

import h5py
import nibabel
import numpy as np
import pytest
import safetensors
import tifffile

import restride as rs
from tests.support.arrays import random_array

from . import internals
from .libraries import READ, WRITTEN, assert_equal, load, save
from .watching import record

X = random_array((12, 40, 50), "u2").copy()


def save_scaled(path, stored):
    image = nibabel.Nifti1Image(stored, np.eye(4), dtype=stored.dtype)
    image.header.set_slope_inter(0.5, -3)
    nibabel.save(image, path)
    assert nibabel.load(path).dataobj.slope == 0.5
    return path


@pytest.mark.parametrize("beyond", [0, 1])
@pytest.mark.parametrize("kind", [*READ, "scaled.nii", "scaled.nii.gz", "pages.tif"])
def test_a_source_that_leaves_the_page_cache(monkeypatch, kind, beyond):
    size = X.nbytes
    if kind == "pages.tif":
        src, size = kind, X[0].nbytes
        with tifffile.TiffWriter(src) as file:
            for frame in X:
                file.write(frame, metadata=None)
    else:
        src = save_scaled(kind, X) if "scaled" in kind else save(f"in.{kind}", X)
    internals.set_limit(monkeypatch, "uncached source", size + beyond)
    internals.set_limit(monkeypatch, "long run", 0)
    released = record(monkeypatch, *internals.SOURCE_PAGE_RELEASE, lambda *call: call[2])
    expected = load(src)
    out = np.zeros_like(expected.T)
    rs.files.transpose(src, out)
    assert_equal(out, expected.T)
    is_read_directly = not kind.endswith(("zarr", "npz", "gz"))
    assert sum(released) == (X.nbytes if is_read_directly and not beyond else 0)


@pytest.mark.parametrize("limit", ["block", "chunk", "portion", "long run"])
@pytest.mark.parametrize("size", [X.nbytes // 5, X.nbytes - 1, X.nbytes])
def test_the_sizes_that_shape_the_work(monkeypatch, limit, size):
    internals.set_limit(monkeypatch, limit, size)
    for at, suffix in enumerate(READ):
        dst = f"{at}.{WRITTEN[(at + 1) % len(WRITTEN)]}"
        rs.files.transpose(save(f"in.{suffix}", X, (3, 40, 50), size % 2), dst)
        assert_equal(load(dst), X.T)


@pytest.mark.parametrize("suffix", ["nii", "nii.gz"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c8"])
@pytest.mark.parametrize("shape", [(181, 181), (256, 128), (257, 256)])
def test_scaling_in_portions(suffix, dtype, shape):
    src = save_scaled(f"in.{suffix}", np.resize(X, shape).astype(dtype))
    rs.files.transpose(src, "out.npy")
    assert_equal(np.load("out.npy"), load(src).T)


def test_a_scaled_volume_that_shrinks_while_it_is_read():
    src = save_scaled("in.nii", X)
    with pytest.raises(rs.ValidationError, match="truncated while"):
        rs.files.copy(src, "out.npy", progress=lambda *_: os.truncate(src, 999))


@pytest.mark.long
@pytest.mark.parametrize("slices", [512, 2048])
def test_a_large_scaled_volume(slices):
    """The first has 1 GiB once it is scaled, and the second as it is stored."""
    plane = np.resize(X, (512, 512)) // 64
    src = save_scaled("in.nii", np.broadcast_to(plane[..., None], (512, 512, slices)))
    rs.files.transpose(src, "out.npy", dtype="f2", memory="256MiB")
    expected = (plane.T * 0.5 - 3).astype("f2")
    out = np.load("out.npy", "r")
    assert sum(got.tobytes() == expected.tobytes() for got in out) == slices
    os.remove(src), os.remove("out.npy")


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("is_big", [False, True])
def test_a_tiff_that_outgrows_32_bits(monkeypatch, compression, is_big):
    internals.set_limit(monkeypatch, "classic TIFF", X.nbytes * (1 if is_big else 3))
    rs.files.copy(X, "out.tif", compression=compression)
    with tifffile.TiffFile("out.tif") as file:
        assert file.is_bigtiff == is_big
        assert_equal(file.asarray(), X)


@pytest.mark.parametrize("more", [0, 1])
@pytest.mark.parametrize("shape", [(1 << 18,), (1, 1 << 18), (1 << 18, 1), (512, 512, 1)])
def test_a_tiff_page_that_is_too_large_to_hold_whole(shape, more):
    x = np.resize(X, [n + more * (n > 1) for n in shape]).astype("u4")
    rs.files.copy(x, "out.tif", compression="gzip", memory="1MiB")
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].is_tiled == bool(more)
        assert_equal(file.asarray(), x)


@pytest.mark.parametrize(
    ("limit", "size", "dst", "options"),
    [
        ("TIFF side", 50, "out.tif", {}),
        ("HDF5 chunk", X.nbytes, "out.h5", {"chunks": X.shape}),
        ("Zarr chunk", X.nbytes, "out.zarr", {"chunks": X.shape, "compression": "blosc"}),
    ],
)
def test_the_most_that_a_format_holds(monkeypatch, limit, size, dst, options):
    def set_limit(size):
        internals.set_limit(monkeypatch, limit, {"blosc": size} if "Zarr" in limit else size)

    set_limit(size - 1)
    with pytest.raises(rs.ValidationError, match=r"(chunks|shape) is \(12, 40, 50\), expected"):
        rs.files.copy(X, dst, **options)
    set_limit(size)
    rs.files.copy(X, dst, **options)
    assert_equal(load(dst), X)


def test_the_longest_header_of_safetensors(monkeypatch):
    with h5py.File(save("in.h5", X), "r+") as file:
        file["data"].attrs["notes"] = "x" * 1000
    internals.set_limit(monkeypatch, "safetensors header", 1000)
    with pytest.raises(rs.ValidationError, match="bytes of attributes"):
        rs.files.copy("in.h5", "out.safetensors")
    internals.set_limit(monkeypatch, "safetensors header", 1200)
    rs.files.copy("in.h5", "out.safetensors")
    with safetensors.safe_open("out.safetensors", "numpy") as file:
        assert file.metadata() == {"notes": "x" * 1000}


@pytest.mark.parametrize(("letters", "version"), [(65_000, 1), (66_000, 2)])
def test_a_npy_header_that_outgrows_16_bits(letters, version):
    x = X[0].view([("n" * letters, "u2")])
    rs.files.transpose(x, "out.npy")
    rs.files.transpose("out.npy", "back.npy")
    with open("out.npy", "rb") as file:
        assert np.lib.format.read_magic(file) == (version, 0)
    assert_equal(np.load("back.npy", max_header_size=1 << 20), x)


@pytest.mark.parametrize("rows", [1024, 1025])
def test_a_map_that_is_copied_in_steps(rows):
    x = np.resize(X, (rows, 2048))
    out = np.lib.format.open_memmap("out.npy", "w+", x.dtype, x.T.shape)
    rs.files.transpose(np.load(save("in.npy", x), "r"), out)
    assert_equal(out, x.T)


def test_hdf5_reads_back_a_chunk_that_one_read_cannot_give():
    class Short(io.BytesIO):
        def readinto(self, memory):
            return super().readinto(memory[:1000])

    chunk = bytearray(X.nbytes)
    assert internals.Hdf5Output(Short(X.tobytes())).readinto(chunk) == X.nbytes
    assert chunk == X.tobytes()
