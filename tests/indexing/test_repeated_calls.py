"""Calls that come again, with new index values or with new shapes of a known class."""

import sys

import numpy as np
import pytest
import torch

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, random_array

pytestmark = pytest.mark.skipif(not internals.has_native_entry(), reason="there is no native entry")
LIBRARIES = pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])


@LIBRARIES
@pytest.mark.parametrize("count", [9, 200_000])  # The entry hands the long one back to Python.
@pytest.mark.parametrize("mode", ["raise", "wrap"])
def test_the_native_entry_reads_new_index_values(convert, count, mode):
    rng, x = np.random.default_rng(0), random_array((50, 6), "f4")
    out = np.empty((count, 6), "f4")

    def check():
        indices = rng.integers(-50, 50, 2 * count)[::2]
        assert_same(np.asarray(rs.take(convert(x), convert(indices), 0, mode=mode)), x[indices])
        rs.take(convert(x), convert(indices), 0, mode=mode, out=convert(out))
        assert_same(out, x[indices])

    for _ in range(3):
        check()
    assert internals.route_of(check) == "native"


@LIBRARIES
@pytest.mark.parametrize("count", [9, 200_000])
def test_a_bad_index_after_good_ones(convert, count):
    x, indices = convert(np.arange(50.0)), np.zeros(count, "i8")
    out = convert(np.zeros(count))
    for _ in range(3):
        rs.take(x, convert(indices)), rs.take(x, convert(indices), out=out)
    indices[:], indices[-1], references = 7, 50, sys.getrefcount(out)
    for options in ({}, {"out": out}):
        with pytest.raises(IndexError, match=rf"^take: indices\[{count - 1}\] is 50"):
            rs.take(x, convert(indices), **options)
    del options
    assert not out.any()
    assert sys.getrefcount(out) == references


def test_a_list_of_indices_is_part_of_the_call():
    x = random_array((40, 4), "u1")
    for picks in [[2, 1, 0]] * 6 + [[0, 3, 3], [2, 1, 0]]:
        assert_same(rs.take(x, picks, 1), x[:, picks])
    for _ in range(40):
        with pytest.raises(IndexError, match=r"^take: indices\[2\] is 4"):
            rs.take(x, [0, 1, 4], 1)


def test_an_out_that_comes_to_overlap_the_indices():
    table, whole = np.arange(300)[::-1].copy(), np.arange(600) % 300
    for _ in range(3):
        rs.take(table, whole[:300], out=np.empty(300, int))
    expected = table[whole[:300]]
    assert_same(rs.take(table, whole[:300], out=whole[299:599]), expected)
    assert_same(rs.take(table, whole[:300] * 0 + 1, out=whole[:300]), np.full(300, 298))


def test_each_call_has_the_gradient_of_its_own_indices():
    x = torch.zeros(8, requires_grad=True)
    results = [rs.take(x, torch.tensor([at, at, 7])) for at in range(7)]
    for at, y in enumerate(results):
        expected = [2 * (place == at) + (place == 7) for place in range(8)]
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == expected


@pytest.mark.parametrize(
    "line",
    [
        lambda xp, x: [xp.roll(x, (3, -5), (0, 1))],
        lambda xp, x: [xp.roll(x, 17)],
        lambda xp, x: [xp.repeat(x, 3, 1)],
        lambda xp, x: [xp.take(x, [0, -1, 0], 1)],
        lambda xp, x: (rs.split if xp is rs else np.array_split)(x, 3, 1),
        lambda xp, x: xp.split(x, [4, -3, 9]),
    ],
)
def test_new_shapes_of_a_known_class(line):
    for shape in np.random.default_rng(0).integers(1, 30, (20, 2)).tolist():
        x = random_array((*shape, 4), "f4")
        for got, expected in zip(line(rs, x), line(np, x), strict=True):
            assert_same(got, expected)


def test_the_planning_of_a_repeat_is_replayed():
    internals.forget_plans()
    before = internals.route_counts()["replayed"]
    for length in range(100, 120):
        x = random_array((length, 32), "f4")
        assert_same(rs.repeat(x, 2, 0), x.repeat(2, 0))
    assert internals.route_counts()["replayed"] - before >= 10
