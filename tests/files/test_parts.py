"""Arrays that lie in several files. Their libraries would fill in for what is lost."""

import os
import resource
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from h5py import h5d, h5p, h5s, h5t

import restride as rs
from tests.support.arrays import random_array

from .command import refusal
from .libraries import assert_equal, load, save

X = random_array((4, 64, 50), "u2").copy()


def assert_copied(src, expected=X, **options):
    rs.files.transpose(src, "copy.npy", memory="256KiB", **options)
    assert_equal(np.load("copy.npy"), expected.T)
    os.remove("copy.npy")


def save_virtual(path, parts, is_sliced=False):
    layout = h5py.VirtualLayout((len(parts), *X.shape[1:]), X.dtype)
    for at, part in enumerate(parts):
        source = h5py.VirtualSource(part, "data", X.shape[1:])
        layout[at] = source[:64] if is_sliced else source
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)
    return path


def save_frames(folder=""):
    return [save(f"{folder}frame{at}.h5", frame) for at, frame in enumerate(X)]


@pytest.mark.parametrize("is_sliced", [False, True])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (os.remove, "is missing"),
        (lambda path: os.truncate(path, 3000), "cannot be opened"),
        (lambda path: h5py.File(path, "w").close(), "has no array named 'data'"),
        (lambda path: save(path, X[0, :9], (3, 50)), "has only (9, 50)"),
    ],
)
def test_a_virtual_dataset_that_has_lost_a_part(spoil, message, is_sliced):
    src = save_virtual("in.h5", save_frames(), is_sliced)
    assert_copied(src)
    spoil("frame2.h5")
    assert f"frame2.h5', which {message}" in refusal(src, "out.npy")
    with h5py.File(src) as file, pytest.raises(rs.ValidationError, match=r"frame2\.h5"):
        rs.files.copy(file["data"], "out.npy")


def test_parts_are_found_where_hdf5_finds_them():
    os.mkdir("scan")
    save_frames("scan/")
    os.rename("scan/frame1.h5", "frame1.h5")
    os.rename("scan/frame2.h5", "scan/5%.h5")
    names = ["frame0.h5", "frame1.h5", "5%%.h5", os.path.abspath("moved/frame3.h5")]
    assert_copied(save_virtual("scan/in.h5", names))
    os.symlink("scan/in.h5", "link.h5")
    assert_copied("link.h5")
    assert "the same file" in refusal("scan/in.h5", "frame1.h5", "--force")


def test_a_part_of_a_part():
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[...] = h5py.VirtualSource(".", "data", X.shape)
    with h5py.File(save_virtual("in.h5", save_frames()), "r+") as file:
        file.create_virtual_dataset("outer", layout)
    assert_copied("in.h5", name="outer")
    os.remove("frame0.h5")
    assert "'frame0.h5', which is missing" in refusal("in.h5", "out.npy", "--name", "outer")


def test_parts_that_a_pattern_names():
    for at, frame in enumerate(X):
        save(f"{'ab'[at % 2]}{at // 2}.h5", frame)
    properties, space = h5p.create(h5p.DATASET_CREATE), (X.shape, (h5s.UNLIMITED, 64, 50))
    for at, pattern in enumerate([b"a%b.h5", b"b%b.h5"]):
        place = h5s.create_simple(*space)
        place.select_hyperslab((at, 0, 0), (h5s.UNLIMITED, 1, 1), (2, 1, 1), (1, 64, 50))
        properties.set_virtual(place, pattern, b"data", h5s.create_simple((64, 50)))
    with h5py.File("in.h5", "w") as file:
        h5d.create(file.id, b"data", h5t.NATIVE_UINT16, h5s.create_simple(*space), properties)
    assert_copied("in.h5")
    os.remove("a1.h5")
    assert "'a1.h5', which is missing" in refusal("in.h5", "out.npy")


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's list of descriptors")
def test_more_parts_than_may_be_open():
    src = save_virtual("in.h5", [save(f"{at}.h5", X[0]) for at in range(40)])
    limits, used = resource.getrlimit(resource.RLIMIT_NOFILE), len(os.listdir("/proc/self/fd"))
    try:
        for room in (20, 42):
            resource.setrlimit(resource.RLIMIT_NOFILE, (used + room, limits[1]))
            assert "ulimit -n" in refusal(src, "out.npy")
        resource.setrlimit(resource.RLIMIT_NOFILE, (used + 120, limits[1]))
        assert_copied(src, np.stack([X[0]] * 40))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_virtual_dataset_in_a_file_object():
    with (
        open(save_virtual("in.h5", save_frames()), "rb") as raw,
        h5py.File(raw) as file,
        pytest.raises(rs.ValidationError, match="open it by its path"),
    ):
        rs.files.copy(file["data"], "out.npy")


