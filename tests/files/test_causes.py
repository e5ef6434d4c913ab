"""A file is judged by its content, and a refusal names the true cause."""

import json
import os
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import safetensors.numpy
import tifffile
import zarr

import restride as rs
from tests.support.arrays import random_array
from tests.support.processes import run_script

from .command import refusal, restride
from .libraries import assert_equal, load, save

X = random_array((6, 20, 30), "i2").copy()


def save_container(kind):
    path = f"container.{kind}"
    if kind in ("h5", "mat"):
        with h5py.File(path, "w", userblock_size=2048 if kind == "mat" else 0) as file:
            file.update(a=X, b=X)
    elif kind == "nc":
        pytest.importorskip("netCDF4").Dataset(path, "w", format="NETCDF3_CLASSIC").close()
    elif kind == "tar":
        with tarfile.open(path, "w") as file:
            file.add("in.npy")
    elif kind == "db":
        with closing(sqlite3.connect(path)) as database:
            database.execute("create table frames (number)")
    else:
        save(path, X)
    return path


@pytest.mark.parametrize("kind", ["h5", "mat", "nc", "npz", "tif", "safetensors", "tar", "db"])
def test_force_keeps_a_container_under_any_name(kind):
    src, path = save("in.npy", X), save_container(kind)
    own = {"mat": "h5"}.get(kind, kind)
    for suffix in sorted({"dat", "npy", "h5", "tif", "safetensors"} - {own}):
        os.rename(path, path := f"session.{suffix}")
        assert "replacing it would drop" in refusal(src, path, "--force")
    assert "replacing it would drop" in refusal(src, path, "--force", "--raw-output")


@pytest.mark.parametrize(("kind", "cause"), [("tar", "a tar archive"), ("db", "an SQLite")])
def test_a_name_does_not_hide_that_the_format_is_unknown(kind, cause):
    save("in.npy", X)
    os.rename(save_container(kind), "data.h5")
    with pytest.raises(rs.ValidationError, match=f"'data.h5' is {cause}"):
        rs.files.copy("data.h5", "out.npy", name="a")


def test_force_keeps_arrays_that_were_saved_one_after_the_other():
    with open("out.npy", "wb") as file:
        np.save(file, X)
        np.save(file, X)
    src = save("in.npy", X)
    assert "holds other arrays" in refusal(src, "out.npy", "--force")
    assert "holds other arrays" in refusal(src, "out.npy", "--force", "--raw-output")
    os.rename("out.npy", "out.h5")
    assert "holds other arrays" in refusal(src, "out.h5", "--force")


@pytest.mark.parametrize("suffix", ["dat", "npy", "h5", "tif", "safetensors"])
def test_force_replaces_what_holds_no_other_array(suffix):
    one = Path(save("in.npy", X)).read_bytes()
    for content in (b"", b"some notes", X.tobytes(), one, one[:40], one[:400]):
        Path(dst := f"out.{suffix}").write_bytes(content)
        rs.files.transpose(X, dst, overwrite=True)
        assert_equal(np.load(dst) if suffix == "dat" else load(dst), X.T)


@pytest.mark.parametrize("kind", ["h5", "npz", "tif", "safetensors", "nii"])
def test_a_source_is_known_by_its_content(kind):
    path = save(f"in.{kind}", X)
    for suffix in sorted({"dat", "nwb", "h5", "npz", "tif", "safetensors", "nii"} - {kind}):
        os.rename(path, path := f"in.{suffix}")
        assert restride("copy", path, "out.npy", "--force").returncode == 0
        assert_equal(load("out.npy"), X)


@pytest.mark.parametrize("kind", [nibabel.AnalyzeImage, nibabel.Nifti1Pair, nibabel.Nifti2Pair])
def test_a_pair_of_header_and_image(kind):
    nibabel.save(kind(X, np.eye(4)), "in.hdr")
    Path("in.nii").write_bytes(Path("in.hdr").read_bytes())
    for src in ("in.hdr", "in.img", "in.nii"):
        assert "nibabel.load(path).dataobj" in refusal(src, "out.npy")
    rs.files.copy(nibabel.load("in.hdr").dataobj, "out.npy")
    assert_equal(np.load("out.npy"), X)


