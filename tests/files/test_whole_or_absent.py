"""After a kill, Ctrl-C or a full disk, `dst` is as it was."""

import errno
import os
import resource
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import restride as rs
from tests.support.arrays import random_array
from tests.support.processes import command

from . import internals
from .libraries import WRITTEN, assert_equal, everything_here, load, save
from .watching import record

X = random_array((24, 40, 50), "u2").copy()
OLD = np.ones((5, 6), "u1")
CASES = [(suffix, None) for suffix in WRITTEN] + [("h5", "gzip"), ("tif", "gzip")]


def replace(suffix, compression=None, progress=None):
    options = {"memory": "128KiB", "compression": compression, "progress": progress}
    if suffix in ("h5", "zarr"):
        options["chunks"] = (10, 20, -1)
    rs.files.transpose("in.h5", f"out.{suffix}", overwrite=True, **options)


@pytest.fixture(autouse=True)
def _source(_in_an_empty_folder):
    save("in.h5", X, (1, 40, 50))


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(("suffix", "compression"), CASES)
def test_ctrl_c(suffix, compression, is_named, monkeypatch):
    if is_named:
        internals.give_drafts_names(monkeypatch)
    save(f"out.{suffix}", OLD)
    before = everything_here()
    for share in (0, 0.3, 0.8, 1):

        def interrupt(done, total, share=share):
            if done >= share * total:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            replace(suffix, compression, interrupt)
        assert everything_here() == before
    replace(suffix, compression)
    assert_equal(load(f"out.{suffix}"), X.T)
    assert sorted(os.listdir()) == ["in.h5", f"out.{suffix}"]


def test_hdf5_never_writes_from_the_thread_that_gets_ctrl_c(monkeypatch):
    threads = record(monkeypatch, internals.Hdf5Output, "write", lambda *_: threading.get_ident())
    replace("h5", "gzip")
    assert threads
    assert threading.get_ident() not in threads


@pytest.mark.parametrize("share", [None, 0, 0.7])
@pytest.mark.parametrize(("suffix", "compression"), CASES)
def test_a_disk_that_fills(suffix, compression, share):
    """A limit on the size of files makes the libraries' own writes fail."""
    save(f"out.{suffix}", OLD)
    before, limits = everything_here(), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(done, total):
        if done >= (share or 0) * total:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))

    try:
        if share is None:
            fill(0, 0)
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            replace(suffix, compression, fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert everything_here() == before


def test_an_interrupted_exchange_of_folders_restores_the_old_one(monkeypatch):
    save("out.zarr", OLD)
    before, rename = everything_here(), os.rename

    def interrupted(src, dst):
        if src.endswith(".partial"):
            raise KeyboardInterrupt
        rename(src, dst)

    monkeypatch.setattr(os, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        replace("zarr")
    assert everything_here() == before


@pytest.mark.parametrize("suffix", WRITTEN)
def test_a_result_that_appears_meanwhile_is_kept(suffix):
    dst = f"out.{suffix}"
    with pytest.raises(FileExistsError):
        rs.files.copy(X, dst, progress=lambda done, _: done and save(dst, OLD))
    assert_equal(load(dst), OLD)
    assert sorted(os.listdir()) == ["in.h5", dst]


@pytest.mark.parametrize(
    ("suffix", "number"), [*((s, signal.SIGKILL) for s in WRITTEN), ("zarr", signal.SIGTERM)]
)
def test_a_kill(suffix, number):
    save(f"out.{suffix}", OLD)
    before = everything_here()
    script = f"""
        {internals.IMPORT_MAIN}
        {internals.signal_after_a_block(number)}
        sys.argv[1:] = "transpose in.h5 out.{suffix} --force --memory 128KiB".split()
        main()
    """
    assert subprocess.run(command(script)).returncode in (-number, 128 + number)
    after = everything_here()
    if number == signal.SIGKILL and (suffix == "zarr" or sys.platform != "linux"):
        after = {name: found for name, found in after.items() if not name.startswith(".restride-")}
    assert after == before
