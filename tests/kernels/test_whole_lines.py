"""Outputs that stream from registers, at each offset in a cache line."""

from functools import partial

import numpy as np
import pytest

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, assert_same_bytes, random_array
from tests.support.fenced import fenced

only_steady = pytest.mark.parametrize("small_arrays_stream", ["steady"], indirect=True)


@pytest.fixture(autouse=True, params=["registers", "steady", "staged"])
def small_arrays_stream(request, monkeypatch):
    internals.force_streaming(monkeypatch, request.param)
    internals.tune(monkeypatch, bytes_per_thread=4096)
    internals.forget_plans()
    yield
    internals.forget_plans()


def planned(function, *given, **named):
    """Only a call that has been made is explained with its schedule."""
    function(*given, **named)
    return rs.explain(function, *given, **named)


def check_at_offsets(function, expected, padding=0):
    size, (*outer, row) = expected.itemsize, expected.shape
    whole = (*outer, row + padding // size)
    for offset in {0, 1, size, 16, 48, 64 - size}:
        memory = rs.copy(random_array((np.prod(whole) * size + (128 << 10),), "u1"))
        assert memory.ctypes.data % 64 == 0
        model = memory.copy()
        out, wanted = (np.ndarray(whole, expected.dtype, m, 64 + offset) for m in (memory, model))
        wanted[..., :row] = expected
        function(out=out[..., :row])
        assert_same_bytes(memory, model)


@pytest.mark.parametrize("size", [1, 2, 4, 8, 16])
@pytest.mark.parametrize(
    ("lines_in_row", "others"),
    [(1, (701,)), (2, (3, 5, 37)), (3, (2, 2, 2, 61)), (16, (67,)), (130, (19,))],
)
def test_rows_that_share_lines(size, lines_in_row, others):
    x = fenced((lines_in_row * 64 // size, *others), f"V{size}", at_end=size > 2)
    check_at_offsets(partial(rs.transpose, x), x.T)


@pytest.mark.parametrize("steps", [(-1, 1), (1, -1), (2, 1)])
def test_views_and_padded_outputs(steps):
    x = random_array((544, 103), "u4")[:: steps[0], :: steps[1]]
    for padding in (0, 64):
        check_at_offsets(partial(rs.transpose, x), x.T, padding)


@only_steady
@pytest.mark.parametrize("size", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("row", "order"), [(1200, "row by row"), (4400, "a few rows a turn")])
def test_each_order_of_prefetching(size, step, row, order):
    x = fenced((192 // size, row // size), f"V{size}", at_end=step > 0)[:, ::step]
    check_at_offsets(partial(rs.transpose, x), x.T)
    assert order in planned(rs.transpose, x)


@only_steady
@pytest.mark.parametrize("length", [64, 80, 112, 128, 320, 1008, 2032])
def test_joined_rows(length):
    x = fenced((37, 3, 23, length), "u1", at_end=length % 32 == 0)
    for view, axes in [(x, (2, 1, 0, 3)), (x[::-1, :, ::-2], (1, 2, 0, 3))]:
        check_at_offsets(partial(rs.transpose, view, axes), view.transpose(axes))
        assert "joined" in planned(rs.transpose, view, axes)


@only_steady
def test_joined_rows_from_and_to_several_arrays():
    arrays = [random_array((31, 20), "u4", seed=seed) for seed in range(19)]
    check_at_offsets(partial(rs.stack, arrays, 1), np.stack(arrays, 1))
    assert "joined" in planned(rs.stack, arrays, 1)
    x = random_array((31, 5, 20), "u4")
    outs = [np.zeros(31 * 20 + at, "u4")[at:].reshape(31, 20) for at in range(5)]
    for part, expected in zip(rs.unstack(x, 1, out=outs), x.swapaxes(0, 1), strict=True):
        assert_same(part, expected)


@only_steady
@pytest.mark.parametrize("shape", [(40, 9, 48), (40, 9, 72), (40, 9, 2048), (3, 90, 64)])
def test_rows_that_would_not_gain_are_not_joined(shape):
    x = random_array(shape, "u1")
    out = np.zeros((shape[1], shape[0] + 1, shape[2]), "u1")[:, 1:]
    explained = planned(rs.transpose, x, (1, 0, 2), out=out)
    assert explained.startswith("transpose: generated code")
    assert "blocks:" in explained
    assert "joined" not in explained
    assert_same_bytes(rs.transpose(x, (1, 0, 2), out=out), x.swapaxes(0, 1))


def test_lines_from_several_arrays():
    arrays = [random_array((5, 211), "u4", seed=seed) for seed in range(32)]
    check_at_offsets(partial(rs.stack, arrays, -1), np.stack(arrays, -1))
    matrices = [random_array((48, 67), "u4", seed=seed).T for seed in range(3)]
    check_at_offsets(partial(rs.stack, matrices, 1), np.stack(matrices, 1))


def test_several_outputs_keep_their_own_alignments():
    x = random_array((9, 48, 67), "u4").swapaxes(1, 2)
    for part, expected in zip(rs.unstack(x), x, strict=True):
        assert_same(part, expected)


@pytest.mark.parametrize("small_arrays_stream", ["registers"], indirect=True)
def test_these_cases_reach_the_streaming_tiles():
    plan = rs.kernels.Transpose().configure(rs.TensorInfo((32, 3, 5, 37), "u4"))
    assert "tile 16 x 4 of 4-byte elements, streaming stores" in plan.explain()