@pytest.mark.parametrize(
    ("version", "change", "cause"),
    [
        (2, {"compressor": {"id": "rare"}}, "codec that is not installed"),
        (3, {"codecs": [{"name": "bytes"}, {"name": "rare"}]}, "codec that is not installed"),
        (3, {"data_type": "rare"}, "does not support"),
        (3, {"chunk_grid": {"name": "rare", "configuration": {}}}, "does not support"),
        (3, {"codecs": [{}]}, "damaged"),
        (3, {"codecs": [{"name": "transpose", "configuration": 7}]}, "damaged"),
        (3, None, "damaged"),
        (2, None, "damaged"),
    ],
)
def test_one_zarr_array_that_cannot_be_read(version, change, cause):
    group = zarr.open_group("in.zarr", zarr_format=version)
    for name in ("bad", "good"):
        group.create_array(name, data=X)
    path = Path("in.zarr/bad", ".zarray" if version == 2 else "zarr.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change if change else []))
    assert cause in refusal("in.zarr", "out.npy", "--name", "bad")
    assert cause in refusal("in.zarr/bad", "out.npy")
    assert_only_bad_is_unreadable("in.zarr", cause)


def assert_only_bad_is_unreadable(path, cause):
    _, bad, good = restride("info", path).stdout.splitlines()
    assert bad.startswith("bad ")
    assert cause in bad
    assert str(X.shape) in good
    rs.files.copy(path, "good.npy", name="good")
    assert_equal(np.load("good.npy"), X)


@pytest.mark.parametrize("cause", ["damaged", "does not support"])
def test_one_hdf5_array_that_cannot_be_read(cause):
    with h5py.File("in.h5", "w") as file:
        h5py.h5d.create(file.id, b"bad", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple((4,)))
        file["good"] = X
        address = h5py.h5o.get_info(file.id, b"bad").addr
    if cause == "damaged":
        with open("in.h5", "r+b") as file:
            file.seek(address)
            file.write(b"\xff" * 16)
    assert_only_bad_is_unreadable("in.h5", cause)


def test_an_hdf5_group_that_holds_itself():
    with h5py.File("in.h5", "w") as file:
        file["a/data"] = X
        file["a/again"], file["a/root"] = file["a"], file["/"]
    rs.files.copy("in.h5", "out.npy")
    assert_equal(np.load("out.npy"), X)


def test_one_npz_member_in_a_compression_that_python_lacks():
    np.savez("in.npz", bad=X, good=X)
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.getinfo("bad.npy").compress_type = 9  # Deflate64, as Windows writes it.
        archive.comment = b"changed"
    assert_only_bad_is_unreadable("in.npz", "does not support")


def test_tiff_without_imagecodecs():
    tifffile.imwrite("lzw.tif", X, compression="lzw")
    save("zstd.tif", X, compressed=True), save("in.zarr", X, compressed=True)
    script = """
        sys.modules.update(dict.fromkeys(["imagecodecs", "compression", "zstandard"]))
        rs.files.copy("in.zarr", "plain.tif")
        rs.files.copy("in.zarr", "gzip.tif", compression="gzip")
        for src, codec in [("in.zarr", "zstd"), ("in.zarr", "lzw"), ("zstd.tif", None),
                           ("lzw.tif", None)]:
            try:
                rs.files.copy(src, "out.tif", compression=codec)
            except rs.ValidationError as error:
                print("imagecodecs" in str(error), "damaged" in str(error))
    """
    assert run_script(script).splitlines() == ["True False"] * 4
    assert_equal(load("plain.tif"), X)
    assert_equal(load("gzip.tif"), X)


def test_many_names_make_a_short_line():
    names = [f"model.layers.{at}.self_attention.query.weight" for at in range(100)]
    safetensors.numpy.save_file(dict.fromkeys(names, X), src := "in.safetensors")
    misspelt = refusal(src, "out.npy", "--name", names[77].replace("query", "qeury"))
    assert f"--name: {names[77]!r}" in misspelt
    for line in (misspelt, refusal(src, "out.npy"), refusal(save("in.npy", X), src, "--force")):
        assert "98 more (see restride info)" in line
        assert len(line.replace(os.getcwd(), "")) < 300
    assert len(restride("info", src).stdout.splitlines()) == 101
