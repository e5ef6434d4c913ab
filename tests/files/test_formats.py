"""Every format, as its files are really saved, against what its own library reads."""

import json
import os
import tempfile
from contextlib import chdir
from math import prod

import einops
import h5py
import ml_dtypes
import nibabel
import numpy as np
import pytest
import safetensors.numpy
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import restride as rs
from tests.support.arrays import random_array

from . import internals
from .libraries import READ, WRITTEN, assert_equal, load, save

X = random_array((12, 40, 50), "u2").copy()
CHANNELS = random_array((3, 4, 2, 30, 40), "u2").copy()
COLOUR = random_array((5, 64, 80, 3), "u1").copy()


def check(path, name=None):
    """The budget is small, so that the file is read in many blocks."""
    rs.files.transpose(path, "out.npy", name=name, memory="64KiB", overwrite=True)
    assert_equal(np.load("out.npy"), load(path, name or "data").T)


@settings(max_examples=max(60, settings().max_examples))
@given(
    sizes=st.lists(st.integers(1, 7), min_size=4, max_size=4),
    formats=st.tuples(st.sampled_from([*READ, "h5", "zarr"]), st.sampled_from([*WRITTEN, "h5"])),
    dtypes=st.sampled_from([("u2", None), ("f4", None), ("u1", "f4"), ("i4", "i2")]),
    compressed=st.booleans(),
    memory=st.sampled_from([200, 600, 3_000, 1 << 20]),
    mode=st.sampled_from(["auto", "always"]),
    data=st.data(),
)
def test_any_pattern_between_any_formats(
    monkeypatch, sizes, formats, dtypes, compressed, memory, mode, data
):
    rs.set_jit(mode)
    internals.set_limit(monkeypatch, "least memory", 0)
    internals.set_limit(monkeypatch, "long run", data.draw(st.sampled_from([0, 1 << 20])))
    groupings = st.sampled_from(
        ["{} {} {} {}", "({} {}) {} {}", "{} ({} {} {})", "({} {}) ({} {})"]
    )
    left = data.draw(groupings).format(*"abcd")
    pattern = f"{left} -> {data.draw(groupings).format(*data.draw(st.permutations('abcd')))}"
    named = dict(zip("abcd", sizes, strict=True))
    x = einops.rearrange(random_array(tuple(sizes), dtypes[0]).copy(), f"a b c d -> {left}")
    expected = einops.rearrange(x, pattern, **named).astype(dtypes[1] or x.dtype)

    def chunks_of(array):
        return tuple(data.draw(st.integers(-(-n // 3), n)) for n in array.shape)

    src, dst, chunks = f"in.{formats[0]}", f"out.{formats[1]}", chunks_of(x)
    options = {"sizes": named, "dtype": dtypes[1]}
    if formats[1] in ("h5", "zarr"):
        options["chunks"] = chunks_of(expected)
    # Each format needs room for its chunks, and a TIFF's are its pages.
    stored = {"h5": chunks, "zarr": chunks, "tif": x.shape[-2:]}.get(formats[0], ())
    memory += 32 * max(prod(stored), prod(options.get("chunks", ())))
    seen = []
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        save(src, x, chunks, compressed)
        rs.files.rearrange(
            src, dst, pattern, memory=memory, progress=lambda *p: seen.append(p), **options
        )
        assert_equal(load(dst), expected)
        assert sorted(os.listdir()) == [src, dst]
    assert seen == sorted(seen)
    assert seen[-1] == (expected.nbytes, expected.nbytes)


@pytest.mark.parametrize("suffix", WRITTEN)
@pytest.mark.parametrize("dtype", [">f4", ">i8", "f2", "?", "c8"])
def test_dtypes_keep_their_bits(suffix, dtype):
    x = np.asfortranarray(X[0] > 30_000 if dtype == "?" else random_array((9, 11, 13), dtype))
    rs.files.transpose(x, f"out.{suffix}")
    rs.files.transpose(f"out.{suffix}", "back.npy")
    assert_equal(load(f"out.{suffix}"), x.T)
    assert_equal(np.load("back.npy"), x)


@pytest.mark.parametrize("suffix", WRITTEN)
@pytest.mark.parametrize("code", "iIlLqQ")
def test_an_integer_under_each_of_its_names(suffix, code):
    x = random_array((9, 11), code).copy()
    sources = {"array": x, "tiff": save("in.tif", x), "bytes": X[0, :9, :11].astype("u1")}
    for name, src in sources.items():
        rs.files.transpose(src, f"{name}.{suffix}", dtype=code if name == "bytes" else None)
        assert_equal(load(f"{name}.{suffix}"), (src.astype(code) if name == "bytes" else x).T)


@pytest.mark.filterwarnings("ignore:The data type")
def test_records_of_long_long_integers():
    x = random_array((9, 11), np.dtype([("a", "q"), ("b", [("c", ">Q")])])).copy()
    rs.files.transpose(x, "out.zarr")
    assert_equal(load("out.zarr"), x.T)


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("suffix", ["h5", "zarr"])
@pytest.mark.parametrize(
    "x",
    [
        np.array(7.5),
        np.zeros((0, 3), "u1"),
        np.array([[b"one", b"two", b""]]),
        np.array([[(1.5, 2), (3.5, 4)]] * 3, [("a", ">f4"), ("b", "u1")]),
    ],
    ids=["0-d", "empty", "bytes", "records"],
)
def test_unusual_arrays(suffix, x):
    rs.files.transpose(save("in.h5", x), f"out.{suffix}")
    rs.files.transpose(f"out.{suffix}", "back.npy")
    assert_equal(load(f"out.{suffix}"), x.T)
    assert_equal(np.load("back.npy"), x)


@pytest.mark.parametrize("suffix", READ)
def test_a_suffix_in_capitals(suffix):
    os.rename(save(f"in.{suffix}", X), f"[my] file.{suffix.upper()}")
    rs.files.copy(f"[my] file.{suffix.upper()}", "out.H5")
    assert_equal(load("out.H5"), X)


@pytest.mark.parametrize(
    ("suffix", "usual"),
    [("hdf5", "h5"), ("hdf", "h5"), ("he5", "h5"), ("tiff", "tif"), ("btf", "tif")],
)
def test_a_formats_other_suffixes_are_read_and_written(suffix, usual):
    os.rename(save(f"in.{usual}", X), f"in.{suffix}")
    rs.files.transpose(f"in.{suffix}", f"out.{suffix}")
    os.rename(f"out.{suffix}", f"out.{usual}")
    assert_equal(load(f"out.{usual}"), X.T)


def test_a_npy_file_under_another_formats_name():
    os.rename(save("in.npy", X), "in.h5")
    rs.files.copy("in.h5", "out.npy")
    assert_equal(np.load("out.npy"), X)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz(write):
    write("in.npz", first=X, **{"my movie": X.astype(">f4", order="F")})
    check("in.npz", "first")
    check("in.npz", "my movie")


def test_hdf5():
    with h5py.File("other.h5", "w") as file:
        file["far"] = X
    layout = h5py.VirtualLayout((13, 40, 50), "u2")
    layout[1:] = h5py.VirtualSource("other.h5", "far", X.shape)
    with h5py.File("in.h5", "w") as file:
        file["a group/big endian"] = X.astype(">i4")
        file.create_dataset("gzip", data=X, chunks=(5, 7, 9), compression="gzip", shuffle=True)
        file.create_dataset("lzf", data=X, chunks=(1, 40, 50), compression="lzf", fletcher32=True)
        file.create_dataset("never written", X.shape, "f4", fillvalue=2.5)
        file.create_dataset("holes", X.shape, "u2", chunks=(4, 8, 8), fillvalue=9)[5] = X[5]
        file.create_dataset("vectors", (12, 40), "(50,)u2")[...] = X
        file.create_dataset("outside", data=X, external=[("elements.bin", 0, X.nbytes)])
        file.create_virtual_dataset("virtual", layout, fillvalue=3)
        file["soft"], file["external"] = (
            h5py.SoftLink("/gzip"),
            h5py.ExternalLink("other.h5", "far"),
        )
        names = ["/a group/big endian", *(set(file) - {"a group"})]
    for name in names:
        check("in.h5", name)


def test_hdf5_with_a_name_that_is_not_utf8():
    with h5py.File("in.h5", "w") as file:
        file["in µm".encode("latin-1")] = X
    rs.files.copy("in.h5", "out.h5")
    assert_equal(load("out.h5", "in ?m"), X)


def test_matlab():
    with h5py.File("in.mat", "w", userblock_size=512) as file:
        file["movie"], file["#refs#/a"] = X, X[0]
        file["movie"].attrs["MATLAB_class"] = np.bytes_("uint16")
    with open("in.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    rs.files.transpose("in.mat", "out.h5")
    assert_equal(load("out.h5", "movie"), X.T)


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "order": "F", "dtype": ">u2"},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"zarr_format": 2, "compressors": {"id": "blosc", "cname": "lz4", "clevel": 5}},
        {"zarr_format": 2, "compressors": {"id": "zlib", "level": 1}},
        {"shards": (12, 40, 26)},
        {"filters": [zarr.codecs.TransposeCodec(order=(2, 0, 1))], "compressors": None},
    ],
)
def test_zarr_with_missing_chunks(options):
    options = {"shape": X.shape, "chunks": (6, 20, 26), "dtype": "u2", "fill_value": 7} | options
    zarr.create_array("in.zarr", **options)[6:] = X[6:]
    check("in.zarr")
    rs.files.transpose("in.zarr/", "out.ZARR/")
    assert_equal(load("out.ZARR"), load("in.zarr").T)
    assert zarr.open_array("out.ZARR").metadata.zarr_format == 3


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_groups(version):
    zarr.open_group("in.zarr", zarr_format=version).create_array("my scans/0", data=X[:2])
    check("in.zarr", "my scans/0")
    rs.files.copy("in.zarr", "out.h5")
    assert_equal(load("out.h5", "my scans/0"), X[:2])
    rs.files.copy("in.zarr/my scans/0", "out.zarr", dst_name="a/b")
    assert_equal(zarr.open_group("out.zarr")["a/b"][...], X[:2])


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X, {"byteorder": ">", "bigtiff": True}),
        (X, {"compression": "lzw", "predictor": True, "rowsperstrip": 7, "byteorder": ">"}),
        (X, {"tile": (16, 32)}),
        (X, {"tile": (8, 16, 16), "volumetric": True, "compression": "zlib"}),
        (X > 30_000, {}),
        (CHANNELS, {"imagej": True, "byteorder": ">"}),
        (CHANNELS, {"imagej": True, "truncate": True}),
        (CHANNELS, {"imagej": True, "compression": "packbits"}),
        (CHANNELS[:, :1], {"ome": True, "compression": "zlib"}),
        (COLOUR, {"compression": "jpeg", "rowsperstrip": 16}),
        (COLOUR.transpose(0, 3, 1, 2), {"photometric": "rgb", "planarconfig": 2, "tile": (32, 32)}),
    ],
)
def test_tiff(x, options):
    tifffile.imwrite("in.tif", x, **options)
    check("in.tif")


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_tiff_with_a_page_for_each_frame(options):
    with tifffile.TiffWriter("in.tif", byteorder=">") as file:
        for frame in X:
            file.write(frame, metadata=None, **options)
        file.write(COLOUR[0], metadata=None)
    check("in.tif", "0")
    assert np.load("out.npy").shape == X.T.shape


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("path", "x"),
    [
        ("out.btf", X),
        ("out.ome.tif", CHANNELS),
        ("out.tif", COLOUR),
        ("out.tif", X[0, 0]),
        ("out.tif", X[..., :3].astype("f4")),
        ("out.tif", X[..., :1]),
        ("out.tif", np.resize(X, (2, 769, 769))),
        ("out.tif", np.resize(X, (1025, 1025)) > 30_000),
        ("out.tif", np.resize(X, (513, 769, 3))),
    ],
)
def test_writing_tiff(path, x, compression):
    rs.files.copy(x, path, compression=compression, memory="1MiB")
    with tifffile.TiffFile(path) as file:
        assert_equal(file.asarray(), x)
        assert (file.is_bigtiff, file.is_ome) == ("btf" in path, "ome" in path)
        assert (file.pages[0].compression != 1) == bool(compression)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("shape", [(40, 50, 1), (3, 40, 50, 1), (40, 1, 1), (2, 1, 50), (769, 769)])
