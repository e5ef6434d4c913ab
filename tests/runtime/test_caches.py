"""Compiled code and plans are reused, and their number is bounded."""

import tracemalloc

import numpy as np

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, random_array
from tests.support.processes import run_script


def test_a_second_process_compiles_nothing(tmp_path):
    script = """
        internals.hide_stock(internals.FOR_GOOD)
        compiled = internals.watch(internals.FOR_GOOD, "compiled")
        print(large_call_is_right(), bool(compiled))
    """
    printed = [run_script(script, RESTRIDE_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert printed == ["True True", "True False"]


def test_new_sizes_reuse_code_and_old_plans_are_dropped(monkeypatch):
    internals.forget_code()
    loaded = internals.watch(monkeypatch, "loaded")
    image = np.zeros(600 * 600 * 3, "u1")
    rs.transpose(image.reshape(600, 600, 3), (2, 0, 1))
    assert loaded
    loaded.clear()
    for size in range(2000):
        height, width = 120 + size // 50, 120 + size % 50
        rs.transpose(image[: height * width * 3].reshape(height, width, 3), (2, 0, 1))
    assert not loaded
    assert 0 < internals.remembered() <= 1000


def test_a_plan_outlives_the_list_of_mapped_functions(monkeypatch):
    internals.tune(monkeypatch, mapped_functions=1)
    internals.forget_code()
    inputs = [random_array((40, 50), f"V{size}") for size in (9, 10, 11, 13)]
    plans = [rs.kernels.Transpose().configure(rs.TensorInfo.of(x)) for x in inputs]
    assert internals.mapped_functions() == 1
    for plan, x in zip(plans, inputs, strict=True):
        assert_same(plan.run(x), x.T)


def test_loading_code_reserves_no_more_than_its_size():
    internals.code_cache.store("small", b"code")
    tracemalloc.start()
    code = internals.code_cache.load("small")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert code == b"code"
    assert peak < 1 << 20
