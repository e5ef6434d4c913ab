"""Which route a call takes. The clock is simulated, so no test depends on the machine's speed."""

from functools import partial

import numpy as np
import pytest
import torch

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, random_array
from tests.support.processes import run_script

SIMULATED = "internals.simulate_time(internals.FOR_GOOD, line=0.3)\n"
LOADED = "\nprint(sorted({'llvmlite', 'ml_dtypes'} & set(sys.modules)))"
SHORT_PROGRAMS = {
    "one photo": "rs.transpose(np.zeros((1080, 1920, 3), 'u1'), (2, 0, 1))",
    "letterboxes": """
for n in range(500):
    rs.pad(np.zeros((140 + n, 640, 3), 'u1'), [(0, 500 - n), (0, 0), (0, 0)], constant_values=114)
""",
    "ragged batches": """
for n in range(100):
    rs.concat([np.zeros((50 + (n * at) % 300, 80), 'f4') for at in range(32)])
""",
    "a long list": "rs.concat([np.zeros(1 + n % 7) for n in range(5000)])",
    "many axes": "rs.pad(np.zeros((3,) * 8), 1, 'edge')",
    "new tiny shapes": "for n in range(1, 3000): rs.transpose(np.zeros((n % 50, n // 50)))",
    "narrow tensors": """
import torch
x = torch.ones(600, 500)
for _ in range(5):
    rs.pad(rs.transpose(x, dtype=torch.bfloat16), 1, constant_values=0.5)
""",
}


@pytest.mark.parametrize("name", SHORT_PROGRAMS)
def test_a_short_program_loads_no_compiler(name):
    assert run_script(SIMULATED + SHORT_PROGRAMS[name] + LOADED, RESTRIDE_JIT="") == "[]"


def test_a_large_first_call_generates_code():
    script = """
x = np.zeros((4096, 4096), "f4")
print(rs.explain(rs.transpose, x).splitlines()[0], internals.generates(lambda: rs.transpose(x)))
"""
    printed = run_script(script + LOADED, RESTRIDE_JIT="")
    assert printed == "transpose: generated code on cpu True\n[]"


PROGRAMS = {
    "tiny": lambda n: np.zeros((8, 8), "f4"),
    "middling": lambda n: np.zeros((200, 200), "f4"),
    "large": lambda n: np.zeros((900, 900), "f4"),
    "new sizes": lambda n: np.zeros((300 + n % 500, 700), "f4"),
}


def calls_before_code(make):
    internals.forget_plans()
    calls = (partial(rs.transpose, make(n)) for n in range(200_000))
    return next(n for n, call in enumerate(calls) if internals.generates(call))


@pytest.mark.parametrize("name", PROGRAMS)
def test_code_is_compiled_only_once_the_line_has_paid_for_it(name, rates, no_code_at_hand):
    rates.line = 50 if name == "tiny" else 1
    compiling = calls_before_code(PROGRAMS[name])
    at_hand = calls_before_code(PROGRAMS[name])
    assert at_hand < compiling / 3
    assert compiling * (2000 + rates.line * PROGRAMS[name](compiling).nbytes) > 20e6
    assert calls_before_code(PROGRAMS[name]) == at_hand


@pytest.mark.parametrize("is_at_hand", [True, False])
@pytest.mark.parametrize("name", ["middling", "large", "new sizes", "faster line"])
def test_explain_foretells_each_route_and_changes_nothing(name, is_at_hand, rates, request):
    if name == "faster line":
        name, rates.plan = "middling", 9
    rates.line, compiled = 3, internals.watch(request.getfixturevalue("monkeypatch"), "compiled")

    def routes(explains):
        internals.forget_plans()
        for n in range(250 if name == "middling" else 50):
            x, before = PROGRAMS[name](n), (internals.route_counts(), len(compiled))
            foretold = [rs.explain(rs.transpose, x) for _ in range(explains)]
            assert (internals.route_counts(), len(compiled)) == before
            generates = internals.generates(partial(rs.transpose, x))
            for text in foretold:
                assert text.startswith("transpose: generated") == generates, (n, text)
            yield generates

    if is_at_hand:
        list(routes(0))  # This compiles whatever the stock lacks.
        assert list(routes(2)) == list(routes(0))
    else:
        request.getfixturevalue("no_code_at_hand")
        assert set(routes(2)) == {False, True}


