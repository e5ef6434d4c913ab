"""rs.files: values, the forms of input, and faults."""

import errno
import os
import pickle

import einops
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import format as npy

import restride as rs
from tests.support import references
from tests.support.arrays import assert_same, random_array, shapes

from . import internals
from .watching import record

X = random_array((60, 50, 70), "i4").copy()


@pytest.fixture
def src(tmp_path):
    np.save(tmp_path / "in.npy", X)
    return tmp_path / "in.npy"


@pytest.fixture
def dst(tmp_path):
    return tmp_path / "out.npy"


@given(
    shape=shapes(0, 5, 150_000),
    pair=st.sampled_from([("u2", None), (">f8", "f2"), ("u1", "f4"), ("V5", None)]),
    order=st.sampled_from("CF"),
    form=st.sampled_from(["npy", "raw", "memmap", "array"]),
    memory=st.sampled_from([2_000, 20_000, "1G"]),
    mode=st.sampled_from(["auto", "always"]),
    data=st.data(),
)
def test_any_permutation(src, dst, monkeypatch, shape, pair, order, form, memory, mode, data):
    rs.set_jit(mode)
    internals.set_limit(monkeypatch, "least memory", 0)
    internals.set_limit(monkeypatch, "long run", data.draw(st.sampled_from([0, 1 << 20])))
    x, axes = (
        random_array(shape, pair[0]).copy(order),
        data.draw(st.permutations(range(len(shape)))),
    )
    np.save(src, x)
    raw = rs.files.Raw(src, shape, x.dtype, src.stat().st_size - x.nbytes, order)
    given = {"npy": src, "raw": raw, "memmap": np.load(src, "r"), "array": x}[form]
    seen = []
    rs.files.transpose(
        given,
        dst,
        axes,
        dtype=pair[1],
        memory=memory,
        overwrite=True,
        progress=lambda *p: seen.append(p),
    )
    result, expected = np.load(dst), x.transpose(axes)
    if pair[1]:
        assert np.array_equal(result, references.cast(expected, pair[1]), equal_nan=True)
    else:
        assert_same(result, expected)
    assert seen == sorted(seen)
    assert seen[-1] == (result.nbytes, result.nbytes)
    assert sorted(os.listdir(dst.parent)) == ["in.npy", "out.npy"]


def test_short_runs_take_two_passes(src, dst, monkeypatch):
    passes = record(monkeypatch, *internals.ONE_PASS)
    rs.files.rearrange(src, dst, "t (h p) w -> h (p w) t", sizes={"p": 5}, memory="200K")
    assert len(passes) == 2
    assert_same(np.load(dst), einops.rearrange(X, "t (h p) w -> h (p w) t", p=5))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_the_format(src, dst, version):
    name = "温度" if version == (3, 0) else "température"
    x = random_array((9, 7), np.dtype([(name, ">f4"), ("n", "u1")], align=True))
    with src.open("wb") as file:
        npy.write_array(file, x, version)
    rs.files.transpose(src, dst)
    result = np.load(dst)
    assert result.dtype.names == x.dtype.names
    assert result[name].tobytes() == x.T[name].tobytes()


def test_an_empty_array(dst):
    rs.files.transpose(np.zeros((0, 3)), dst)
    assert np.load(dst).shape == (3, 0)


def test_bfloat16_needs_a_raw_result(src, dst):
    with pytest.raises(rs.ValidationError, match="write a raw file"):
        rs.files.transpose(src, dst, dtype="bfloat16")
    rs.files.transpose(src, rs.files.Raw(dst), dtype="bfloat16")
    assert dst.read_bytes() == X.T.astype(ml_dtypes.bfloat16).tobytes()


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("512M", 512 << 20),
        ("2 GB", 2 * 10**9),
        ("1.5GiB", 3 << 29),
        ("64kib", 65536),
        ("99", 99),
        (1e9, 10**9),
    ],
)
def test_sizes(text, count):
    assert internals.as_memory(text) == count


