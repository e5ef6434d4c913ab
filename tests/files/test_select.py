"""`select`, against NumPy's slicing."""

import os
import random

import h5py
import numpy as np
import pytest
import zarr

import restride as rs
from tests.support.arrays import random_array

from .command import refusal, restride
from .libraries import READ, assert_equal, load, save

pytestmark = pytest.mark.filterwarnings("ignore:dst leaves out")
X = random_array((23, 37, 90), "i2").copy()


def random_index(chance, extent):
    if chance.random() < 0.25:
        return chance.randrange(-extent, extent)
    ends = [chance.choice([None, chance.randrange(-extent, extent + 3)]) for _ in "ab"]
    return slice(*ends, chance.choice([None, 1, 2, 7, 30, -1, -3]))


@pytest.mark.parametrize("kind", [*READ, "memory", "fortran"])
def test_any_part_of_any_source(kind):
    chance = random.Random(kind)
    src = {"memory": X, "fortran": np.asfortranarray(X)}.get(kind)
    if src is None:
        src = save(f"in.{kind}", X, chunks=(8, 10, 32), compressed=True)
    for _ in range(12):
        index = tuple(random_index(chance, extent) for extent in X.shape)
        expected = np.asarray(X[index])
        axes = chance.sample(range(expected.ndim), expected.ndim)
        memory = chance.choice(["128KiB", "8MiB"])
        select = dict(enumerate(index))
        rs.files.transpose(src, "out.npy", axes, select=select, memory=memory, overwrite=True)
        assert_equal(load("out.npy"), expected.transpose(axes))


def test_a_pattern_applies_to_the_part():
    src, select = save("in.h5", X, (5, 5, 5)), {0: 3, 1: slice(1, None), -1: slice(None, None, -2)}
    options = {"sizes": {"p": 4}, "dtype": "f4", "memory": "64KiB"}
    rs.files.rearrange(src, "out.zarr", "(h p) w -> p (w h)", select=select, **options)
    expected = X[3, 1:, ::-2].reshape(9, 4, 45).transpose(1, 2, 0).reshape(4, -1)
    assert_equal(load("out.zarr"), expected.astype("f4"))


def test_only_the_needed_chunks_are_read():
    zarr.create_array("in.zarr", data=X, chunks=(2, 37, 90))
    for number in set(range(12)) - {1, 6, 11}:
        with open(f"in.zarr/c/{number}/0/0", "wb") as file:
            file.write(b"damaged")
    rs.files.copy("in.zarr", "out.npy", select={0: slice(2, None, 10)})
    assert_equal(load("out.npy"), X[2::10])


def test_a_part_is_not_written_over_its_own_source():
    x = X.copy()
    with pytest.raises(rs.ValidationError, match="overlaps"):
        rs.files.copy(x, x, select={0: slice(None, None, -1)})


@pytest.mark.parametrize(
    "words", ["--select 0=2:9:3,2=-1", "--select 0=2:9:3 -1=89", "--select=0=2:9:3 --select 2=89"]
)
def test_the_command(words):
    assert restride("copy", save("in.npy", X), "out.npy", *words.split()).returncode == 0
    assert_equal(load("out.npy"), X[2:9:3, :, -1])


@pytest.mark.parametrize(
    ("select", "cause"),
    [
        ("0=23", "axis 0 of 'in.npy' has 23 elements"),
        ("3=0", "'in.npy' has 3 axes"),
        ("time=0", "'in.npy' lacks; its axes have no names"),
        ("0=1,-3=2", "an axis twice"),
        ("0=::0", "a step other than 0"),
    ],
)
def test_a_bad_selection(select, cause):
    assert cause in refusal(save("in.npy", X), "out.npy", "--select", select)


def test_attributes_follow_the_axes_or_are_named():
    with h5py.File(save("in.h5", X), "r+") as file:
        file["data"].attrs.update(offset=[400, 8, 0], resolution=[4, 5, 6], rgb=[1, 2, 3])
        file["data"].attrs.update(energy_resolution=0.1, transform='{"scale": [7, 8, 9]}')
    same = {"rgb": [1, 2, 3], "energy_resolution": 0.1}
    rs.files.transpose("in.h5", "all.zarr")
    turned = {"offset": [0, 8, 400], "resolution": [6, 5, 4], "transform": '{"scale": [9, 8, 7]}'}
    assert dict(zarr.open_array("all.zarr").attrs) == same | turned
    with pytest.warns(UserWarning, match="'offset'") as caught:
        rs.files.transpose("in.h5", "part.zarr", select={0: 1, 1: slice(5, 9)})
    assert [os.path.basename(warning.filename) for warning in caught] == ["test_select.py"]
    cut = {"resolution": [6, 5], "transform": '{"scale": [9, 8]}'}
    assert dict(zarr.open_array("part.zarr").attrs) == same | cut
    with pytest.warns(UserWarning, match="'offset'.*'resolution'"):
        rs.files.rearrange("in.h5", "flat.zarr", "a b c -> (a b) c")
    assert dict(zarr.open_array("flat.zarr").attrs) == same


@pytest.mark.parametrize("suffix", ["mrc", "NRRD", "n5", "pt", "png", "csv", "raw", "npy.gz"])
def test_a_suffix_that_would_mislead_is_refused(suffix):
    assert "files are not written" in refusal(save("in.npy", X), f"out.{suffix}")
    assert restride("copy", "in.npy", f"out.{suffix}", "--raw-output").returncode == 0
