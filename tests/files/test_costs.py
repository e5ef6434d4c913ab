"""How often a chunk is decoded or written, and how much memory a job takes."""

import cProfile
import gzip
import os
import re
import zipfile
from itertools import product

import einops
import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from zarrs import ZarrsCodecPipeline

import restride as rs
from tests.support.arrays import random_array
from tests.support.processes import peak_growth

from . import internals
from .command import restride
from .libraries import assert_equal, load, save
from .watching import record

X = random_array((48, 40, 50), "u2").copy()


class Counted:
    """Counts the slices that touch each of its chunks."""

    def __init__(self, array, chunks):
        self.array, self.chunks, self.shape, self.dtype = array, chunks, array.shape, array.dtype
        self.touches = np.zeros([-(-n // c) for n, c in zip(self.shape, chunks, strict=True)], int)

    def _count(self, slices):
        sides = zip(slices, self.chunks, strict=True)
        self.touches[tuple(slice(s.start // c, -(-s.stop // c)) for s, c in sides)] += 1

    def __getitem__(self, slices):
        self._count(slices)
        return self.array[slices]

    def __setitem__(self, slices, values):
        self._count(slices)
        self.array[slices] = values


@given(
    shape=st.tuples(*[st.integers(1, 24)] * 3),
    axes=st.permutations(range(3)),
    room=st.sampled_from([2, 4, 9, 50]),
    data=st.data(),
)
def test_each_chunk_is_touched_once(monkeypatch, shape, axes, room, data):
    internals.set_limit(monkeypatch, "least memory", 0)
    x = random_array(shape, "u2").copy()
    src, dst = (
        Counted(array, tuple(data.draw(st.integers(-(-n // 6), n)) for n in array.shape))
        for array in (x, np.zeros_like(x.transpose(axes)))
    )
    memory = 8 + room * 2 * int(max(np.prod(src.chunks), np.prod(dst.chunks)))
    rs.files.transpose(src, dst, axes, memory=memory)
    assert_equal(dst.array, x.transpose(axes))
    assert (src.touches == 1).all()
    assert (dst.touches == 1).all()


@pytest.mark.parametrize(("rows", "most"), [(8, 1), (2, 1), (7, 2)])
def test_a_pattern_that_splits_chunks(rows, most):
    pattern = "t (h p) w -> h (p w) t"
    expected = einops.rearrange(X, pattern, p=4)
    src, dst = Counted(X, (3, rows, 50)), Counted(np.zeros_like(expected), (1, 25, 48))
    rs.files.rearrange(src, dst, pattern, sizes={"p": 4}, memory="64KiB")
    assert_equal(dst.array, expected)
    assert 1 <= src.touches.min() <= src.touches.max() <= most
    assert (dst.touches == 1).all()


def test_crossed_zarr_chunks_are_read_once_and_written_once(monkeypatch):
    save("in.zarr", X, (2, 40, 50), compressed=True)
    read, written = (
        record(
            monkeypatch, ZarrsCodecPipeline, m, lambda _, chunks, *a: [c[0].path for c in chunks]
        )
        for m in ("read", "write")
    )
    rs.files.transpose("in.zarr", "out.zarr", (1, 2, 0), chunks=(10, 10, -1), memory="128KiB")
    for calls, grid in [(read, (24, 1, 1)), (written, (4, 5, 1))]:
        expected = ["c/{}/{}/{}".format(*place) for place in product(*map(range, grid))]
        assert sorted(key for keys in calls for key in keys) == sorted(expected)


def test_tiff_strips_are_decoded_once(monkeypatch):
    tifffile.imwrite("in.tif", X, compression="zlib", rowsperstrip=15)
    strips = record(monkeypatch, *internals.TIFF_DECODING)
    rs.files.transpose("in.tif", "out.npy", memory="64KiB")
    assert len(strips) == 48 * 3


@pytest.mark.parametrize(
    ("suffix", "stream"), [("npz", zipfile.ZipExtFile), ("nii.gz", gzip.GzipFile)]
)
@pytest.mark.parametrize("axes", [(1, 2, 0), (0, 1, 2), (2, 1, 0)])
def test_a_stream_is_decoded_once(monkeypatch, suffix, stream, axes):
    src = save(f"in.{suffix}", X, compressed=True)
    places = record(monkeypatch, stream, "read", lambda opened, *_: opened.tell())
    rs.files.transpose(src, "out.h5", axes, chunks=(8, 8, 8), memory="64KiB")
    in_elements = [place for place in places if place > 1000]
    assert len(set(in_elements)) > 5
    assert in_elements == sorted(in_elements)
    assert_equal(load("out.h5"), X.transpose(axes))


@pytest.mark.parametrize(
    ("suffix", "slicing"), [("h5", (h5py.Dataset, "__getitem__")), ("tif", internals.TIFF_SLICING)]
)
@pytest.mark.parametrize("compressed", [False, True])
def test_only_contiguous_elements_bypass_the_library(monkeypatch, suffix, slicing, compressed):
    src, slices = save(f"in.{suffix}", X, compressed=compressed), record(monkeypatch, *slicing)
    rs.files.transpose(src, "out.npy")
    assert bool(slices) == compressed
    assert_equal(np.load("out.npy"), X.T)


def test_listing_an_archive_takes_work_in_proportion_to_its_members():
    def calls(count):
        np.savez("in.npz", *[X[0, 0]] * count)
        with cProfile.Profile() as profile:
            listing = restride("info", "in.npz").stdout
        assert len(listing.splitlines()) == 1 + count
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)  # The imports.
    few, many = calls(50), calls(400)
    assert 2 * few < many < 9 * few


@pytest.mark.parametrize(("side", "chunks"), [("src", None), ("dst", (-1, -1))])
def test_too_large_a_chunk_names_a_budget_that_does(side, chunks):
    x = np.tile(X[0], (40, 30))
    save("in.h5", x, None if chunks else x.shape)
    with pytest.raises(rs.ValidationError, match=f"chunks of {side}.* 4,800,000 bytes") as caught:
        rs.files.transpose("in.h5", "out.zarr", chunks=chunks, memory="1MiB")
    assert os.listdir() == ["in.h5"]
    enough = re.search(r"give memory (\w+)", str(caught.value))[1]
    rs.files.transpose("in.h5", "out.zarr", chunks=chunks, memory=enough)
    assert_equal(load("out.zarr"), x.T)


@pytest.mark.skipif(not os.path.exists("/proc/self/clear_refs"), reason="needs Linux's count")
@pytest.mark.parametrize(
    ("suffix", "opened", "result"),
    [
        ("npy", "path", "npy"),
        ("zarr", "path", "h5"),
        ("npz", "path", "npy"),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("npy", "np.load(path, 'r')", "safetensors"),
                ("h5", "__import__('h5py').File(path, rdcc_nbytes=1 << 20)['data']", "zarr"),
                ("tif", "path", "tif"),
                ("nii.gz", "path", "npy"),
                ("safetensors", "path", "tif"),
            ]
        ),
    ],
)
def test_peak_memory(suffix, opened, result):
    x = np.broadcast_to(np.arange(256, dtype="u2")[:, None, None], (256, 256, 512))
    save(f"small.{suffix}", x[:8, :64, :64], (1, 64, 64), compressed=suffix != "h5")
    save(f"large.{suffix}", x, (1, 256, 512), compressed=suffix != "h5")
    options = {"memory": "16MiB", "compression": "zstd" if "tif" in suffix else "none"}
    job = (
        f'path = size + ".{suffix}"; '
        f'rs.files.transpose({opened}, size + "-out.{result}", (1, 2, 0), **{options})'
    )
    for_new_kernels = 6
    growth = peak_growth(job)
    assert 1 < growth < 16 + for_new_kernels
    assert np.array_equal(load(f"large-out.{result}"), x.transpose(1, 2, 0))
