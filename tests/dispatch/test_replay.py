"""A script gives what its function would, and a layout of a known class is not planned again."""

import operator
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import restride as rs
from tests.support import internals
from tests.support.arrays import Layout, assert_same, random_array
from tests.support.devices import Device

replay = internals.replay
OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, min, max, replay.smaller, replay.larger),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
    lambda a, b: a // (b or 1),
    lambda a, b: a % (b or 1),
    lambda a, b: abs(a) - b,
    lambda a, b: a.bit_length() * b,
    lambda a, b: len(range(a % 4)) + (b << 2),
    lambda a, b: replay.opaque(divmod)(a % 1000, 7)[1] + b,
    lambda a, b: replay.decisive(divmod)(a, 16)[0] + b,
]
steps = st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 99), st.integers(0, 99))
inputs = st.tuples(*[st.integers(-9, 9) | st.integers(-300, 300)] * 3)


@settings(max_examples=300)
@given(st.lists(steps, min_size=1, max_size=8), inputs, st.lists(inputs, max_size=20))
def test_a_script_gives_the_functions_result_or_declines(program, first, others):
    def function(*numbers):
        values = [*numbers, 0, 1, -3, 8]
        for operation, a, b in program:
            values.append(operation(values[a % len(values)], values[b % len(values)]))
        return values[7:], (values[-1], "text")

    script = internals.record_script(function, first, [True] * 3)
    assert script(*first) == function(*first)
    near = [(first[0] + step, first[1], first[2] - step) for step in (-2, -1, 1, 2)]
    for numbers in others + near:
        result = script(*numbers)
        assert type(result) is int or result == function(*numbers)


def test_a_function_that_hashes_its_numbers_is_called_every_time():
    replays = replay.Replays(lambda n: [{n: n + 1}[n]])
    assert [replays.call((n,)) for n in range(9)] == [[n + 1] for n in range(9)]
    assert replays.hits == 0


def test_a_function_with_a_branch_for_each_number_is_seldom_recorded():
    kinds = []
    replays = replay.Replays(lambda n: kinds.append(type(n)) or [len(range(n))])
    assert [replays.call((n,)) for n in range(1000)] == [[n] for n in range(1000)]
    assert kinds.count(int) > 900


MEAN = np.float32([1, 2, 3])