def test_writing_ome_tiff_with_axes_of_one(shape, compression):
    """tifffile leaves such axes out when it reads an OME-TIFF."""
    x = np.resize(X, shape)
    rs.files.copy(x, "out.ome.tif", compression=compression, memory="1MiB")
    assert_equal(load("out.ome.tif").squeeze(), x.squeeze())


@pytest.mark.parametrize("path", ["in.nii", "in.nii.gz"])
@pytest.mark.parametrize(
    ("kind", "order"), [(nibabel.Nifti1Image, ">"), (nibabel.Nifti2Image, "<")]
)
def test_scaled_nifti(path, kind, order):
    image = kind(X / 7 - 99, np.eye(4), kind.header_class(endianness=order), dtype="i2")
    nibabel.save(image, path)
    proxy = nibabel.load(path).dataobj
    assert proxy.slope != 1
    check(path)
    rs.files.copy(proxy, "proxy.npy", memory="64KiB")
    assert_equal(np.load("proxy.npy"), np.asarray(proxy))


def test_safetensors_with_bfloat16():
    weights = {
        "w.0": X.view(ml_dtypes.bfloat16),
        "b": X[0].astype("f8"),
        "none": X[:0],
        "z": COLOUR,
    }
    safetensors.numpy.save_file(weights, "in.safetensors", {"format": "pt"})
    for name, x in weights.items():
        rs.files.transpose("in.safetensors", f"{name}.safetensors", name=name, memory="64KiB")
        with safetensors.safe_open(f"{name}.safetensors", "numpy") as file:
            assert file.metadata() == {"format": "pt"}
            assert_equal(file.get_tensor(name), x.T)


