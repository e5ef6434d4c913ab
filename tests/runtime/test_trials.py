"""The choice of a strategy: at first from the machine's caches, and then by trial."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support import internals
from tests.support.arrays import arrays, assert_same, assert_same_bytes, layouts, random_array
from tests.support.devices import Device
from tests.support.internals import caches, trial

MIB = 1 << 20


class Race:
    """A trial among pretended jobs, on a pretended clock. Job 0 is the first choice."""

    def __init__(self, monkeypatch, times, price=1000, noise=lambda run: 1, filling_runs=0):
        self.now, self.ran, self.built = 0, [], []
        self.times, self.noise = times, noise
        monkeypatch.setattr(trial, "perf_counter_ns", lambda: self.now)
        builds = [partial(self.build, at) for at in range(1, len(times))]
        rivals = [trial.Rival(price, build, filling_runs) for build in builds]
        self.trial = trial.Trial(self.job(0), rivals, 100)

    def job(self, number):
        def run(_):
            self.now += self.times[number] * self.noise(len(self.ran))
            self.ran.append(number)

        return type("Job", (), {"run": staticmethod(run)})

    def build(self, number):
        self.built.append(self.now)
        return self.job(number)

    def run(self, count):
        for _ in range(count):
            self.trial.run(())
        return self.ran


def test_the_fastest_wins_and_the_others_run_a_few_times(monkeypatch):
    ran = Race(monkeypatch, [100, 110, 50, 300]).run(1000)
    assert set(ran[500:]) == {2}
    assert (ran.count(1), ran.count(3)) == (3, 2)


@pytest.mark.parametrize(("filling_runs", "winner"), [(0, 0), (3, 1)])
def test_a_rival_may_need_some_runs_to_fill_the_cache(monkeypatch, filling_runs, winner):
    def while_filling(_):
        return 2.5 if race.built and race.ran.count(1) < 4 else 1

    race = Race(monkeypatch, [100, 70], noise=while_filling, filling_runs=filling_runs)
    assert set(race.run(200)[100:]) == {winner}


def test_only_an_output_that_may_fit_gets_runs_to_fill_the_cache(monkeypatch):
    def filling_runs(nbytes):
        return internals.filling_runs_of_rivals((nbytes // 4000, 1000))

    internals.pretend_xeon(monkeypatch, False)
    internals.pretend_caches(monkeypatch, own=MIB, shared=32 * MIB)
    assert filling_runs(9 * MIB)[:2] == [3, 3]
    assert set(filling_runs(90 * MIB)) == {0}


def test_a_rival_is_not_built_before_the_runs_have_paid_for_it(monkeypatch):
    race = Race(monkeypatch, [100, 50], price=10_000)
    race.run(1000)
    assert race.built[0] >= 4 * 10_000


def test_a_busy_spell_does_not_make_a_slower_rival_win(monkeypatch):
    race = Race(monkeypatch, [100, 120], noise=lambda _: 1 if race.built else 3)
    assert set(race.run(200)[100:]) == {0}


@pytest.mark.parametrize("seed", range(20))
def test_noise_does_not_make_it_flap(monkeypatch, seed):
    rng = random.Random(seed)
    ran = Race(monkeypatch, [100, 98, 102], noise=lambda _: 1 + rng.expovariate(3)).run(2000)
    assert len(set(ran[200:])) == 1


def test_an_interruption_leaves_the_best_job_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Race, "build", interrupt)
    race = Race(monkeypatch, [100, 50])
    with pytest.raises(KeyboardInterrupt):
        race.run(100)
    assert set(race.run(100)) == {0}


@pytest.fixture(params=["xeon", "other"])
def tried(request, monkeypatch):
    """Small arrays go to trial at once. It gives the strategies of all jobs, the first included.

    A Xeon starts from other strategies than the rest, so both kinds are tested on any machine.
    """
    strategies = internals.watch(monkeypatch, "job strategy")
    internals.pretend_xeon(monkeypatch, request.param == "xeon")
    internals.pretend_caches(monkeypatch, own=1024)
    internals.tune(monkeypatch, trial_patience=0, bytes_per_thread=4096)
    internals.forget_plans()
    yield strategies
    internals.forget_plans()


X, IMAGE = random_array((272, 301), "u4"), random_array((150, 211, 3), "u1")
CROPS = [IMAGE[at : at + 100, 7:107][:, :: (-1) ** at] for at in range(5)]
CALLS = {
    "transpose": (partial(rs.transpose, X), X.T),
    "channels": (partial(rs.transpose, IMAGE, (2, 0, 1)), IMAGE.transpose(2, 0, 1)),
    "rows": (partial(rs.copy, X[::-1, 1:]), X[::-1, 1:]),
    "cast": (partial(rs.transpose, X, dtype="f8"), X.T.astype("f8")),
    "pad": (partial(rs.pad, X, 3, "reflect"), np.pad(X, 3, "reflect")),
    "crops": (partial(rs.stack, CROPS), np.stack(CROPS)),
}


@pytest.mark.parametrize("offset", [0, 16])
@pytest.mark.parametrize("name", CALLS)
def test_every_strategy_writes_the_same_bytes(tried, name, offset):
    function, expected = CALLS[name]
    memory = rs.empty(rs.TensorInfo((expected.nbytes + (128 << 10),), "u1"))
    model = np.full_like(memory, 0xA5)
    out, wanted = (
        np.ndarray(expected.shape, expected.dtype, m, 64 + offset) for m in (memory, model)
    )
    wanted[...] = expected
    for _ in range(45):
        memory.fill(0xA5)
        function(out=out)
        assert_same_bytes(memory, model)
    assert {chosen.stream for chosen in tried} == {False, True}


@pytest.mark.parametrize("name", internals.strategy_names())
@given(x=arrays(), data=st.data())
def test_any_layout_with_each_strategy(monkeypatch, name, x, data):
    """A processor tries only some of them, so each is forced here."""
    internals.force_strategy(monkeypatch, name)
    internals.tune(monkeypatch, bytes_per_thread=4096)
    internals.forget_plans()
    axes = data.draw(st.permutations(range(x.ndim)))
    Device().check(
        partial(rs.transpose, axes=axes), x, x.transpose(axes), data.draw(layouts(x.ndim))
    )
    internals.forget_plans()


def test_threads_may_share_a_plan_that_is_on_trial(tried):
    """Only one run at a time counts, so the pool is drained often to let the trial advance."""
    with ThreadPoolExecutor(4) as pool:
        for _ in range(50):
            for result in pool.map(lambda _: rs.transpose(X), range(4)):
                assert_same(result, X.T.copy())
    assert len(set(tried)) > 1


@pytest.mark.parametrize(
    ("model", "threads", "expected"),
    [
        ("generic", 1, 16),
        ("Ice Lake", 1, 4),
        ("Ice Lake", 2, 4),
        ("Ice Lake", 4, 8),
        ("Ice Lake", 16, 16),
    ],
)
def test_streaming_starts_where_the_fast_caches_end(monkeypatch, model, threads, expected):
    internals.pretend_caches(monkeypatch, own=2 * MIB, shared=64 * MIB)
    assert internals.streaming_threshold(model, threads) == expected * MIB


def test_cache_sizes_are_read_or_assumed(tmp_path):
    (tmp_path / "index2").mkdir()
    (tmp_path / "index2" / "size").write_text("1280K\n")
    assert caches.caches(str(tmp_path)) == (1280 << 10, caches.Caches().shared)