def test_the_line_keeps_a_layout_for_which_it_is_faster(rates):
    rates.line, rates.plan = 1, 3
    call = partial(rs.transpose, np.zeros((900, 900), "f4"))
    assert sum(internals.generates(call) for _ in range(70)) > 0
    assert [internals.route_of(call) for _ in range(50)].count("line") >= 48


def test_a_line_that_fails_without_declining_is_counted():
    script = """
        internals.wrap_lines(internals.FOR_GOOD, lambda *_: 1 / 0)
        print(large_call_is_right(9), dict(internals.route_counts()))
        try:
            rs.transpose(np.ones(3), (0, 1))
        except rs.ValidationError:
            print(dict(internals.route_counts()))
    """
    printed = run_script(script, RESTRIDE_JIT="never")
    assert printed == "True {'unexplained': 1}\n{'unexplained': 1}"


def test_a_line_that_declines_leaves_the_call_to_the_reference(monkeypatch):
    rs.set_jit("never")
    internals.make_library_decline(monkeypatch)
    x = random_array((30, 40), "u2")
    assert internals.routes_of(lambda: assert_same(rs.transpose(x), x.T)) == {"reference": 1}
    internals.forget_plans()


def test_never_runs_generated_code_only_for_plans():
    rs.set_jit("never")
    x = np.ones((4096, 4096), "u2")
    assert not internals.generates(lambda: rs.transpose(x))
    assert not internals.generates(lambda: rs.fold(np.ones((1, 4, 9)), (4, 4), 2))
    assert "tile" in rs.kernels.Transpose().configure(rs.TensorInfo.of(x)).explain()
    assert run_script("print(rs.get_jit())", RESTRIDE_JIT=" Never") == "never"


def test_a_bad_mode_is_refused():
    with pytest.raises(rs.ValidationError, match="set_jit: mode is 'sometimes', expected 'auto'"):
        rs.set_jit("sometimes")
    script = """
        try:
            rs.copy([1])
        except rs.ValidationError as error:
            print(error)
    """
    assert "RESTRIDE_JIT is 'yes'" in run_script(script, RESTRIDE_JIT="yes")


def test_what_explain_takes():
    x, out = np.ones((3, 4), "f4"), np.zeros((4, 3), "f4")
    assert rs.explain(rs.transpose, x=x, out=out).startswith("transpose: generated code on cpu")
    assert not out.any()
    assert "NumPy" in rs.explain(rs.copy, x, dtype="c8")
    assert "NumPy" in rs.explain(rs.copy, x.astype(object))
    assert "PyTorch" in rs.explain(rs.stack, [torch.ones(2, device="meta")])
    assert "generated" in rs.explain(rs.matmul, x, out)
    assert "tile" in rs.explain(rs.kernels.Transpose().configure(rs.TensorInfo.of(x)).run, x)
    with pytest.raises(rs.ValidationError, match="transpose: axes"):
        rs.explain(rs.transpose, x, (0, 0))
    with pytest.raises(rs.ValidationError, match="explain: function"):
        rs.explain(lambda x: 1 / 0, x)


@pytest.mark.parametrize("mode", ["auto", "always"])
def test_the_table_is_bounded(mode, monkeypatch):
    rs.set_jit(mode)
    internals.tune(monkeypatch, table_capacity=400)
    sizes = []
    for n in range(1500):
        assert rs.reshape(np.zeros(n + 1), (1, n + 1)).shape == (1, n + 1)
        sizes.append(internals.remembered())
    assert 0 < max(sizes) <= 400


def test_a_plan_soon_serves_the_same_list_with_out(rates):
    rates.line = 10
    arrays, out = [np.zeros(22, "f4") for _ in range(5000)], np.zeros((5000, 22), "f4")
    for options, most in (({}, 200), ({"out": out}, 80)):
        call = partial(rs.stack, arrays, **options)
        assert "native" in (internals.route_of(call) for _ in range(most))
