"""Objects of libraries that restride does not know: their threads and their masks."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array
import h5py
import ml_dtypes
import numpy as np
import pytest

import restride as rs
from tests.support.arrays import random_array
from tests.support.processes import run_script

from .libraries import assert_equal, everything_here, load, save

X = random_array((24, 40, 50), "u2").copy()
MASKED = np.ma.masked_array(X, X % 7 == 0)


class Library:
    """Notes for each of its calls the thread, and whether it was alone."""

    def __init__(self):
        self.calls, self._busy = [], threading.Lock()

    def call(self):
        is_alone = self._busy.acquire(blocking=False)
        self.calls.append((threading.get_ident(), is_alone))
        time.sleep(0.0002)  # Lets another thread in, as native code does.
        if is_alone:
            self._busy.release()


class Variable:
    def __init__(self, array, library=None):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self._call = library.call if library else lambda: None

    def __getitem__(self, slices):
        self._call()
        return self._array[slices]

    def __setitem__(self, slices, values):
        self._call()
        self._array[slices] = values


def test_only_the_callers_thread_slices_them():
    library, out = Library(), np.zeros_like(X.T)
    src, dst = Variable(X, library), Variable(out, library)
    rs.files.transpose(src, dst, memory="64KiB", progress=lambda *_: library.call())
    assert_equal(out, X.T)
    assert len(library.calls) > 20
    assert set(library.calls) == {(threading.get_ident(), True)}


def test_calls_in_several_threads_take_turns():
    library, outs = Library(), [np.zeros_like(X) for _ in range(3)]

    def copy(out):
        rs.files.copy(Variable(X, library), Variable(out, library), memory="64KiB")

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(copy, outs))
    assert_equal(np.stack(outs), np.stack([X] * 3))
    assert len({thread for thread, _ in library.calls}) > 1
    assert {is_alone for _, is_alone in library.calls} == {True}


def test_a_slice_may_wait_for_calls_in_other_threads():
    """It runs in a process of its own, as the fault would be a deadlock."""
    script = """
        import faulthandler
        from concurrent.futures import ThreadPoolExecutor
        import dask.array, h5py
        faulthandler.dump_traceback_later(60, exit=True)
        x = np.arange(12).reshape(3, 4)

        def copied(src):
            rs.files.copy(src, out := np.empty(src.shape, x.dtype))
            return out

        class Prefetching:
            shape = x.shape

            def __getitem__(self, slices):
                with ThreadPoolExecutor(1) as thread, h5py.File("part.h5", "w") as file:
                    part = file.create_dataset("part", x.shape, x.dtype)
                    thread.submit(rs.files.copy, x, part).result()
                    return thread.submit(copied, part).result()[slices]

        lazy = dask.array.from_delayed(dask.delayed(copied)(Prefetching()), x.shape, x.dtype)
        print([np.array_equal(copied(src), x) for src in (Prefetching(), lazy)])
    """
    assert run_script(script) == "[True, True]"


@pytest.mark.parametrize("method", ["__getitem__", "__setitem__"])
def test_they_take_turns_with_h5py_whose_hdf5_they_may_share(monkeypatch, method):
    library, out = Library(), np.zeros_like(X)
    save("in.h5", X, (1, 40, 50))
    original = getattr(h5py.Dataset, method)
    monkeypatch.setattr(h5py.Dataset, method, lambda *a: library.call() or original(*a))
    if method == "__getitem__":
        rs.files.copy("in.h5", Variable(out, library), memory="64KiB")
    else:
        rs.files.copy(Variable(X, library), "out.h5", memory="64KiB")
        out = load("out.h5")
    assert_equal(out, X)
    assert len({thread for thread, _ in library.calls}) > 1
    assert {is_alone for _, is_alone in library.calls} == {True}


def test_two_netcdf_variables():
    """With smaller blocks, two threads seldom meet in the library."""
    pytest.importorskip("netCDF4")
    script = """
        import netCDF4
        x = np.random.default_rng(0).random((200, 256, 256), "f4")
        f, g = netCDF4.Dataset("f.nc", "w"), netCDF4.Dataset("g.nc", "w")
        for file in (f, g):
            for name, extent in zip("tyx", x.shape):
                file.createDimension(name, extent)
            file.createVariable("a", "f4", tuple("tyx"), chunksizes=(1, 64, 64))
        f["a"][:] = x
        rs.files.transpose(f["a"], g["a"], (0, 2, 1), memory="16MiB")
        print(np.array_equal(g["a"][:], x.transpose(0, 2, 1)))
    """
    assert run_script(script) == "True"


@pytest.mark.parametrize(
    "wrap", [Variable, lambda x: dask.array.from_array(x, (12, 20, 25), asarray=False)]
)
@pytest.mark.parametrize(
    ("own", "asked"),
    [("f4", None), (">f8", "f2"), ("c8", None), ("u2", "f4"), ("i8", "f4"), ("u2", "bfloat16")],
)
def test_masked_elements_become_nan(wrap, own, asked):
    dtype = np.dtype(ml_dtypes.bfloat16 if asked == "bfloat16" else asked or own)
    out = np.zeros(X.T.shape, dtype)
    rs.files.transpose(wrap((MASKED // 2).astype(own)), out, dtype=asked, memory="1MiB")
    assert np.array_equal(np.isnan(out), MASKED.mask.T)
    assert_equal(out[~MASKED.mask.T], (X // 2).astype(dtype).T[~MASKED.mask.T])


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (MASKED, None),
        (MASKED, "i4"),
        (MASKED.astype("f4"), "i4"),
        (MASKED > 9, None),
        (np.ma.masked_array(np.zeros(2, "f4,i2"), [(0, 0), (0, 1)]), None),
        (np.ma.masked_all((), "i2"), None),
    ],
)
def test_masked_elements_never_become_numbers(x, dtype):
    with pytest.raises(rs.ValidationError, match=r"masked elements, and .* has no NaN"):
        rs.files.copy(Variable(x), "out.npy", dtype=dtype)
    assert everything_here() == {}


def test_a_mask_that_hides_nothing():
    rs.files.copy(Variable(np.ma.masked_array(X, False)), "out.npy")
    assert_equal(np.load("out.npy"), X)


@pytest.mark.parametrize("always_masks", [True, False])
def test_netcdf_fill_values(always_masks):
    with pytest.importorskip("netCDF4").Dataset("in.nc", "w") as file:
        file.createDimension("t", 3)
        for name, dtype in [("whole", "i2"), ("float", "f4"), ("packed", "i2")]:
            variable = file.createVariable(name, dtype, ("t",))
            if name == "packed":
                variable.scale_factor = 0.5
            variable[:] = np.ma.masked_array([280, 0, 290], [0, 1, 0])
        file.set_always_mask(always_masks)
        for name in ("float", "packed"):
            rs.files.copy(file[name], f"{name}.npy")
            assert np.array_equal(np.load(f"{name}.npy"), [280, np.nan, 290], equal_nan=True)
        with pytest.raises(rs.ValidationError, match="int16 has no NaN"):
            rs.files.copy(file["whole"], "out.npy")


def test_a_slice_is_not_cut_down_to_the_dtype_of_the_first():
    class Changing:
        shape = (4,)

        def __getitem__(self, slices):
            return np.array([1, 2.5, 3, 4][slices[0]])

    with pytest.raises(rs.ValidationError, match="slice of src is float64, expected int64"):
        rs.files.copy(Changing(), "out.npy")
