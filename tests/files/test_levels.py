"""The levels of an OME-Zarr pyramid: their bits, their place in the world, and their budget."""

import os
import sys
from itertools import pairwise

import h5py
import numpy as np
import pytest
import tifffile
import zarr

import restride as rs
from tests.support.fenced import fenced
from tests.support.processes import peak_growth

from . import internals
from .command import refusal, restride
from .libraries import assert_equal

ngff_zarr = pytest.importorskip("ngff_zarr")
pytest.importorskip("jsonschema")
pytestmark = pytest.mark.filterwarnings("error:.*cannot hold")

METHODS = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
OUT = "out.ome.zarr"


def noise(shape, dtype):
    values = np.random.default_rng(shape).uniform(0, 255, shape)
    return values > 127 if dtype == "?" else values.astype(dtype)


def write(x, names, **options):
    rs.files.rearrange(x, OUT, "{0} -> {0}".format(" ".join(names)), **options)


def load(version="0.5"):
    ngff_zarr.validate(dict(zarr.open_group(OUT, mode="r").attrs), version)
    return ngff_zarr.from_ngff_zarr(OUT, validate=True).images


def assert_levels(x, names, count, method):
    group = zarr.open_group(OUT, mode="r")
    assert len(list(group.array_keys())) == count
    for level in range(count):
        assert_equal(group[str(level)][...], x)
        halves = {at: max(n // 2, 1) for at, n in enumerate(x.shape) if names[at] in "zyx"}
        x = rs.resize(x, halves, method)


@pytest.fixture
def fenced_windows(monkeypatch):
    """Each window's source and result lie beside a page that faults. It lists the windows."""
    windows, original = [], getattr(*internals.WINDOW_OF_A_LEVEL)

    def run(op, shape, part, reached, out, window, jit):
        windows.append(window)
        source, result = (fenced(a.shape, a.dtype, len(windows) % 2) for a in (part, out))
        source[...] = part
        original(op, shape, source, reached, result, window, jit=jit)
        out[...] = result

    monkeypatch.setattr(*internals.WINDOW_OF_A_LEVEL, run)
    return windows


@pytest.mark.parametrize("method", ["nearest", "box", "lanczos"])
def test_a_level_has_the_bits_of_resizing_the_whole_level_before_it(method, fenced_windows):
    x = noise((2, 21, 130, 171), "u1")
    write(x, "czyx", levels=3, level_method=method, memory="640KiB", chunks=(1, 8, 48, 64))
    assert_levels(x, "czyx", 3, method)
    assert len(fenced_windows) > 8


@pytest.mark.parametrize(
    ("names", "shape", "dtype", "options"),
    [
        ("yx", (901, 333), "u1", {"memory": "256KiB"}),  # The first axis is resized first.
        ("yx", (300, 701), ">u2", {"memory": "512KiB", "zarr_format": 2}),
        ("tzyx", (3, 1, 1, 40001), "u1", {"memory": "256KiB", "level_method": "bicubic"}),
        ("zyx", (5, 67, 90), "?", {"memory": "64KiB"}),
        ("zyx", (9, 70, 99), "u1", {"chunks": (2, 16, 16), "shards": (4, 32, 64)}),
        ("zyx", (3, 2, 9), "c8", {"compression": "zstd"}),
    ],
)
def test_shapes_dtypes_and_storage(names, shape, dtype, options, fenced_windows):
    x = noise(shape, dtype)
    write(x, names, levels=4, **options)
    method = options.get("level_method", "nearest" if dtype == "?" else "box")
    assert_levels(x.astype(x.dtype.newbyteorder("=")), names, 4, method)
    if "shards" in options:
        assert [zarr.open_array(f"{OUT}/{n}").shards for n in "12"] == [(4, 32, 64), (2, 32, 32)]


@pytest.mark.parametrize("jit", [False, True])
def test_a_window_in_the_far_corner_of_a_vast_level(jit):
    """The level's first element would lie before the start of memory."""
    part, out, shape = noise((400, 400), "u1"), np.empty((200, 200), "u1"), (1 << 39, 400)
    halves, run = (1 << 38, 200), getattr(*internals.WINDOW_OF_A_LEVEL)
    reached = range(shape[0] - 400, shape[0]), range(400)
    window = range(halves[0] - 200, halves[0]), range(200)
    run(internals.Resize(halves, "box"), shape, part, reached, out, window, jit=jit)
    assert_equal(out, rs.resize(rs.resize(part, {0: 200}, "box"), {1: 200}, "box"))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(30))
def test_random_pyramids(seed, fenced_windows):
    rng = np.random.default_rng(seed)
    names = rng.choice(["yx", "cyx", "zyx", "tczyx"])
    shape = [int(rng.integers(1, 3 if n in "tc" else 16 if n == "z" else 300)) for n in names]
    shape[-1] += 4 if "z" in names else int(rng.integers(4, 2000))
    chunks = {name: int(rng.integers(16, 64)) for name in "yx"} if seed % 3 else None
    dtype, method = rng.choice(["u1", "i2", "f2", "f4", "f8", "i8"]), METHODS[seed % 6]
    x, memory = noise(shape, dtype), int(rng.integers(1 << 19, 1 << 22))
    if x.dtype.kind == "f":
        x.flat[::9973] = np.inf
    options = {"shards": {"x": 3 * chunks["x"]}} if chunks and seed % 2 else {}
    write(x, names, levels=3, level_method=method, memory=memory, chunks=chunks, **options)
    assert_levels(x, names, 3, method)


@pytest.mark.parametrize(("version", "zarr_format"), [("0.4", 2), ("0.5", 3)])
def test_voxels_keep_their_place_in_the_world(version, zarr_format):
    """Each channel holds one coordinate of its voxel, which a linear filter must keep true."""
    scale, shift = {"z": 2.0, "y": 0.5, "x": 0.25}, {"z": 10.0, "y": -3.0, "x": 0.0}
    places = np.indices((32, 45, 51), float)
    world = np.stack([shift[n] + scale[n] * places[at] for at, n in enumerate("zyx")])
    image = ngff_zarr.to_ngff_image(world, tuple("czyx"), scale | {"c": 1}, shift | {"c": 0})
    ngff_zarr.to_ngff_zarr("in.ome.zarr", ngff_zarr.to_multiscales(image, []), version=version)
    rs.files.copy("in.ome.zarr", OUT, levels=3, level_method="linear", zarr_format=zarr_format)
    images = load(version)
    assert [own.data.shape for own in images] == [world.shape, (3, 16, 22, 25), (3, 8, 11, 12)]
    for own in images:
        assert (own.scale["c"], own.translation["c"]) == (1, 0)
        for at, name in enumerate("zyx"):
            found = np.moveaxis(np.asarray(own.data[at]), at, 0)[:, 0, 0]
            stated = own.translation[name] + own.scale[name] * np.arange(len(found))
            assert np.abs(found - stated)[2:-2].max() < 0.1 * scale[name]
            assert own.scale[name] * len(found) == pytest.approx(scale[name] * world.shape[at + 1])


def test_the_command_makes_a_pyramid_of_an_ome_tiff():
    x, sizes = noise((2, 4, 30, 40), "u2"), {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite("in.ome.tif", x, photometric="minisblack", metadata={"axes": "CZYX", **sizes})
    assert not restride("copy", "in.ome.tif", OUT, "--levels", 2).returncode
    assert_levels(x, "czyx", 2, "box")
    assert (load()[1].scale["x"], load()[1].translation["x"]) == (1, 0.25)
    words = "--levels", 3, "--level-method", "nearest", "--force"
    assert not restride("copy", "in.ome.tif", OUT, *words).returncode
    assert_levels(x, "czyx", 3, "nearest")
    assert "would drop: '2'" in refusal("in.ome.tif", OUT, "--levels", 2, "--force")
    assert "--levels is 2" in refusal("in.ome.tif", "out.zarr", "--levels", 2)
    assert "--level-method is" in refusal("in.ome.tif", OUT, "--levels", 3, "--level-method", "x")


def test_labels_are_never_averaged():
    x = noise((20, 30), "u4")
    write(x, "yx")
    group = zarr.open_group(OUT)
    group.attrs["ome"] = group.attrs["ome"] | {"image-label": {"version": "0.5"}}
    zarr.open_group("in.zarr").create_group("labels")
    os.rename(OUT, "in.zarr/labels/cells")
    with pytest.raises(rs.ValidationError, match="'nearest', as src holds labels"):
        rs.files.copy("in.zarr/labels/cells", OUT, levels=2, level_method="box")
    rs.files.copy("in.zarr/labels/cells", OUT, levels=2)
    assert_levels(x, "yx", 2, "nearest")
    with pytest.warns(UserWarning, match="image-label"):
        rs.files.copy("in.zarr", OUT, name="labels/cells/0", levels=3, overwrite=True)
    assert_levels(x, "yx", 3, "nearest")
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("kinds", data=x % 2, dtype=h5py.enum_dtype({"a": 0, "b": 1}, "u4"))
    with pytest.warns(UserWarning, match="enumeration"):
        write("in.h5", "yx", levels=3, overwrite=True)
    assert_levels(x % 2, "yx", 3, "nearest")


def test_an_empty_image_has_empty_levels():
    write(np.zeros((0, 8, 8), "u1"), "tyx", levels=2, progress=lambda *_: None)
    assert zarr.open_array(f"{OUT}/1").shape == (0, 4, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"levels": count}, "levels is") for count in (0, -1, 2.0, "2", True, 10**12)],
        ({"levels": 11}, r"levels is 11, expected at most 10, .* down to \(1, 1\)"),
        ({"levels": 2, "level_method": "mean"}, "level_method is 'mean', expected 'nearest', "),
        ({"level_method": "box"}, "level_method is 'box', expected none without"),
        ({"levels": 2, "level_method": "box", "dtype": "?"}, "labels or booleans"),
        (
            {"levels": 2, "chunks": (512, 512), "memory": "600KiB"},
            "too little for the chunks of dst",
        ),
    ],
)
def test_bad_options_are_refused_before_any_work(options, message):
    with pytest.raises(rs.ValidationError, match=message):
        write(np.zeros((512, 1000), "u1"), "yx", progress=pytest.fail, **options)
    assert not os.listdir()


