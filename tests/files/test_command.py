"""The `restride` command."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import restride as rs
from tests.support.arrays import assert_same, random_array

X = random_array((6, 8, 10), ">u2").copy("F")
SRC = "[red] café (1).NPY"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open(SRC, "wb") as file:
        np.save(file, X)


def restride(*words, **options):
    options = options or {"capture_output": True}
    return subprocess.run([sys.executable, "-m", "restride", *words], text=True, **options)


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
        (["transpose", SRC, "out.npy", "--axes", "two"], "not a list of integers"),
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


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    restride("transpose", SRC, "out.npy", stderr=theirs, env=os.environ | {"TERM": "xterm"})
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
