"""A bad file or option gives one line with the cause and the cure, and changes nothing."""

import gzip
import json
import logging
import os
import sys
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy
import tifffile
import zarr

import restride as rs
from tests.support.arrays import random_array

from . import internals
from .command import refusal, restride
from .libraries import READ, assert_equal, load, save

X = random_array((12, 40, 50), "u2").copy()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", READ)
def test_a_truncated_file(suffix, compressed, caplog):
    src = save(f"in.{suffix}", X, (6, 40, 50), compressed)
    victim = "in.zarr/c/1/0/0" if suffix == "zarr" else src
    for share in (0.9, 0.5, 0.01):
        os.truncate(victim, int(os.path.getsize(victim) * share))
        line = refusal(src, "out.h5")
        assert "truncated" in line
        assert src in line
    logging.getLogger("tifffile").error("ours")
    assert caplog.messages == ["ours"]


@pytest.mark.parametrize("level", [logging.WARNING, logging.CRITICAL])
@pytest.mark.parametrize(
    ("options", "compression"),
    [
        *product([{}, {"imagej": True}, {"metadata": None}, {"ome": True}], [None, "zlib"]),
        ({"imagej": True, "truncate": True}, None),
        ({"truncate": True}, None),
    ],
)
def test_a_truncated_stack_does_not_lose_its_last_frames(options, compression, level, caplog):
    caplog.set_level(level, "tifffile")
    tifffile.imwrite("in.tif", X, compression=compression, **options)
    os.truncate("in.tif", os.path.getsize("in.tif") * 3 // 4)
    assert "truncated" in refusal("in.tif", "out.npy")


@pytest.mark.parametrize("memory", ["64KiB", "1GiB"])
@pytest.mark.parametrize(("suffix", "compressed"), [("npz", 0), ("npz", 1), ("nii.gz", 1)])
def test_a_wrong_checksum(suffix, compressed, memory):
    path = Path(save(f"in.{suffix}", X, compressed=compressed))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert "damaged" in refusal(path, "out.npy", "--memory", memory)


def test_a_wrong_checksum_after_padding():
    padded = Path(save("in.nii", X)).read_bytes() + bytes(1 << 20)
    content = bytearray(gzip.compress(padded, 0))
    content[9000] ^= 1
    Path("in.nii.gz").write_bytes(content)
    assert "CRC" in refusal("in.nii.gz", "out.npy")


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("h5", "not an HDF5 file; give it the suffix"),
        ("mat", "save it in MATLAB with -v7.3"),
        ("zarr", "not Zarr, expected a folder"),
        ("tif", "not a TIFF file"),
        ("nii", "not a NIfTI file"),
        ("safetensors", "not a safetensors file"),
        ("npz", "not a zip file"),
    ],
)
def test_a_file_of_another_format(suffix, message):
    assert "No such file" in refusal(f"in.{suffix}", "out.npy")
    Path(f"in.{suffix}").write_text("plain text " * 99)
    assert message in refusal(f"in.{suffix}", "out.npy")


def save_two(path):
    if path.endswith("h5"):
        with h5py.File(path, "w") as file:
            file.update(a=X, b=X)
    elif path.endswith("zarr"):
        for name in "ab":
            zarr.create_array(path, name=name, data=X)
    elif path.endswith("npz"):
        np.savez(path, a=X, b=X)
    else:
        safetensors.numpy.save_file({"a": X, "b": X}, path)
    return path


@pytest.mark.parametrize("suffix", ["h5", "zarr", "npz", "safetensors"])
def test_a_missing_or_wrong_name(suffix):
    src = save_two(f"in.{suffix}")
    assert "holds 2 arrays; give one of these as --name: 'a', 'b'" in refusal(src, "out.npy")
    assert "no array named 'c'; give one of" in refusal(src, "out.npy", "--name", "c")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("out.npy --name a", "the array in 'in.npy' has no name"),
        ("out.npy --dst-name a", ".npy has no names"),
        ("out.h5 --dst-name ..", "a name such as"),
        ("out.zarr --dst-name ../a", "a name such as"),
        ("out.zarr --dst-name zarr.json", "not reserved"),
        ("out.tif --chunks 1,1,1", "HDF5, netCDF and Zarr have them"),
        ("out.h5 --chunks 4,4", "for each axis of (12, 40, 50)"),
        ("out.zarr --chunks 4,0,4", "a positive extent"),
        ("out.h5 --compression zstd", "HDF5 has here: none, gzip, lzf"),
        ("out.tif --compression jpeg", "TIFF has here: none, gzip"),
        ("out.h5 --dtype bfloat16", "HDF5 cannot hold; write a raw file or .safetensors"),
        ("out.zarr --dtype bfloat16", "Zarr cannot hold"),
        ("out.tif --dtype bfloat16", "TIFF cannot hold"),
        ("out.safetensors --dtype complex128", "safetensors cannot hold; write .npy"),
        ("out.npz", "only read; write one of .npy, .h5, .nc"),
        ("out.mat", "only read"),
        ("out.NPZ", "only read"),
        ("no/out.zarr", "No such file or directory"),
    ],
)
def test_a_bad_option(words, message):
    assert message in refusal(save("in.npy", X), *words.split())


