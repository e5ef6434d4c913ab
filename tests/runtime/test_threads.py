"""The thread pool and parallel_for."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import restride as rs
from tests.support.arrays import assert_same, random_array
from tests.support.processes import run_script


@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_any_number_of_threads(threads, count):
    threads(count)
    x = random_array((1100, 900), "f4")
    assert f"threads: {count}" in rs.kernels.Transpose().configure(rs.TensorInfo.of(x)).explain()
    for _ in range(10):
        assert_same(rs.transpose(x), x.T)


def test_16_python_threads_share_a_plan_and_compile_at_once(threads):
    threads(3)
    plan = rs.kernels.Transpose().configure(rs.TensorInfo((2000, 1700), "f4"))

    def work(seed):
        x, own = random_array(plan.src.shape, "f4", seed=seed), random_array((9000, seed + 2), "V7")
        assert_same(plan.run(x), x.T)
        assert_same(rs.transpose(own), own.T)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(32)))


def test_the_environment_sets_the_number():
    assert run_script("print(rs.get_num_threads())", RESTRIDE_NUM_THREADS="5") == "5"
    script = """
        try:
            rs.get_num_threads()
        except rs.ValidationError as error:
            print(error)
    """
    assert "RESTRIDE_NUM_THREADS is 'many'" in run_script(script, RESTRIDE_NUM_THREADS="many")


def test_parallel_for_gives_each_part_its_own_thread(threads):
    threads(3)
    x = random_array((90, 70), "f4")
    plan = rs.kernels.Transpose().configure(rs.TensorInfo.of(x))
    y, seen, together = np.zeros((70, 90), "f4"), [], threading.Barrier(3)

    def kernel(part, thread):
        together.wait(timeout=60)
        plan.run(x, out=y, window=part)
        rs.parallel_for(
            part, lambda _, inner: seen.append((thread.index, thread.count, inner.count))
        )

    rs.parallel_for(plan.window, kernel)
    assert_same(y, x.T)
    assert sorted(seen) == [(0, 3, 1), (1, 3, 1), (2, 3, 1)]


def test_an_exception_in_parallel_for_reaches_the_caller(threads):
    threads(2)
    with pytest.raises(ZeroDivisionError):
        rs.parallel_for(rs.Window([range(8)]), lambda part, thread: 1 / (thread.index - 1))
