"""The function that chooses a route, on states that are set directly. Times are nanoseconds."""

import pytest

import restride as rs
from tests.support.internals import choice

KIB, MIB, MS = 1 << 10, 1 << 20, 1e6
STARTED = {"started": {"cpu"}}
GPU = {"device": "cuda:0"}


class Plan:
    def __init__(self, copies_rows=False):
        self.copies_rows = lambda: copies_rows


@pytest.fixture(autouse=True)
def _default_mode():
    rs.set_jit("auto")


def assert_route(route, reason, generates):
    assert (route.reason, route.budget is not None) == (reason, generates)


@pytest.mark.parametrize("mode", ["auto", "always", "never"])
def test_no_mode_overrides_a_tracer_or_an_obstacle(mode):
    rs.set_jit(mode)
    assert_route(choice(64 * MIB, is_followed=True), "followed", False)
    for obstacle in ("references", "rare", "forbidden"):
        assert_route(choice(64 * MIB, layout={"obstacle": obstacle}), obstacle, False)


def test_the_other_modes_ignore_the_size():
    rs.set_jit("always")
    assert_route(choice(1), "always", True)
    assert choice(1).budget.may_compile
    rs.set_jit("never")
    assert_route(choice(1024 * MIB, state=STARTED), "never", False)
    assert_route(choice(1024 * MIB, layout=GPU), "huge", True)


def test_a_library_with_no_line_always_generates_code():
    assert_route(choice(1, has_line=False, layout=GPU), "no line", True)


def test_a_gpu_with_no_compiler_keeps_its_line():
    route = choice(1024 * MIB, layout=GPU, state={"without_compiler": {"cuda:0"}})
    assert_route(route, "no compiler", False)


def test_a_small_call_gets_a_plan_only_by_repeating():
    assert_route(choice(KIB, state=STARTED), "small", False)
    paid = {"line_time": 2000, "rent": 10 * MS}
    assert_route(choice(KIB, is_repeat=True, layout=paid, state=STARTED), "at hand", True)
    assert_route(choice(KIB, layout=paid, state=STARTED), "small", False)


def test_a_large_first_call_takes_code_at_hand_and_does_not_compile():
    route = choice(32 * MIB)
    assert_route(route, "at hand", True)
    assert not route.budget.may_compile


def test_the_back_end_is_started_only_when_that_may_pay():
    short = {"is_repeat": True, "layout": {"line_time": 20_000, "rent": MS}}
    assert_route(choice(64 * KIB, **short), "not started", False)
    assert_route(choice(64 * KIB, **short, state={"rent": 1000 * MS}), "at hand", True)
    assert_route(choice(64 * KIB, **short, state=STARTED), "at hand", True)


@pytest.mark.parametrize("lacking", ["layout", "kind"])
def test_compiling_waits_for_the_rent_of_the_kind(lacking):
    facts = {"layout": {"line_time": 5 * MS}, "kind": {}, "state": STARTED}
    facts[lacking]["lacks_code"] = True
    assert_route(choice(8 * MIB, **facts), "not at hand", False)
    facts["state"] = {**STARTED, "rent": 5000 * MS}
    assert_route(choice(8 * MIB, **facts), "not at hand", False)
    facts["kind"]["rent"] = 200 * MS
    assert_route(route := choice(8 * MIB, **facts), "paid", True)
    assert route.budget.may_compile


def test_no_rent_pays_for_a_plan_that_would_hold_a_call_up():
    layout = {"line_time": MS, "rent": 1e6 * MS, "price": 6000 * MS}
    assert_route(choice(MIB, is_repeat=True, layout=layout, state=STARTED), "many parts", False)


def test_more_rent_never_takes_code_away_and_buys_a_bounded_number_of_moves():
    budgets = [
        choice(
            MIB, is_repeat=True, layout={"line_time": 10_000, "rent": 2**n}, state=STARTED
        ).budget
        for n in range(50)
    ]
    moves = [budget.moves if budget else 0 for budget in budgets]
    assert moves == sorted(moves)
    assert moves[0] == 0 < moves[-1] < 10_000


def after_runs(runs, looks=101, plan=None, line_trials=9, **facts):
    layout = {"plan": plan or Plan(), "runs": runs, "looks": looks, **facts}
    layout["line_trials"] = line_trials
    return choice(MIB, is_repeat=True, layout=layout, state=STARTED)


def test_a_plan_is_kept_unless_the_line_has_been_faster():
    assert_route(after_runs(99, line_time=2 * MS, plan_time=MS), "planned", True)
    assert_route(after_runs(99, line_time=MS, plan_time=MS), "planned", True)
    assert_route(after_runs(99, line_time=MS, plan_time=2 * MS), "line is faster", False)


def test_a_slower_plan_gets_a_trial_and_ever_rarer_chances():
    slower = {"line_time": MS, "plan_time": 2 * MS}
    assert_route(after_runs(1, **slower), "planned", True)
    chances = [looks for looks in range(10, 600) if after_runs(99, looks, **slower).budget]
    assert 2 <= len(chances) <= 10


@pytest.mark.parametrize(
    ("facts", "trials"),
    [
        ({"plan_time": MS}, 0),
        ({"plan_time": MS, "plan": Plan(copies_rows=True)}, 3),
        ({"plan_time": MS, **GPU}, 3),
        ({"plan_time": MS, "line_time": 2 * MS}, 3),
        ({"plan_time": MS, "line_time": 5 * MS}, 0),
        ({"plan_time": 10_000, "line_time": 5 * MS}, 2),
    ],
    ids=["untimed", "untimed rows", "untimed on a GPU", "near", "hopeless", "short plan"],
)
def test_the_line_gets_a_few_trials_where_it_may_be_as_good(facts, trials):
    reasons = []
    for runs in range(100):
        reasons.append(after_runs(runs, line_trials=reasons.count("trial"), **facts).reason)
    assert reasons[:10] == ["planned"] * 10
    assert [reason for reason in reasons if reason != "planned"] == ["trial"] * trials
