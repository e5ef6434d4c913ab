"""A program's life in the default mode: every route in any order, with each result held to NumPy's.

No threshold is moved, apart from the size of the caches, so calls change route as a user's would.
The clock is simulated, so they do that at the same calls every time.
"""

import importlib.util
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, random_array

TABLE_CAPACITY = 1024
HAS_TORCH = importlib.util.find_spec("torch") is not None


class Line(NamedTuple):
    """A function of one matrix, and the same in NumPy."""

    ours: Callable
    numpy: Callable


def picks(x):
    return np.arange(x.shape[1])[::-3].copy()


LINES = {
    "transpose": Line(rs.transpose, np.transpose),
    "flip": Line(lambda x: rs.flip(x, 1), lambda x: x[:, ::-1]),
    "roll": Line(lambda x: rs.roll(x, -3, 1), lambda x: np.roll(x, -3, 1)),
    "stack": Line(lambda x: rs.stack([x, x], -1), lambda x: np.stack([x, x], -1, dtype=x.dtype)),
    "repeat": Line(lambda x: rs.repeat(x, 2, 1), lambda x: np.repeat(x, 2, 1)),
    "take": Line(lambda x: rs.take(x, picks(x), 1), lambda x: x[:, picks(x)]),
}
TRACED = ["transpose", "flip", "roll", "stack"]
# One dtype of each of NumPy's kinds, and the kinds that NumPy does not tell apart.
DTYPES = [
    *("?", "u1", "i2", "f4", ">f8", "c8", "m8[s]", "M8[D]", "S3", "U4", "V5"),
    *([("a", "u1"), ("b", "f4")], ml_dtypes.bfloat16, object, np.dtypes.StringDType()),
]
TENSOR_DTYPES = {np.dtype(name) for name in ("u1", "i2", "f4", "c8")}
shapes = st.tuples(st.integers(300, 500), st.integers(300, 500))
names = st.sampled_from(list(LINES))


def matrix(shape, dtype, seed):
    rng = np.random.default_rng(seed)
    if dtype.hasobject:
        return rng.integers(0, 99, (shape[0] // 16, shape[1] // 16)).astype(dtype)
    nbytes = shape[0] * shape[1] * dtype.itemsize
    return np.ndarray(shape, dtype, bytearray(rng.bytes(nbytes)))


def require_same(got, expected):
    if expected.dtype.hasobject:
        assert (got.dtype, got.tolist()) == (expected.dtype, expected.tolist())
    else:
        assert_same(got, expected)


class Program(RuleBasedStateMachine):
    def __init__(self, dtype, reached):
        super().__init__()
        self.dtype, self.reached, self.seed = dtype, reached, 0
        internals.forget_plans()

    def new_matrix(self, shape):
        self.seed += 1
        return matrix(shape, self.dtype, self.seed)

    def check(self, name, x, unless_route=None):
        results = []
        route = internals.route_of(lambda: results.append(LINES[name].ours(x)))
        if route != unless_route:
            require_same(results[0], LINES[name].numpy(x))
        self.reached.add(route)
        return route

    @initialize(shape=shapes)
    def start(self, shape):
        self.calls = [("transpose", shape)]
        self.check("transpose", self.new_matrix((3, 4)))
        self.check("transpose", self.new_matrix((4, 3)))

    @rule(name=names, shape=shapes)
    def make_a_new_call(self, name, shape):
        self.calls.append((name, shape))
        self.check(name, self.new_matrix(shape))

    @rule(data=st.data())
    def repeat_a_call(self, data):
        self.repeat(*data.draw(st.sampled_from(self.calls)))

    def repeat(self, name, shape):
        """Until the route stops changing, as in a loop of the user's. The data is new at times."""
        for count in (1, 1, 1, 4, 20, 100, 400):
            x = self.new_matrix(shape)
            if (route := self.check(name, x)) == "native":
                break
            for _ in range(count):  # A route may serve just one call.
                route = self.check(name, x, unless_route=route)

    @rule(name=names, sizes=st.lists(shapes, min_size=6, max_size=6, unique=True))
    def load_new_shapes(self, name, sizes):
        for shape in sizes:
            self.check("transpose", self.new_matrix(shape))
            self.check(name, self.new_matrix(shape))

    @rule()
    def fill_the_table(self):
        self.repeat(*self.calls[0])
        had_records, x = internals.native_records(), random_array((2, 2), "u1")
        for shift in range(TABLE_CAPACITY):
            rs.roll(x, shift, 0), rs.roll(x, shift, 0)
        if had_records and not internals.native_records():
            self.reached.add("evicted")
        self.repeat(*self.calls[0])

    @rule()
    def call_from_threads(self):
        def repeat(name, x):
            expected = LINES[name].numpy(x).copy()
            for _ in range(8):
                require_same(LINES[name].ours(x), expected)

        calls = [(name, self.new_matrix(shape)) for name, shape in self.calls[-2:] * 2]
        with ThreadPoolExecutor(len(calls)) as pool:
            list(pool.map(repeat, *zip(*calls, strict=True)))
        self.reached.add("threads")

    @precondition(lambda self: HAS_TORCH and self.dtype in TENSOR_DTYPES)
    @rule(name=st.sampled_from(TRACED), shape=shapes, other=shapes)
    def trace_a_warm_call(self, name, shape, other):
        import torch

        line, x, y = LINES[name], self.new_matrix(shape), self.new_matrix(other)
        tensor = torch.from_numpy(x)
        for _ in range(100):
            warm = line.ours(tensor)
        require_same(warm.numpy(), line.numpy(x))
        with warnings.catch_warnings(action="ignore"):
            traced = torch.jit.trace(lambda t: line.ours(t), tensor, check_trace=False)
        require_same(traced(torch.from_numpy(y)).numpy(), line.numpy(y))
        require_same(line.ours(tensor).numpy(), line.numpy(x))
        self.reached.add("traced")


@pytest.mark.parametrize("dtype", list(map(np.dtype, DTYPES)), ids=str)
def test_every_route_gives_numpys_result(dtype, rates, monkeypatch):
    rates.line = 4
    internals.forget_code()
    internals.tune(monkeypatch, table_capacity=TABLE_CAPACITY)
    loaded, replayed = internals.watch(monkeypatch, "loaded"), internals.watch_replays(monkeypatch)
    reached, wanted = set(), {"threads"}
    examples = max(settings().max_examples // 10, 6)
    # Loaded code outlives an example, so a shrunken one would not take the same routes.
    run_state_machine_as_test(
        lambda: Program(dtype, reached),
        settings=settings(max_examples=examples, stateful_step_count=12, phases=[Phase.generate]),
    )
    reached |= {name for name, seen in [("loaded", loaded), ("replayed", replayed)] if seen}
    if not dtype.names:  # NumPy's own copies skip the padding of records, so they are not used.
        wanted.add("line")
    if not dtype.hasobject:
        wanted |= {"examined", "loaded", "planned", "replayed"}
        wanted |= {"native", "evicted"} if internals.has_native_entry() else set()
    if HAS_TORCH and dtype in TENSOR_DTYPES:
        wanted.add("traced")
    assert wanted - reached == set()