def pads(shape):
    return [((190 - n) // 2, (191 - n) // 2) for n in shape[:2]] + [(0, 0)]


CALLS = {
    "planes": (partial(rs.transpose, axes=(2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    "sides": (partial(rs.transpose, axes=(1, 0, 2)), lambda x: x.transpose(1, 0, 2)),
    "pattern": (
        lambda x, out=None: rs.rearrange(x, "h w c -> (c w) h", out=out),
        lambda x: x.T.reshape(-1, len(x)),
    ),
    "reshape": (lambda x, out=None: rs.reshape(x, (x.size,), out=out), np.ravel),
    "flip": (partial(rs.flip, axis=1), lambda x: x[:, ::-1]),
    "tile": (partial(rs.tile, reps=(1, 2, 1)), lambda x: np.tile(x, (1, 2, 1))),
    "stack": (lambda x, out=None: rs.stack([x, x], -1, out=out), lambda x: np.stack([x, x], -1)),
    "letterbox": (
        lambda x, out=None: rs.pad(x, pads(x.shape), constant_values=7, out=out),
        lambda x: np.pad(x, pads(x.shape), constant_values=7),
    ),
    "reflect": (partial(rs.pad, pad_width=2, mode="reflect"), lambda x: np.pad(x, 2, "reflect")),
    "normalize": (
        partial(rs.normalize, axes=(2, 0, 1), mean=MEAN, axis=0),
        lambda x: (x - MEAN).transpose(2, 0, 1),
    ),
}


@pytest.fixture
def replayed(monkeypatch):
    """The layouts that were replayed. Each is compared with planning it from the start."""
    layouts = internals.watch_replays(monkeypatch)
    internals.forget_plans()
    yield layouts
    internals.forget_plans()


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_new_shapes_are_replayed(name, streams, replayed, monkeypatch):
    if streams:
        internals.tune(monkeypatch, stream_bytes=0)
    (function, reference), rng = CALLS[name], np.random.default_rng(0)
    for turn in range(40):
        x = random_array((*rng.integers(90, 150, 2), 3), "u2", Layout(padding=(0, turn % 3, 0)))
        Device().check(function, x, reference(x))
    assert len(replayed) >= 16


@pytest.mark.parametrize("axes", [(1, 0, 2), (2, 1, 0)])
def test_steady_plans_are_replayed(axes, replayed, monkeypatch):
    """Only some processors start with them. These shapes have joined rows, or whole lines."""
    internals.force_strategy(monkeypatch, "steady")
    for extent in range(40, 80):
        x = random_array((32, extent, 20), "u4")
        Device().check(partial(rs.transpose, axes=axes), x, x.transpose(axes))
    assert len(replayed) >= 16


def test_a_replay_keeps_the_errors_and_the_empty_results(replayed):
    for n in range(50, 70):
        rs.rearrange(np.zeros((4 * n, 40)), "(a b) c -> c a b", b=4, out=np.zeros((40, n, 4)))
    assert replayed
    with pytest.raises(rs.ValidationError, match="chunks of 4"):
        rs.rearrange(np.zeros((241, 40)), "(a b) c -> c a b", b=4, out=np.zeros((40, 60, 4)))
    with pytest.raises(rs.ValidationError, match="shape of out"):
        rs.rearrange(np.zeros((240, 40)), "(a b) c -> c a b", b=4, out=np.zeros((40, 59, 4)))
    crowded = np.lib.stride_tricks.as_strided(np.zeros(9600), (40, 60, 4), (8, 32, 8))
    with pytest.raises(rs.ValidationError, match="overlaps itself"):
        rs.rearrange(np.zeros((240, 40)), "(a b) c -> c a b", b=4, out=crowded)
    assert rs.rearrange(np.zeros((0, 40)), "(a b) c -> c a b", b=4).shape == (40, 0, 4)


def test_a_replayed_call_may_overlap_its_output(replayed):
    for n in range(100, 120):
        x = random_array((n, n), "u4")
        expected = x.T.copy()
        assert_same(rs.transpose(x, out=x), expected)
    assert replayed


def test_new_shapes_of_tensors_keep_their_gradients(replayed):
    torch = pytest.importorskip("torch")
    for n in range(100, 120):
        x = torch.rand(n, 2 * n, requires_grad=True)
        y, weights = rs.transpose(x[:, ::2]), torch.rand(n, n)
        y.backward(weights)
        assert torch.equal(y, x[:, ::2].T)
        assert torch.equal(x.grad[:, ::2], weights.T)
    assert replayed


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("name", ["normalize", "stack", "concat", "pattern"])
def test_lists_of_crops_are_not_scheduled_again(name, streams, replayed, monkeypatch):
    function, reference = {
        "normalize": (
            partial(rs.normalize, axes=(0, 3, 1, 2), mean=MEAN, axis=1, flip=1),
            lambda x: (np.stack(x)[:, ::-1] - MEAN).transpose(0, 3, 1, 2),
        ),
        "stack": (rs.stack, np.stack),
        "concat": (rs.concat, np.concatenate),
        "pattern": (
            lambda x, out=None: rs.rearrange(x, "n h w c -> c h n w", out=out),
            lambda x: np.stack(x).transpose(3, 1, 0, 2),
        ),
    }[name]
    if streams:
        internals.tune(monkeypatch, stream_bytes=0)
    schedules = internals.watch(monkeypatch, "scheduled")
    rng, width = np.random.default_rng(0), 1100 if name == "pattern" else 48

    def crop():
        photo = random_array((9, width + rng.integers(1, 200), 3), "u2", seed=rng.integers(99))
        return photo[1:, :width][:, :: rng.choice([1, -1])]

    for turn in range(12):
        if turn == 8:
            assert schedules
            schedules.clear()
        crops = [crop() for _ in range(7)]
        assert_same(function(crops), reference(crops).copy())
    assert not schedules
    for _ in range(3):
        Device().check(function, crops := [crop() for _ in range(7)], reference(crops))