def test_compression_and_attributes_are_carried():
    with h5py.File("in.h5", "w") as file:
        movie = file.create_dataset("movie", data=X, compression=7, shuffle=True)
        movie.attrs.update(units="counts", gain=np.float32(1.5), range=[1, 9])
        movie.attrs.update(axes="tyx", element_size_um=[1, 2, 3])
        movie.dims[0].label = "time"
    rs.files.transpose("in.h5", "out.h5")
    rs.files.transpose("in.h5", "out.zarr")
    rs.files.copy("in.h5", "same.h5", compression="none")
    array = zarr.open_array("out.zarr")
    turned = {"axes": "xyt", "element_size_um": [3, 2, 1]}
    assert dict(array.attrs) == {"units": "counts", "gain": 1.5, "range": [1, 9], **turned}
    assert array.compressors == (zarr.codecs.GzipCodec(level=7),)
    with h5py.File("out.h5") as moved, h5py.File("same.h5") as same:
        assert set(moved["movie"].attrs) == {"units", "gain", "range", "DIMENSION_LABELS", *turned}
        assert (moved["movie"].compression_opts, moved["movie"].shuffle) == (7, True)
        assert (same["movie"].attrs["axes"], same["movie"].compression) == ("tyx", None)


def test_attributes_that_json_lacks_leave_the_result_readable():
    with h5py.File(save("in.h5", X), "r+") as file:
        attributes = file["data"].attrs
        attributes.create("unit", "µm".encode("latin-1"), dtype=h5py.string_dtype("ascii"))
        attributes.update(fixed=np.bytes_(b"\xb5m"), name="µm 🔬", mark=np.float32("nan"))
        attributes.update(range=[-np.inf, 1.5, np.inf])
    texts = {"unit": "\ufffdm", "fixed": "\ufffdm", "name": "µm 🔬", "mark": "NaN"}
    rs.files.copy("in.h5", "out.safetensors")
    with safetensors.safe_open("out.safetensors", "numpy") as file:
        assert file.metadata() == texts | {"range": '["-Infinity", 1.5, "Infinity"]'}
    rs.files.copy("in.h5", "out.zarr")
    with open("out.zarr/zarr.json") as file:
        description = json.load(file, parse_constant=pytest.fail)
    assert description["attributes"] == texts | {"range": ["-Infinity", 1.5, "Infinity"]}
    tensorstore = pytest.importorskip("tensorstore")
    store = {"driver": "zarr3", "kvstore": {"driver": "file", "path": os.path.abspath("out.zarr")}}
    assert_equal(tensorstore.open(store).result().read().result(), X)


