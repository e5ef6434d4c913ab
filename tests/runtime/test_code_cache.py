"""Whatever is wrong with the cache of machine code, the outcome is a miss."""

import os
import platform
import stat
import subprocess

import pytest

from tests.support.internals import code_cache
from tests.support.processes import READ_ONLY, command, run_script

KEY, OTHER_KEY, CODE = "a" * 40, "b" * 40, bytes(range(256))
COUNT_COMPILES = """
    internals.hide_stock(internals.FOR_GOOD)
    compiled = internals.watch(internals.FOR_GOOD, "compiled")
    assert large_call_is_right(300)
    print(len(compiled))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RESTRIDE_CACHE_DIR", str(tmp_path / "code"))
    return tmp_path / "code"


def compiles(**environment):
    """How many functions a new process compiles for a call, whose result must be right."""
    return int(run_script(COUNT_COMPILES, **environment))


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: own[: len(own) // 2],
        lambda own, other: own[:-99] + bytes([own[-99] ^ 1]) + own[-98:],
        lambda own, other: other,
    ],
    ids=["truncated", "altered", "swapped"],
)
def test_a_damaged_entry_is_compiled_again_and_replaced(folder, damage):
    count = compiles()
    entries = {path: path.read_bytes() for path in folder.iterdir()}
    contents = list(entries.values())
    assert len(entries) == count > 1
    for at, path in enumerate(entries):
        path.write_bytes(damage(contents[at], contents[at - 1]))
    assert compiles() == count
    assert compiles() == 0


def test_every_truncation_and_every_altered_byte_is_a_miss(folder):
    code_cache.store(KEY, CODE)
    assert code_cache.load(KEY) == CODE
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert code_cache.load(KEY) is None


def test_a_home_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    home = str(tmp_path / "file" / "home")
    assert compiles(HOME=home, XDG_CACHE_HOME="", RESTRIDE_CACHE_DIR="") > 0


def test_a_user_with_no_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    no_home = """
    import pwd
    os.environ.pop("HOME", None)
    pwd.getpwuid = {}.__getitem__
    """
    script = no_home + COUNT_COMPILES
    counts = [int(run_script(script, XDG_CACHE_HOME="", RESTRIDE_CACHE_DIR="")) for _ in range(2)]
    assert counts[0] == counts[1] > 0


def test_a_read_only_home(tmp_path):
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": "", "RESTRIDE_CACHE_DIR": ""}
    assert int(run_script(READ_ONLY + COUNT_COMPILES, **home)) > 0
    assert not list(tmp_path.iterdir())
    assert compiles(**home) > 0
    assert run_script(READ_ONLY + COUNT_COMPILES, **home) == "0"


def test_a_failed_write_keeps_the_old_entry_and_leaves_no_draft(folder, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    code_cache.store(KEY, CODE)
    monkeypatch.setattr(os, "replace", fail)
    code_cache.store(KEY, b"newer")
    assert code_cache.load(KEY) == CODE
    assert len(list(folder.iterdir())) == 1


def test_8_processes_at_once(folder):
    script = """
        internals.hide_stock(internals.FOR_GOOD)
        print(flush=True), sys.stdin.read()
        assert large_call_is_right(300)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command(script), **pipes) for _ in range(8)]
    for process in processes:
        with process.stdout:
            process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait(180) for process in processes] == [0] * 8
    assert {bool(code_cache.load(path.stem)) for path in folder.iterdir()} == {True}
    assert compiles() == 0


def test_processors_with_one_instruction_set_share_their_entries(folder):
    other_model = """
    internals.pretend_processor(internals.FOR_GOOD, model="another")
    """
    first = int(run_script(other_model + COUNT_COMPILES))
    assert int(run_script(other_model.replace("another", "a third") + COUNT_COMPILES)) == 0 < first


def test_another_version_of_the_generator_shares_no_entry(folder):
    other_version = """
    internals.pretend_other_generator(internals.FOR_GOOD)
    """
    count = compiles()
    assert int(run_script(other_version + COUNT_COMPILES)) == count > 0
    assert len(list(folder.iterdir())) == 2 * count


@pytest.mark.skipif(platform.machine() != "x86_64", reason="SSE2 is x86's")
def test_a_lower_instruction_set_loads_none_of_the_host_s_code(folder, tmp_path):
    alone = compiles(RESTRIDE_ISA="sse2", RESTRIDE_CACHE_DIR=str(tmp_path / "alone"))
    compiles(RESTRIDE_ISA="")
    assert compiles(RESTRIDE_ISA="sse2") == alone > 0


def test_it_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        code_cache.store(KEY, CODE)
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize("permission", [stat.S_IWGRP, stat.S_IWOTH])
def test_what_others_can_write_to_is_ignored(folder, permission):
    code_cache.store(KEY, CODE)
    (entry,) = folder.iterdir()
    entry.chmod(0o600 | permission)
    assert code_cache.load(KEY) is None
    entry.chmod(0o600)
    assert code_cache.load(KEY) == CODE
    folder.chmod(0o700 | permission)
    assert code_cache.load(KEY) is None
    code_cache.store(OTHER_KEY, CODE)
    assert list(folder.iterdir()) == [entry]


def test_another_user_s_folder_is_ignored(folder, monkeypatch):
    code_cache.store(KEY, CODE)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert code_cache.load(KEY) is None


def test_its_size_is_bounded_and_the_oldest_go_first(folder, monkeypatch):
    monkeypatch.setattr(code_cache, "MAX_BYTES", 100 * len(CODE))
    folder.mkdir(0o700)
    (folder / "notes.txt").write_text("not the cache's")
    keys = [code_cache.key_for(str(number)) for number in range(600)]
    for age, key in enumerate(keys):
        code_cache.store(key, CODE)
        os.utime(folder / f"{key}.code", (age, age))
        assert sum(path.stat().st_size for path in folder.iterdir()) < 3 * code_cache.MAX_BYTES
    assert code_cache.load(keys[0]) is None
    assert all(code_cache.load(key) == CODE for key in keys[-50:])
    assert (folder / "notes.txt").exists()
