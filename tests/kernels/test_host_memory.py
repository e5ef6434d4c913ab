"""Edge cases that need the host's own memory: huge arrays, unmapped pages and references."""

import sys
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import restride as rs
from tests.support.arrays import assert_same
from tests.support.processes import run_script


@pytest.mark.huge
@pytest.mark.long
def test_more_than_2_to_the_31_elements():
    halves = [np.zeros((32769, 32768), np.int8) for _ in range(2)]
    rng = np.random.default_rng(0)
    rows = [0, 1, 16384, 32767, 32768]
    for half in halves:
        half[rows] = rng.integers(1, 127, (len(rows), 32768))
    joined = rs.stack(halves, axis=1)
    assert all(np.array_equal(joined[:, at], half) for at, half in enumerate(halves))
    turned = rs.transpose(joined.reshape(32769, -1))
    assert np.array_equal(turned[:, rows], joined[rows].reshape(len(rows), -1).T)
    assert np.count_nonzero(turned) == 2 * len(rows) * 32768


@pytest.mark.parametrize("step", [1, -1])
def test_few_elements_that_span_more_than_2_to_the_32_bytes(step):
    def spread():
        return as_strided(np.zeros(5 << 30, np.uint8), (40, 40), (1 << 27, 1))[::step]

    x, out = spread(), spread()
    x[...] = np.random.default_rng(0).integers(0, 255, x.shape)
    rs.kernels.Transpose().configure(rs.TensorInfo.of(x), rs.TensorInfo.of(out)).run(x, out=out)
    assert_same(out, x.T)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_views_that_touch_unmapped_pages():
    script = """
        from tests.support.fenced import fenced
        checked = 0
        for itemsize in (1, 2, 3, 4, 8, 12, 24):
            for shape in [(67, 3), (3, 67), (35, 37), (5, 7), (64, 2)]:
                for at_end in (False, True):
                    whole = fenced(shape, f"V{itemsize}", at_end)
                    for x in (whole, whole[::-1], whole[:, ::-1], whole[::2, ::2], whole.T):
                        out = fenced(x.shape, x.dtype, at_end)
                        rs.kernels.Transpose((0, 1)).configure(rs.TensorInfo.of(x)).run(x, out=out)
                        checked += out.tobytes() == x.tobytes()
        print(checked)
    """
    assert run_script(script) == "350"


@pytest.mark.parametrize(
    "dtype", [object, np.dtypes.StringDType(), [("name", object), ("n", "i4")]]
)
def test_references_are_never_copied_as_bytes(dtype):
    x = np.zeros((90, 70), dtype)
    words = x["name"] if x.dtype.names else x
    words[...] = [
        [f"a long enough word {row} {column}" for column in range(70)] for row in range(90)
    ]
    out = np.zeros((70, 90), dtype)
    padded = np.concatenate([x, np.zeros((90, 2), dtype)], axis=1)
    pairs = [
        (rs.transpose(x), x.T),
        (rs.transpose(x, out=out), x.T),
        (rs.copy(x, order="F"), x),
        (rs.reshape(x.T, -1), x.T.reshape(-1)),
        (rs.stack([x, x[::-1]], -1), np.stack([x, x[::-1]], -1)),
        (rs.concat([x, x.copy()], 1), np.concatenate([x, x], 1)),
        (rs.unstack(x, 1)[3], x[:, 3]),
        (rs.pad(x, 2, "wrap"), np.pad(x, 2, "wrap")),
        (rs.col2im(x, (9, 10)), x.T.reshape(70, 9, 10)),
        (rs.transpose_1xw(x, width=4), padded.reshape(90, 18, 4).swapaxes(0, 1).reshape(18, -1)),
    ]
    pairs = [(got, expected.tolist()) for got, expected in pairs]
    words[...] = "overwritten, which frees the old words"
    for got, expected in pairs:
        assert got.dtype == x.dtype
        assert got.tolist() == expected
    assert not rs.kernels.Transpose().validate(rs.TensorInfo.of(x))


def test_a_constant_of_references():
    assert rs.pad(np.array([None]), 1, constant_values="x").tolist() == ["x", None, "x"]


def test_reference_counts():
    thing = object()
    x = np.full((100, 100), thing)
    before = sys.getrefcount(thing)
    y = rs.transpose(x)
    assert sys.getrefcount(thing) == before + y.size


def test_large_outputs_are_aligned():
    assert rs.transpose(np.zeros((300, 300), "f4")).ctypes.data % 64 == 0
    assert rs.transpose(np.zeros((1500, 1500), "f4")).ctypes.data % (2 << 20) == 0


def test_a_result_has_its_own_input_s_dtype_metadata():
    for metadata in ({"unit": "m"}, {"unit": "s"}):
        x = np.zeros((300, 300), np.dtype("i1", metadata=metadata))
        assert rs.transpose(x).dtype.metadata == metadata


def test_the_temporary_for_an_overlap_is_dense():
    column = np.zeros((64, 1 << 24), "u1")[:, 0]
    column[...] = np.arange(64)
    tracemalloc.start()
    rs.copy(column, out=column[::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20
    assert column.tolist() == [*range(63, -1, -1)]


def test_stacking_a_vector_keeps_its_bits():
    for x in (np.arange(3, dtype=">i4"), np.array([5, 6], "u1").view(bool), np.array(["a", "bc"])):
        assert_same(rs.stack(x), x)