def test_what_hdf5_lacks_is_dropped_or_turned_into_text():
    zarr.create_array("in.zarr", data=X, attributes={"camera": {"gain": 2}, "tags": ["a", "b"]})
    rs.files.copy("in.zarr", "out.h5")
    with h5py.File("out.h5") as file:
        assert file["data"].compression is None
        assert file["data"].attrs["camera"] == '{"gain": 2}'
        assert list(file["data"].attrs["tags"]) == ["a", "b"]


@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
@pytest.mark.parametrize(
    ("suffix", "codecs"),
    [
        ("h5", "gzip lzf szip"),
        ("zarr", "blosc gzip zstd bz2 lz4 lzma"),
        ("tif", "gzip lzma lzw packbits zstd"),
    ],
)
def test_each_codec(suffix, codecs):
    for codec in codecs.split():
        rs.files.copy(X[:2], f"{codec}.{suffix}", compression=codec)
        rs.files.transpose(f"{codec}.{suffix}", f"{codec}-again.{suffix}")
        assert_equal(load(f"{codec}-again.{suffix}"), X[:2].T)


def test_default_chunks_are_a_few_mebibytes_and_long_in_the_last_axis():
    rs.files.copy(np.broadcast_to(np.uint8(1), (3, 1000, 6000)), "out.h5")
    with h5py.File("out.h5") as file:
        assert file["data"].chunks == (1, 500, 6000)


def test_open_arrays_are_read_and_written_in_place():
    shape = X.T.shape
    sharded = zarr.create_array(
        "a.zarr", shape=shape, dtype="u2", chunks=(5, 20, 6), shards=(25, 20, 6)
    )
    mapped = np.lib.format.open_memmap("a.npy", "w+", "u2", shape)
    with h5py.File("a.h5", "w") as file:
        src = file.create_dataset("src", data=X, chunks=(1, 40, 50))
        for dst in [sharded, mapped, np.empty(shape, "u2"), file.create_dataset("d", shape, ">u2")]:
            rs.files.transpose(src, dst, memory="64KiB")
            assert_equal(dst[...], X.T)
            rs.files.transpose(dst, "back.npy", memory="64KiB", overwrite=True)
            assert_equal(np.load("back.npy"), X)


def test_a_source_has_the_dtype_of_its_slices():
    class Halved:
        shape, dtype = X.shape, X.dtype

        def __getitem__(self, slices):
            return X[slices] / 2

    rs.files.transpose(Halved(), "out.npy", memory="64KiB")
    assert_equal(np.load("out.npy"), X.T / 2)
