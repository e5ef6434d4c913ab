"""Which route a call takes. Each program runs in a new process, where nothing has been paid for."""

import numpy as np
import pytest
import torch

import restride as rs
from tests.support import internals
from tests.support.processes import run_script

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
    assert run_script(SHORT_PROGRAMS[name] + LOADED, RESTRIDE_JIT="") == "[]"


def test_a_huge_first_call_generates_code():
    script = """
x = np.zeros((8192, 8192), "f4")
print(rs.explain(rs.transpose, x).splitlines()[0], "llvmlite" in sys.modules)
rs.transpose(x)
"""
    printed = run_script(script + LOADED, RESTRIDE_JIT="")
    assert printed == "transpose: generated code on cpu False\n['llvmlite']"


@pytest.mark.parametrize(
    "make",
    [
        "np.zeros((8, 8), 'f4')",
        "np.zeros((900, 900), 'f4')",
        "np.zeros((300 + n % 500, 700, 3), 'u1')",
    ],
    ids=["tiny", "large", "new sizes"],
)
def test_a_long_program_buys_at_the_same_call_every_time(make):
    script = f"""
        for n in range(2_000_000):
            rs.transpose({make})
            if "llvmlite" in sys.modules:
                print(n)
                break
    """
    first, second = (int(run_script(script, RESTRIDE_JIT="")) for _ in range(2))
    assert 10 < first == second


def test_explain_foretells_each_route_and_changes_nothing():
    script = """
        x = np.zeros((900, 900), "f4")
        for n in range(10_000):
            foretold = [rs.explain(rs.transpose, x, axes=(1, 0)) for _ in range(3)][-1]
            rs.transpose(x, axes=(1, 0))
            assert foretold.startswith("transpose: generated") == ("llvmlite" in sys.modules)
            if "llvmlite" in sys.modules:
                print(n > 10, "tile" in rs.explain(rs.transpose, x, (1, 0)))
                break
    """
    assert run_script(script, RESTRIDE_JIT="auto") == "True True"


def test_never_loads_llvm_only_for_plans():
    script = """
        x = np.ones((8192, 8192), "u2")
        assert rs.transpose(x).all() and rs.fold(np.ones((1, 4, 9)), (4, 4), 2).sum() == 36
        print(rs.get_jit(), "llvmlite" in sys.modules)
        rs.kernels.Transpose().configure(rs.TensorInfo.of(x))
        print("llvmlite" in sys.modules)
    """
    assert run_script(script, RESTRIDE_JIT=" Never") == "never False\nTrue"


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


def test_a_plan_soon_serves_the_same_list_with_out():
    script = """
        arrays, out = [np.zeros(22, "f4") for _ in range(5000)], np.zeros((5000, 22), "f4")
        while not internals.native_records():
            rs.stack(arrays)
        for _ in range(15):
            rs.stack(arrays, out=out)
        print(internals.native_records())
    """
    assert run_script(script, RESTRIDE_JIT="") == "2"
