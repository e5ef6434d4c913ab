"""The library's route gives NumPy's values on awkward calls, in no more memory than its line."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
import torch

import restride as rs
from tests.support.arrays import assert_same, random_array
from tests.support.processes import run_script

MIB = 1 << 20
GAPPED = np.dtype({"names": ["a", "b"], "formats": ["u1", "i2"], "offsets": [0, 2], "itemsize": 6})


@pytest.fixture(autouse=True)
def _library_route():
    rs.set_jit("never")


@pytest.fixture(params=[np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def held(request):
    return request.param


def numbers(*shape, dtype="i4"):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


def indices(low, high, *shape):
    return np.random.default_rng(0).integers(low, high, shape)


def check(function, expected, held=np.asarray):
    """For a new result, and for one that is written to `out`."""
    assert_same(np.asarray(function()), np.ascontiguousarray(expected))
    out = np.zeros(expected.shape, expected.dtype)
    function(out=held(out))
    assert_same(out, expected)


def allocated_by(line, held):
    """The peak for NumPy, and the largest allocation of any one operator for PyTorch."""
    line()
    if held is torch.from_numpy:
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            line()
        return max(event.cpu_memory_usage for event in profile.function_events)
    rs.release_memory()
    tracemalloc.start()
    try:
        line()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("mode", "low", "high"),
    [("raise", 0, 50), ("raise", -50, 50), ("clip", -99, 99), ("wrap", -199, 199)],
)
def test_take_needs_no_temporary_for_out(held, mode, low, high):
    x, at = numbers(50, 1000), indices(low, high, 20, 50)
    check(
        lambda **k: rs.take(held(x), held(at), 0, mode=mode, **k), x.take(at, 0, None, mode), held
    )
    out = held(np.zeros((20, 50, 1000), "i4"))
    assert allocated_by(lambda: rs.take(held(x), held(at), 0, mode=mode, out=out), held) < MIB


@pytest.mark.parametrize("function", [rs.take, rs.take_along_axis])
def test_indices_are_read_before_out_is_written(held, function):
    x, at = numbers(40_000, dtype="i8"), indices(0, 40_000, 40_001)
    expected = x[at[:-1]]
    function(held(x), held(at[:-1]), 0, out=held(at[1:]))
    assert_same(at[1:], expected)
    at[-1], out = 40_000, np.full(40_001, -1)
    with pytest.raises(IndexError):
        function(held(x), held(at), 0, out=held(out))
    assert (out == -1).all()


@pytest.mark.parametrize("axis", [None, 0, 1, 2, -2])
@pytest.mark.parametrize("mode", ["raise", "wrap", "clip"])
def test_a_few_indices_do_not_copy_a_strided_input(held, axis, mode):
    x = numbers(100, 110, 200)[:, 5:, ::2].transpose(2, 1, 0)
    at = np.array([[7], [-3 if mode == "raise" else 3_000_001]])
    check(
        lambda **k: rs.take(held(x), held(at), axis, mode=mode, **k),
        x.take(at, axis, None, mode),
        held,
    )
    assert allocated_by(lambda: rs.take(held(x), held(at), axis, mode=mode), held) < MIB // 2


@pytest.mark.parametrize(
    ("own", "picked", "axis"),
    [
        ((40, 30, 50), (40, 35, 50), 1),
        ((40, 30, 50), (40, 20, 1), 1),
        ((40, 30, 50), (1, 1, 70), 2),
        ((40, 1, 500), (45, 3, 500), 0),
        ((3, 2, 20_000), (3, 1, 17_000), 2),
    ],
)
@pytest.mark.parametrize("has_negatives", [False, True])
def test_take_along_axis_over_many_chunks(held, own, picked, axis, has_negatives):
    x, at = numbers(*own), indices(-own[axis] * has_negatives, own[axis], *picked)
    expected = np.take_along_axis(x, at, axis)
    check(lambda **k: rs.take_along_axis(held(x), held(at), axis, **k), expected, held)
    converted = rs.take_along_axis(held(x), held(at), axis, dtype="float64")
    assert_same(np.asarray(converted), expected.astype("f8", "C"))


@pytest.mark.parametrize("count", [2, 4, 5, 20])
def test_repeat_of_single_elements(held, count):
    x = numbers(300, 300, dtype="i2").T
    check(lambda **k: rs.repeat(held(x), count, 1, **k), x.repeat(count, 1), held)


@pytest.mark.parametrize("dtype", ["i8", "i4", "u2", "u8", ">i4"])
def test_long_runs_list_no_indices(held, dtype):
    x, counts = numbers(100, dtype="u1"), indices(0, 40_000, 100).astype(dtype)
    counts[3] = 0
    expected = x.repeat(counts.astype("i8"))
    check(lambda **k: rs.repeat(held(x), counts, **k), expected, held)
    assert allocated_by(lambda: rs.repeat(held(x), counts), held) < 1.1 * expected.nbytes


def test_huge_counts_on_an_empty_array(held):
    y = rs.repeat(held(np.zeros((0, 3), "u1")), [2**33, 1, 1], 1)
    assert tuple(y.shape) == (0, 2**33 + 2)


@pytest.mark.parametrize("shape", [(3, 2, 4, 1, 5, 3), (4,) * 8, (2, 3, 2, 2, 2, 9000)])
def test_roll_on_many_axes(held, shape):
    x, axes = numbers(*shape), (0, 1, 2, 4, 5)
    shifts = (1, -2, 7, 2**70 + 1, 2)
    reduced = [shift % shape[axis] for shift, axis in zip(shifts, axes, strict=True)]
    check(lambda **k: rs.roll(held(x), shifts, axes, **k), np.roll(x, reduced, axes), held)


@pytest.mark.parametrize(("padding", "dilation"), [(0, 1), (2, 2)])
def test_a_fold_with_few_positions_adds_in_the_order_of_offsets(held, padding, dilation):
    size = 4 * dilation + 3 - 2 * padding
    x = np.random.default_rng(0).standard_normal((2, 125, 27), "f4")
    total, terms = np.zeros((2, 1, *[size + 2 * padding] * 3), "f4"), x.reshape(2, 125, 3, 3, 3)
    for number, offsets in enumerate(product(range(5), repeat=3)):
        reached = [slice(at * dilation, at * dilation + 3) for at in offsets]
        total[(slice(None), 0, *reached)] += terms[:, number]
    expected = total[(..., *[slice(padding, padding + size)] * 3)]
    options = {"padding": padding, "dilation": dilation}
    check(lambda **k: rs.fold(held(x), (size,) * 3, 5, **options, **k), expected, held)


@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (lambda x: rs.take(x, [3, 0], 1), lambda x: x.take([3, 0], 1)),
        (lambda x: rs.take(x, [9]), lambda x: x.take([9])),
        (lambda x: rs.repeat(x, [1, 0, 2, 1], 1), lambda x: x.repeat([1, 0, 2, 1], 1)),
        (lambda x: rs.roll(x, 3), lambda x: np.roll(x, 3)),
        (lambda x: rs.concat([x, x], 1), lambda x: np.concatenate([x, x], 1)),
        (lambda x: rs.unstack(x)[2], lambda x: x[2]),
        (lambda x: rs.pad(x, 1, "edge"), lambda x: np.pad(x, 1, "edge")),
    ],
)
def test_records_keep_the_bytes_of_their_gaps(ours, plain):
    raw = random_array((4, 30), "u1").view("V6").T
    y = ours(raw.view(GAPPED))
    assert y.dtype == GAPPED
    assert y.tobytes() == plain(raw).tobytes()


def test_a_fill_means_a_value_of_the_record():
    x = np.array([(1, 2.5)], "i2,f4")
    assert rs.pad(x, 1, constant_values=7).tolist() == [(7, 7), (1, 2.5), (7, 7)]
    assert rs.pad_stack([x, x[:0]], fill=(3, 4)).tolist() == [[(1, 2.5)], [(3, 4)]]


@pytest.mark.parametrize("dtype", ["u2", "u8"])
def test_tensors_that_lack_kernels_are_moved_as_integers(dtype):
    x, at = ~numbers(3, 4, dtype=dtype), indices(0, 4, 3, 2)
    tensor, expected = torch.from_numpy(x), np.take_along_axis(x, at, 1)
    check(lambda **k: rs.take_along_axis(tensor, at, **k), expected, torch.from_numpy)
    check(lambda **k: rs.flip(tensor, 1, **k), x[:, ::-1], torch.from_numpy)


def test_quantizing_in_chunks(held):
    x = np.random.default_rng(0).standard_normal((3, 700, 500), "f4") * 200
    x[2, -1, -1], scale = np.nan, np.linspace(1, 2, 700, dtype="f4")
    expected = np.nan_to_num(np.rint(x / scale[:, None]), nan=-128).clip(-128, 127).astype("i1")
    given = x.copy()
    check(lambda **k: rs.quantize(held(given), held(scale), axis=1, **k), expected, held)
    assert_same(given, x)
    assert allocated_by(lambda: rs.quantize(x, scale, axis=1), np.asarray) < x.nbytes * 0.6


@pytest.mark.parametrize("items", [[1, -2], [1.5, 2.0], [1, 2.5], [True], [2**63], [[1], [2]]])
def test_python_lists_get_numpy_s_dtype(items):
    assert_same(rs.pad_stack([items, items]), np.array([items, items]))


def test_many_live_results_take_about_their_size():
    x = np.ones((1050, 1024), "f4")
    assert allocated_by(lambda: [rs.copy(x) for _ in range(40)], np.asarray) < 43 * x.nbytes


def test_first_calls_on_tensors_import_nothing_slow():
    script = """
        import sys, torch
        rs.set_jit("never")
        x = torch.ones(3, 4)
        rs.take_along_axis(x, torch.zeros(1, 2, dtype=torch.int64))
        rs.repeat(x, [1, 2, 0], 0), rs.unstack(x), rs.take(x.T, [1]), rs.pad_stack([x, x[1:]])
        print("sympy" in sys.modules, "torch._dynamo" in sys.modules)
    """
    assert run_script(script).split() == ["False", "False"]