@pytest.mark.parametrize("dst", ["out.zarr", "out.npy", "out.ome.tif", "out.h5", np.zeros((4, 4))])
def test_only_ome_zarr_has_levels(dst):
    np.savez("in.npz", a=np.ones((4, 4)), b=np.ones(3))
    whole_file = isinstance(dst, str) and dst.endswith("h5")
    with pytest.raises(rs.ValidationError, match=r"levels is .*, expected none"):
        rs.files.copy("in.npz", dst, name=None if whole_file else "a", levels=2)
    assert os.listdir() == ["in.npz"]


def test_progress_counts_the_levels_and_a_pyramid_is_whole_or_absent():
    x, reports = noise((300, 400), "u1"), []
    write(x, "yx", levels=3, memory="256KiB", progress=lambda *report: reports.append(report))
    assert reports[-1] == (x.nbytes, x.nbytes)
    assert all(before < after for before, after in pairwise(reports))

    def stop_in_the_second_level(done, total):
        if done > 0.8 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(~x, "yx", levels=3, overwrite=True, progress=stop_in_the_second_level)
    assert os.listdir() == [OUT]
    assert_levels(x, "yx", 3, "box")


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
@pytest.mark.parametrize("method", ["box", "lanczos"])
def test_peak_memory(method):
    x = np.broadcast_to(noise((101, 1, 1001), "u2"), (101, 999, 1001))
    np.save("small.npy", x[:20, :99, :99])
    np.save("large.npy", x)
    job = f"""rs.files.rearrange(
            size + ".npy", "{OUT}", "z y x -> z y x", memory="64MiB", overwrite=True,
            chunks=(16, 128, 128), compression="zstd", levels=4, level_method="{method}",
        )"""
    for_new_kernels = 6
    growth = peak_growth(job)
    assert 1 < growth < 64 + for_new_kernels
    assert_levels(x, "zyx", 4, method)