def with_shape(shape):
    def write(path):
        with path.open("wb") as file:
            npy.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )

    return write


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: os.truncate(path, 5000), "5,000 bytes, expected 840,128 .* truncated"),
        (lambda path: os.truncate(path, 40), "bad .npy header: .* truncated"),
        (lambda path: os.truncate(path, 0), "is empty"),
        (lambda path: path.write_bytes(pickle.dumps(X)), "a pickle"),
        (lambda path: np.save(path, np.array([None])), "pickled objects"),
        (lambda path: path.write_bytes(b"plain text"), "not a .npy file"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b"'shape'", b"(((((((", 1)),
            "bad .npy",
        ),
        (with_shape((10**12, 10**12)), "overflow"),
        (with_shape((10**7, 10**7)), "the shape is wrong"),
        (with_shape((-1, 4)), "at least 0"),
    ],
)
def test_a_bad_source(src, dst, spoil, message):
    spoil(src)
    with pytest.raises(rs.ValidationError, match=message):
        rs.files.transpose(src, dst)
    assert os.listdir(dst.parent) == ["in.npy"]


def test_bad_arguments(src, dst):
    link = dst.with_name("link.npy")
    link.symlink_to(src)
    for call, message in [
        (lambda: rs.files.transpose(src, dst, memory="3"), "memory is 3 bytes, expected at least"),
        (lambda: rs.files.transpose(src, dst, memory="lots"), "a size such as"),
        (lambda: rs.files.transpose(src, f"{dst}/"), "the name of a file"),
        (lambda: rs.files.transpose(np.zeros(2, [("a", ml_dtypes.bfloat16)]), dst), "a raw file"),
        (lambda: rs.files.transpose(src, dst, (0, 1)), "files.transpose: axes"),
        (lambda: rs.files.transpose(rs.files.Raw(src, (9, 9), "u1"), dst), "expected 81"),
        (lambda: rs.files.transpose(src, link, overwrite=True), "the same file as src"),
        (lambda: rs.files.transpose(src, dst.parent, overwrite=True), "a regular file"),
    ]:
        with pytest.raises(rs.ValidationError, match=message):
            call()
    assert_same(np.load(src), X)


@pytest.fixture(params=["unnamed", "named"])
def drafts(request, monkeypatch):
    if request.param == "named":
        internals.give_drafts_names(monkeypatch)


def test_an_existing_result_is_kept_unless_replaced_whole(src, dst, drafts):
    with pytest.raises(FileExistsError):  # It appears while we work.
        rs.files.transpose(src, dst, progress=lambda *_: dst.write_text("precious"))
    with pytest.raises(FileExistsError):
        rs.files.transpose(src, dst)

    def interrupt(done, _):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rs.files.transpose(src, dst, memory="64K", overwrite=True, progress=interrupt)
    with pytest.raises(rs.ValidationError, match="truncated while"):
        rs.files.transpose(src, dst, overwrite=True, progress=lambda *_: os.truncate(src, 999))
    assert dst.read_text() == "precious"
    dst.chmod(0o600)
    rs.files.transpose(X, dst, overwrite=True)
    assert_same(np.load(dst), X.T)
    assert dst.stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(dst.parent)) == ["in.npy", "out.npy"]


@pytest.mark.parametrize(
    "failing", [(os, "posix_fallocate"), (os, "fsync"), internals.DENSE_WRITING]
)
def test_a_full_disk(src, dst, drafts, monkeypatch, failing):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(*failing, full, raising=False)
    with pytest.raises(OSError, match="No space"):
        rs.files.transpose(src, dst)
    assert os.listdir(dst.parent) == ["in.npy"]


def test_a_result_larger_than_the_disk(dst):
    with pytest.raises(OSError, match="No space left"):
        rs.files.transpose(np.broadcast_to(np.uint8(1), (1 << 25, 1 << 25)), dst)
