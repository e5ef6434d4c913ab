"""Planning grows with the rank and the number of inputs, and no faster. Moves are counted."""

from functools import partial
from itertools import permutations

import einops
import numpy as np
import pytest

import restride as rs
from restride._dispatch import examine
from restride._ir import clip
from tests.support.arrays import Layout, random_array


@pytest.fixture
def move_counts(monkeypatch):
    counts, make_plan = [], examine.make_plan

    def counting(request, layout, *arguments):
        make_plan(request, layout, *arguments)
        counts.append(len(layout.plan.moves))

    monkeypatch.setattr(examine, "make_plan", counting)
    return counts


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric", "constant"])
def test_padding_every_axis(device, mode, move_counts):
    rank = 9 if device.name == "cpu" else 5
    x = np.arange(2**rank * 3 // 2, dtype="i2").reshape(3, *[2] * (rank - 1))
    widths = [(7, 4), (0, 1), *[(1, 1)] * (rank - 2)]
    options = {"constant_values": np.arange(2 * rank).reshape(-1, 2)} if mode == "constant" else {}
    function = partial(rs.pad, pad_width=widths, mode=mode, **options)
    device.check(function, x, np.pad(x, widths, mode, **options), Layout(padding=(1,) * rank))
    assert max(move_counts, default=0) <= 100


def test_a_list_of_mixed_strides_is_cut_only_between_its_arrays(device, monkeypatch):
    cuts, partition = [], clip.partition
    monkeypatch.setattr(clip, "partition", lambda *given: cuts.append(1) or partition(*given))
    orders = list(permutations(range(5)))[:: 8 if device.name == "cpu" else 40]
    x = [random_array((4, 5, 6, 7, 8), "u2", Layout(order), at) for at, order in enumerate(orders)]
    pattern = "(k j) a b c d e -> e c (j a) d k b"
    device.check(
        partial(lambda x, out=None: rs.rearrange(x, pattern, k=3, out=out)),
        x,
        einops.rearrange(x, pattern, k=3),
    )
    assert len(cuts) < 30 * len(x)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_long_list_of_alternating_strides(device, axis, move_counts):
    count = 3000 if device.name == "cpu" else 40
    x = [random_array((3, 4), "u4", Layout((at % 2, 1 - at % 2)), at) for at in range(count)]
    device.check(partial(rs.stack, axis=axis), x, np.stack(x, axis))
    device.check(partial(rs.concat, axis=axis), x[1:], np.concatenate(x[1:], axis))
    assert max(move_counts, default=0) <= 2
