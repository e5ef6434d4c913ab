"""Planning grows with the rank and the number of inputs, and no faster. Moves are counted."""

from functools import partial
from itertools import permutations

import einops
import numpy as np
import pytest

import restride as rs
from tests.support import internals
from tests.support.arrays import Layout, random_array


def assert_at_most(limit, counts):
    """Only the array library's own line may go without planning."""
    assert counts or rs.get_jit() == "never"
    assert [count for count in counts if count > limit] == []


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric", "constant"])
@pytest.mark.long(when=lambda device, mode: device == "opencl" and mode != "constant")
def test_padding_every_axis(device, mode, monkeypatch):
    move_counts = internals.watch(monkeypatch, "moves planned")
    rank = 9 if device.name == "cpu" else 5
    x = np.arange(2**rank * 3 // 2, dtype="i2").reshape(3, *[2] * (rank - 1))
    widths = [(7, 4), (0, 1), *[(1, 1)] * (rank - 2)]
    options = {"constant_values": np.arange(2 * rank).reshape(-1, 2)} if mode == "constant" else {}
    function = partial(rs.pad, pad_width=widths, mode=mode, **options)
    device.check(function, x, np.pad(x, widths, mode, **options), Layout(padding=(1,) * rank))
    assert_at_most(100, move_counts)


def test_a_list_of_mixed_strides_is_cut_only_between_its_arrays(device, monkeypatch):
    cuts = internals.watch(monkeypatch, "cut")
    orders = list(permutations(range(5)))[:: 8 if device.name == "cpu" else 40]
    x = [random_array((4, 5, 6, 7, 8), "u2", Layout(order), at) for at, order in enumerate(orders)]
    pattern = "(k j) a b c d e -> e c (j a) d k b"
    device.check(
        partial(lambda x, out=None: rs.rearrange(x, pattern, k=3, out=out)),
        x,
        einops.rearrange(x, pattern, k=3),
    )
    assert cuts or rs.get_jit() == "never"
    assert len(cuts) < 30 * len(x)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_long_list_of_alternating_strides(device, axis, monkeypatch):
    move_counts = internals.watch(monkeypatch, "moves planned")
    count = 3000 if device.name == "cpu" else 40
    x = [random_array((3, 4), "u4", Layout((at % 2, 1 - at % 2)), at) for at in range(count)]
    device.check(partial(rs.stack, axis=axis), x, np.stack(x, axis))
    device.check(partial(rs.concat, axis=axis), x[1:], np.concatenate(x[1:], axis))
    assert_at_most(2, move_counts)
