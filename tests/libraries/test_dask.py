"""Dask arrays give the same values as NumPy arrays, lazily."""

import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, random_array

X = random_array((40, 90, 70), ">i4").copy()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: rs.transpose(x, (1, -1, 0), dtype="f2"),
        lambda x: rs.matrix_transpose(x),
        lambda x: rs.copy(x[::2]),
        lambda x: rs.flip(x, (0, -1)),
        lambda x: rs.stack([x, x[::-1]], 2),
        lambda x: rs.unstack(x, 1)[3],
        lambda x: rs.rearrange(x, "a b c -> b c a"),
        lambda x: rs.concat([x, x.astype("u1")[:, :7]], axis=1, dtype="f4"),
        lambda x: rs.normalize(
            [x, x], divisor=3, mean=np.arange(90.0), axis=0, flip=2, axes=(2, 0, 1, 3)
        ),
    ],
)
def test_values_and_dense_blocks(function):
    lazy = function(da.from_array(X, (25, 40, 70)))
    assert isinstance(lazy, da.Array)
    expected = function(X)
    assert lazy.dtype == expected.dtype
    assert_same(lazy.compute().astype(lazy.dtype), expected)
    assert all(block.compute().flags.c_contiguous for block in lazy.to_delayed().flat)


def test_nothing_is_computed_and_errors_come_at_once():
    x = da.ones((4, 5)).map_blocks(lambda _: 1 / 0, meta=np.ones((0, 0)))
    assert rs.transpose(x).shape == (5, 4)
    with pytest.raises(rs.ValidationError, match="transpose: axes"):
        rs.transpose(x, (0, 2))
    with pytest.raises(rs.ValidationError, match="lazy"):
        rs.copy(x, out=np.ones((4, 5)))
    with pytest.raises(TypeError, match="pad: a Dask array is taken only by calls"):
        rs.pad(x, 1)
    with pytest.raises(TypeError, match="lazy Dask"):
        rs.stack([np.ones((4, 5)), x])


def test_a_task_uses_one_thread(monkeypatch, threads):
    threads(4)
    used = internals.watch(monkeypatch, "threads used")
    rs.transpose(da.from_array(np.ones((2000, 2000), "f4"), 1000)).compute()
    assert set(used) == {1}


def test_the_zarr_example_on_two_worker_processes(tmp_path):
    import zarr  # The oldest environment has none.

    movie, src, dst = X.astype("u2"), str(tmp_path / "frames.zarr"), str(tmp_path / "pixels.zarr")
    da.from_array(movie, (8, -1, -1)).to_zarr(src)
    example = Path(__file__).parents[2] / "examples" / "zarr_pixel_major.py"
    subprocess.run([sys.executable, example, src, dst], check=True, timeout=170)
    result = zarr.open_array(dst, mode="r")
    assert result.chunks == (32, 32, 40)
    assert_same(result[...], movie.transpose(1, 2, 0))


def test_parameters_are_read_when_the_call_is_made():
    mean = np.zeros(1, "f4")
    lazy = rs.normalize(da.ones((3, 3)), mean=mean)
    mean += 100
    assert (lazy.compute() == 1).all()


@pytest.mark.parametrize("chunks", [(3, 0, 1), (0, 4), (1, 0, 0, 3, 0)])
def test_empty_chunks(chunks):
    x = np.arange(8.0).reshape(4, 2)
    lazy = da.from_array(x, (chunks, (0, 2)))
    for function in (
        rs.flip,
        rs.transpose,
        lambda x: rs.concat([x, x]),
        lambda x: rs.normalize(x, flip=0, mean=np.arange(4), axis=0),
    ):
        assert_same(function(lazy).compute(), function(x))