@pytest.mark.parametrize(
    ("suffix", "library", "adapter"),
    [("h5", "h5py", "hdf5"), ("zarr", "zarr", "zarr"), ("tif", "tifffile", "tiff")],
)
def test_a_missing_extra(suffix, library, adapter, monkeypatch):
    src = save(f"in.{suffix}", X)
    monkeypatch.setitem(sys.modules, library, None)
    internals.forget_adapter(monkeypatch, adapter)
    assert 'pip install "restride[files]"' in refusal(src, "out.npy")
    assert 'pip install "restride[files]"' in refusal(save("in.npy", X), f"out.{suffix}")


@pytest.mark.parametrize("shape", [(9,), (9, 1)])
def test_booleans_that_tiff_cannot_hold(shape):
    assert "convert them to uint8" in refusal(save("in.npy", np.ones(shape, bool)), "out.tif")


def test_nothing_is_unpickled():
    np.savez("in.npz", np.array([None]))
    assert "pickled objects" in refusal("in.npz", "out.npy")
    zarr.create_array("in.zarr", data=X, zarr_format=2)
    description = Path("in.zarr/.zarray")
    changed = json.loads(description.read_text()) | {"compressor": {"id": "pickle"}}
    description.write_text(json.dumps(changed))
    assert "pickled objects" in refusal("in.zarr", "out.npy")


def test_hdf5_that_cannot_be_read():
    with h5py.File("in.h5", "w") as file:
        file["text"], file["nothing"] = ["of any", "length"], h5py.Empty("f4")
        file["lost"] = h5py.ExternalLink("lost.h5", "data")
        file["remote"] = h5py.ExternalLink("s3://bucket.invalid/a.h5", "data")
        file["by another name"] = h5py.SoftLink("/remote")
        file.create_dataset("plugin", (4,), "u1", compression=305, allow_unknown_filter=True)
    for name, message in {
        "text": "a fixed size",
        "nothing": "has no shape",
        "lost": "put that file back",
        "remote": "on another host",
        "by another name": "on another host",
        "plugin": "install hdf5plugin",
    }.items():
        assert message in refusal("in.h5", "out.npy", "--name", name)
    assert len(restride("info", "in.h5").stdout.splitlines()) == 6


@pytest.mark.parametrize("suffix", ["h5", "zarr", "safetensors"])
def test_force_drops_no_other_array(suffix):
    src, dst = save("in.npy", X), save_two(f"out.{suffix}")
    assert "use --force" in refusal(src, dst)
    assert "would drop: 'b'" in refusal(src, dst, "--force", "--dst-name", "a")


def test_force_drops_no_other_series():
    tifffile.imwrite("out.tif", X)
    tifffile.imwrite("out.tif", X[0], append=True)
    assert "holds 2 series" in refusal(save("in.npy", X), "out.tif", "--force")


def test_force_keeps_a_file_whose_arrays_cannot_be_listed():
    os.truncate(save_two("out.h5"), 60_000)
    assert "may hold other arrays" in refusal(save("in.npy", X), "out.h5", "--force")


def test_force_deletes_no_folder_but_a_zarr_array():
    src = save("in.npy", X)
    os.mkdir("plain.zarr")
    assert "no Zarr array" in refusal(src, "plain.zarr", "--force")
    zarr.create_group("group.zarr")
    assert "no array" in refusal(src, "group.zarr", "--force")
    for notes in ["notes.txt", "c/0/notes.txt", "2024/notes.txt"]:
        dst = save(f"{len(os.listdir())}.zarr", X)
        Path(dst, notes).parent.mkdir(exist_ok=True)
        Path(dst, notes).write_text("precious")
        assert "'notes.txt', which is not its array" in refusal(src, dst, "--force")


def test_dst_may_not_hold_src():
    assert "the same file" in refusal(save("in.zarr", X), "in.zarr/", "--force")
    assert "lies in it" in refusal("in.zarr", "in.zarr/c/out.npy")
    with h5py.File("link.h5", "w") as file:
        file["data"] = h5py.ExternalLink(save("in.h5", X), "data")
    assert "the same file" in refusal("link.h5", "in.h5", "--force")


def test_a_bad_array_as_dst():
    square = X[0, :, :40]
    with h5py.File(save("in.h5", square), "r+") as file:
        file["second name"] = file["data"]
        for dst, options, message in [
            (file["second name"], {}, "the same array as src"),
            (file["data"], {}, "the same array as src"),
            (np.empty((40, 41), "u2"), {}, "the shape of dst"),
            (np.empty((40, 40), "f4"), {}, "the dtype of dst"),
            (np.empty((40, 40), "u2"), {"chunks": (4, 4)}, "exists already"),
            (zarr.open_array(save("in.zarr", square), mode="r"), {}, "read-only"),
        ]:
            with pytest.raises(rs.ValidationError, match=message):
                rs.files.transpose(file["data"], dst, **options)
        closed = file["data"]
    with pytest.raises(rs.ValidationError, match="closed"):
        rs.files.transpose(closed, "out.npy")
    assert_equal(load("in.h5"), square)