def test_external_storage():
    external = [("a.bin", 16, 1000), ("b.bin", 0, X.nbytes), ("spare.bin", 0, h5py.h5f.UNLIMITED)]
    with h5py.File("in.h5", "w") as file:
        rs.files.copy(X, file.create_dataset("data", X.shape, X.dtype, external=external))
    assert_copied("in.h5")
    os.truncate("b.bin", X.nbytes - 1001)
    assert "'b.bin', which has 24,599 bytes of 24,600" in refusal("in.h5", "out.npy")
    os.remove("a.bin")
    assert "'a.bin', which is missing" in refusal("in.h5", "out.npy")


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_chunk_that_is_a_broken_link(version):
    zarr.create_array("in.zarr", data=X, chunks=(1, 64, 50), zarr_format=version)
    chunk = Path("in.zarr/2.0.0" if version == 2 else "in.zarr/c/2/0/0")
    chunk.rename("annexed")
    chunk.symlink_to(os.path.abspath("annexed"))
    assert_copied("in.zarr")
    os.remove("annexed")
    for src in ("in.zarr", zarr.open_array("in.zarr")):
        with pytest.raises(rs.ValidationError, match=f"{chunk}', which links to a file that is"):
            rs.files.copy(src, "out.npy")


@pytest.mark.parametrize("index", ["start", "end"])
@pytest.mark.parametrize("kept", [0, 0.5, "the index"])
def test_a_truncated_shard(index, kept):
    shards = {"shape": (2, 64, 50), "index_location": index}
    zarr.create_array("in.zarr", data=X, chunks=(1, 64, 50), shards=shards)
    assert_copied("in.zarr")
    size = os.path.getsize(shard := "in.zarr/c/1/0/0")
    os.truncate(shard, 2 * 16 + 4 if kept == "the index" else int(size * kept))
    assert "truncated" in refusal("in.zarr", "out.npy")


def save_ome(*options, planes=4, second=X[2:]):
    """Two files of two planes each."""
    data = "".join(
        f'<TiffData FirstZ="{2 * at}" IFD="0" PlaneCount="2">'
        f'<UUID FileName="{name}.ome.tif">urn:uuid:{name}</UUID></TiffData>'
        for at, name in enumerate("ab")
    )
    for name, x, own in zip("ab", (X[:2], second), options or ({}, {}), strict=True):
        description = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{name}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="50" SizeY="64" SizeZ="{planes}" SizeC="1" SizeT="1">{data}'
            "</Pixels></Image></OME>"
        )
        tifffile.imwrite(f"{name}.ome.tif", x, description=description, metadata=None, **own)
    return "a.ome.tif"


LAYOUTS = [
    {},
    {"compression": "zlib", "rowsperstrip": 32},
    {"compression": "zlib", "rowsperstrip": 1},
    {"compression": "lzw", "rowsperstrip": 7, "predictor": True, "byteorder": ">"},
    {"tile": (16, 32), "bigtiff": True},
]


@pytest.mark.parametrize("first", LAYOUTS)
@pytest.mark.parametrize("second", LAYOUTS)
def test_the_files_of_an_ome_tiff_may_be_unlike(first, second):
    assert_equal(load(save_ome(first, second)), X)
    assert_copied("a.ome.tif")
    assert_copied("b.ome.tif")


@pytest.mark.parametrize("second", [X[2:].astype("f4"), X[2:, :60]])
def test_a_file_of_another_series(second):
    assert "b.ome.tif' has pages of" in refusal(save_ome(second=second), "out.npy")


@pytest.mark.parametrize(("src", "other"), ["ab", "ba"])
@pytest.mark.parametrize("size", [None, 0, 7000])
def test_an_ome_tiff_that_has_lost_a_file(src, other, size, caplog):
    save_ome()
    if size is None:
        os.remove(f"{other}.ome.tif")
    else:
        os.truncate(f"{other}.ome.tif", size)
    assert f"{other}.ome.tif'" in refusal(f"{src}.ome.tif", "out.npy")
    assert caplog.messages == []
    if size is None:
        load(f"{src}.ome.tif")
        assert "zeroed" in caplog.text


def test_an_ome_tiff_whose_last_planes_were_never_taken():
    assert "lacks 2 of its 6 planes" in refusal(save_ome(planes=6), "out.npy")


def test_an_ome_tiff_that_was_renamed():
    os.rename(save_ome(), "renamed.ome.tif")
    assert_copied("renamed.ome.tif")
