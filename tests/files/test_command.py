"""The `restride` command."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest

import restride as rs
from tests.support.arrays import assert_same, random_array

from . import internals
from .command import restride

X = random_array((6, 8, 10), ">u2").copy("F")
SRC = "[red] café (1).NPY"


@pytest.fixture(autouse=True)
def _with_a_file(_in_an_empty_folder):
    with open(SRC, "wb") as file:
        np.save(file, X)


def in_a_process(*words, **options):
    options = options or {"capture_output": True}
    return subprocess.run([sys.executable, "-m", "restride", *words], text=True, **options)


def test_the_command_in_a_process_of_its_own():
    done = in_a_process("transpose", SRC, "out.npy")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert_same(np.load("out.npy"), X.T)
    done = in_a_process("transpose", SRC, "out.npy")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


@pytest.mark.parametrize("axes", ["2,0,1", "2 0 1", "(2, 0, 1)", "-1,0,1"])
def test_transpose_is_quiet_when_piped(axes):
    done = restride("transpose", SRC, "out.npy", "--axes", axes, "--memory", "2 GB")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert_same(np.load("out.npy"), X.transpose(2, 0, 1))


def test_rearrange_a_raw_file():
    X.tofile("movie.bin")
    raw = ["--raw-shape", "6,8,10", "--raw-dtype", ">u2", "--dtype", "float32", "--force"]
    restride("rearrange", "movie.bin", SRC, "t (h p) w -> h (p w) t", "--size", "p=4", *raw)
    assert_same(np.load(SRC), X.transpose(1, 2, 0).reshape(2, 40, 6).astype("f4"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["transpose", "missing.npy", "out.npy"], "No such file or directory: 'missing.npy'"),
        (["transpose", SRC, "no/out.npy"], "No such file or directory"),
        (["transpose", SRC, SRC, "--force"], f"{SRC}', the same file"),
        (["transpose", SRC, "taken.npy"], "use --force"),
        (["transpose", SRC, "out.npy", "--axes", "0,0,1"], "no axis twice"),
        (["transpose", SRC, "out.npy", "--axes", "1.5"], "not a list of integers"),
        (["transpose", SRC, "out.npy", "--axes", "two"], "its axes have no names"),
        (["transpose", SRC, "out.npy", "--dtype", "float17"], "dtype is 'float17'"),
        (["transpose", SRC, "out.npy", "--raw-shape", "4"], "--raw-dtype"),
        (["rearrange", SRC, "out.npy", "a b -> b a"], "expected 2 dims"),
        ([], "required"),
    ],
)
def test_a_mistake_is_one_line(words, message):
    open("taken.npy", "w").close()
    done = restride(*words)
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    assert message in line
    assert not os.path.exists("out.npy")


def test_info_lists_the_arrays_of_a_file():
    with h5py.File("all.h5", "w") as file:
        file.create_dataset("[bold]raw/my frames", data=X, chunks=(1, 8, 10))
        file["mask"] = np.ones(3, bool)
    assert restride("info", "all.h5").stdout.splitlines() == [
        "name                 shape       dtype  chunks",
        "[bold]raw/my frames  (6, 8, 10)  >u2    (1, 8, 10)",
        "mask                 (3,)        bool   -",
    ]
    assert restride("info", SRC).stdout.splitlines()[1] == "-     (6, 8, 10)  >u2    -"


def test_the_options_of_formats():
    np.savez("in.npz", movie=X, mask=X[0])
    options = ["--dst-name", "a/b", "--chunks", "2", "-1", "5", "--compression", "GZIP"]
    assert restride("copy", "in.npz", "out.h5", "--name", "movie", *options).returncode == 0
    with h5py.File("out.h5") as file:
        assert (file["a/b"].chunks, file["a/b"].compression) == ((2, 8, 5), "gzip")
        assert_same(file["a/b"][...], X)
    assert "one of these as --name: 'movie', 'mask'" in restride("copy", "in.npz", "x.npy").stderr
    assert "that name as --dst-name" in restride("copy", SRC, "out.h5", "--force").stderr


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    in_a_process("transpose", SRC, "out.npy", stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while part := os.read(ours, 4096):
            shown += part
    os.close(ours)
    assert b"960/960 bytes" in shown


def test_the_other_commands():
    assert restride("--version").stdout == f"restride {rs.__version__}\n"
    assert "examples:" in restride("transpose", "--help").stdout
    assert f"threads: {rs.get_num_threads()}" in restride("info").stdout
    assert "HWC to CHW" in restride("bench").stdout


@pytest.mark.parametrize(
    "axes", [["2", "0", "1"], ["-1", "0", "1"], ["2,", "0,", "1"], ["(2,", "0,", "1)"]]
)
def test_a_list_in_several_words(axes):
    assert restride("transpose", "--axes", *axes, SRC, "out.npy").returncode == 0
    assert_same(np.load("out.npy"), X.transpose(2, 0, 1))


@pytest.mark.parametrize("sizes", [["p=2", "q=5"], ["p=2,q=5"], ["p=2", "--size", "q=5"]])
def test_several_sizes_and_a_home_folder(sizes, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    pattern = "t (h p) (w q) -> t h w p q"
    restride("rearrange", f"~/{SRC}", "~/out.npy", pattern, "--size", *sizes, "--dtype", "FP32")
    assert_same(np.load("out.npy"), X.reshape(6, 4, 2, 2, 5).swapaxes(2, 3).astype("f4"))


def test_a_dtype_that_counts_bytes_is_pointed_out():
    done = restride("transpose", SRC, "out.npy", "--dtype", "u8")
    assert (
        done.stderr
        == "restride: --dtype u8 is uint64, as NumPy counts bytes; for uint8, write that\n"
    )
    assert_same(np.load("out.npy"), X.T.astype("u8"))


@pytest.mark.parametrize(
    ("start", "module"), [(["restride"], "numpy"), (["restride"], "rich"), (["-mrestride"], "rich")]
)
def test_ctrl_c_during_the_imports(start, module, tmp_path):
    (tmp_path / "restride").write_text(f"{internals.IMPORT_MAIN}\nmain()")
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / f"{module}.py").write_text("raise KeyboardInterrupt")
    folders = tmp_path / "site", Path(rs.__file__).parents[1]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    done = subprocess.run(
        [sys.executable, *start, "info"], env=environment, capture_output=True, text=True
    )
    assert (done.stderr, done.returncode != 0) == ("restride: interrupted\n", True)


def test_paths_in_python():
    rs.files.transpose(SRC.encode(), b"out.npy")
    assert_same(np.load("out.npy"), X.T)
    with pytest.raises(rs.ValidationError, match="overwrite is 'no'"):
        rs.files.transpose(SRC, "out.npy", overwrite="no")
    with pytest.raises(OSError, match="too long"):
        rs.files.transpose(SRC, "x" * 300, progress=lambda *_: pytest.fail("it has begun"))


def test_a_system_without_fallocate_writes_the_result_only_once(monkeypatch):
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    with open("draft", "wb") as file:
        internals.reserve(file, 1 << 20, ".")
    assert os.path.getsize("draft") == 0
    rs.files.transpose(np.tile(X, (20, 9, 9)), "out.npy", memory="64KiB")
    assert_same(np.load("out.npy"), np.tile(X, (20, 9, 9)).T)
