"""Bad sources and options get one line, and `dst` is whole or absent."""

import errno
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.files.libraries import everything_here
from tests.support.processes import command

from .models import assert_same, convert, llama, load, refusal, save

SHARD, INDEX = "model-00002-of-00002.safetensors", Path("in/model.safetensors.index.json")


@pytest.fixture(autouse=True)
def _source(_in_an_empty_folder):
    save("in", llama(), 2)


def test_a_missing_shard():
    os.remove(f"in/{SHARD}")
    assert f"{SHARD}', which is missing" in refusal("in")
    INDEX.unlink()
    assert f"{SHARD}', which is missing" in refusal("in")


@pytest.mark.parametrize("size", [0, 20, 5000])
def test_a_truncated_shard(size):
    os.truncate(f"in/{SHARD}", size)
    assert SHARD in refusal("in")


@pytest.mark.parametrize(
    ("home", "cause"),
    [
        (f"../in/{SHARD}", "outside its folder"),
        (f"a/../../in/{SHARD}", "outside its folder"),
        (f"{{here}}/in/{SHARD}", "outside its folder"),
        ("model-00001-of-00002.safetensors", "which lacks it"),
        (7, "is not an index"),
    ],
)
def test_a_bad_index(home, cause):
    index = json.loads(INDEX.read_text())
    index["weight_map"]["lm_head.weight"] = home.format(here=os.getcwd()) if home != 7 else home
    INDEX.write_text(json.dumps(index))
    assert cause in refusal("in")


@pytest.mark.parametrize("name", ["config.json", INDEX.name])
def test_damaged_json(name):
    Path("in", name).write_text('{"weight_map": ')
    assert f"{name}' cannot be read" in refusal("in")


@pytest.mark.parametrize("is_zip", [False, True])
def test_a_pickle(is_zip):
    os.mkdir("old")
    torch.save(llama(), "old/pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    for src in ("old", "old/pytorch_model.bin"):
        assert "pytorch_model.bin' is a pickle, which is never loaded" in refusal(src)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dtype": "int8"}, "dtype is int8"),
        ({"quantize": "nf4"}, "one of int4, int8, fp8, fp8-block"),
        ({"quantize": "int4", "group_size": 0}, "group_size is 0"),
        ({"quantize": "fp8", "group_size": 32}, "only int4 and int8"),
        ({"quantize": "int4", "skip": "q_proj"}, "none of 'model.layers.0.self_attn.q_proj"),
        ({"quantize": "int4", "skip": "*proj*"}, "no weight of a linear layer"),
        ({"quantize": "fp8-block", "memory": "64KiB"}, "give memory 1MiB"),
        ({"skip": "*"}, "nothing is quantized"),
        ({"dequantize": True}, "no quantized weight"),
        ({"dequantize": "no"}, "True or False"),
        ({"transpose": "*norm*"}, "fewer than two axes"),
        ({"transpose": [3]}, "globs of tensor names"),
        ({"parts": 2}, "axes is missing"),
        ({"axes": {"*": 0}}, "give parts, or several sources"),
        ({"parts": 3, "axes": {"lm_head*": 0}}, "3 parts do not divide"),
        ({"parts": 2, "axes": {"lm_head*": 2}}, "has axis 2"),
        ({"parts": 2, "axes": {"lm_head*": 0, "lm_*": 1}}, "both 0 and 1"),
        ({"parts": 2, "axes": {"lm_head*": 0}, "dst": "a.safetensors"}, "a folder"),
        ({"shard_size": "big"}, "shard_size is 'big'"),
        ({"memory": 5}, "at least 65,536"),
        ({"dst": "out.gguf"}, "a folder or a .safetensors file"),
        ({"dst": "in", "overwrite": True}, "is src or holds it"),
        ({"dst": ".", "overwrite": True}, "is src or holds it"),
        ({"dst": f"in/{SHARD}", "overwrite": True}, "is src or holds it"),
    ],
)
def test_a_bad_option(options, cause):
    assert cause in refusal("in", **options)


@pytest.mark.parametrize("dst", ["out", "out.safetensors"])
def test_a_checkpoint_is_replaced_only_if_asked(dst):
    convert("in", dst, quantize="int4", shard_size=9000)
    with pytest.raises(FileExistsError):
        convert("in", dst)
    convert("in", dst, overwrite=True)
    assert_same(load(dst), llama())


@pytest.mark.parametrize("name", ["thesis.tex", ".git/HEAD", "runs/model.safetensors"])
def test_a_folder_with_other_files_is_never_replaced(name):
    convert("in", "out")
    Path("out", name).parent.mkdir(exist_ok=True)
    Path("out", name).write_text("mine")
    assert name in refusal("in", overwrite=True)


def test_a_folder_with_no_weights_is_never_replaced():
    os.mkdir("out")
    Path("out/config.json").write_text("{}")
    assert "is not a checkpoint" in refusal("in", overwrite=True)


@pytest.mark.parametrize("dst", ["out", "out.safetensors"])
def test_a_full_disk_and_an_interruption_keep_the_old_result(dst, monkeypatch):
    def interrupt(done, _):
        if done:
            raise KeyboardInterrupt

    convert("in", dst, quantize="int4")
    before, old = everything_here(), load(dst)
    with pytest.raises(KeyboardInterrupt):
        convert("in", dst, overwrite=True, progress=interrupt)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match="No space") as caught:
        convert("in", dst, overwrite=True)
    assert caught.value.errno == errno.ENOSPC
    assert everything_here() == before
    assert_same(load(dst), old)


def test_a_kill_leaves_no_result():
    script = (
        "rs.checkpoints.convert('in', 'out', progress=lambda n, _: n and os.kill(os.getpid(), 9))"
    )
    assert subprocess.run(command(script)).returncode == -signal.SIGKILL
    assert not os.path.exists("out")


def test_a_source_that_changes_meanwhile():
    with pytest.raises(ValueError, match="was changed while it was read"):
        convert("in", "out", progress=lambda *_: os.utime(f"in/{SHARD}", (1, 1)))
    assert os.listdir() == ["in"]


def test_a_folder_of_several_models_is_never_replaced():
    convert("in", "out")
    shutil.copy("out/model.safetensors", "out/best_model.safetensors")
    assert "holds several models" in refusal("in", overwrite=True)


def test_the_current_folder_and_a_mount_point_are_not_replaced(monkeypatch):
    os.mkdir("out")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: path.endswith("out"))
        assert "a mount point" in refusal("in")
    monkeypatch.chdir("out")
    assert "the current folder" in refusal("../in", ".")


def test_a_clone_without_its_large_files():
    Path("in", SHARD).write_text("version https://git-lfs.github.com/spec/v1\nsize 5000\n")
    assert "git lfs pull" in refusal("in")
