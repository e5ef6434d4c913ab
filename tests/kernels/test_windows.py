"""A plan run on a window writes exactly that part of the output."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support import references
from tests.support.arrays import arrays, assert_same, layouts, memory_of, random_array, raw


def check_window(device, kernel, x, expected, data):
    sides = [sorted(data.draw(st.tuples(*[st.integers(0, n)] * 2))) for n in expected.shape]
    window = rs.Window(
        range(low, high) if low < high else range(n)
        for (low, high), n in zip(sides, expected.shape, strict=True)
    )
    model = random_array(expected.shape, expected.dtype, data.draw(layouts(expected.ndim)))
    placed, out = device.put_all(x), device.put(model)
    src = [*map(rs.TensorInfo.of, placed)] if isinstance(x, list) else rs.TensorInfo.of(placed)
    kernel.configure(src, rs.TensorInfo.of(out), device.name).run(placed, out=out, window=window)
    raw(model)[(*window.slices, ...)] = raw(expected)[(*window.slices, ...)]
    assert_same(device.memory(out)[0], memory_of(model)[0])


@given(x=arrays(min_rank=2, max_rank=4, max_size=5000), data=st.data())
def test_any_window(device, x, data):
    kernels, rows = rs.kernels, x.shape[-2]
    kernel, inputs, expected = data.draw(
        st.sampled_from(
            [
                (kernels.Transpose(), x, x.T),
                (kernels.Reshape(x.shape[::-1]), x, x.reshape(x.shape[::-1])),
                (kernels.Reshape(-1), x, x.reshape(-1)),
                (kernels.Stack(1), [x, x, x[::-1]], references.stack([x, x, x[::-1]], 1)),
                (kernels.Col2Im((1, rows)), x, references.col2im(x, (1, rows))),
                (kernels.Transpose1xW(3), x, references.transpose_1xw(x, 3)),
            ]
        )
    )
    check_window(device, kernel, inputs, expected, data)


def test_the_parts_of_a_split_make_the_whole(device):
    x = random_array((2, 3, 30, 17), "f4")
    plan = rs.kernels.Col2Im((5, 6), groups=3).configure(rs.TensorInfo.of(x), device=device.name)
    for axis in (None, 0, 1, 2, 3):
        out = device.put(np.zeros(plan.dst.shape, "f4"))
        for part in plan.window.split(4, axis):
            plan.run(device.put(x), out=out, window=part)
        assert_same(device.get(out), references.col2im(x, (5, 6), 3))


def test_stack_one_input_at_a_time(device):
    x = [random_array((30, 20), "i2", seed=seed) for seed in range(3)]
    plan = rs.kernels.Stack(1).configure([*map(rs.TensorInfo.of, x)], device=device.name)
    out = device.put(np.zeros(plan.dst.shape, "i2"))
    for at, part in enumerate(plan.window.split(3, axis=1)):
        only = [device.put(item) if item is x[at] else None for item in x]
        plan.run(only, out=out, window=part)
    assert_same(device.get(out), np.stack(x, 1))
    with pytest.raises(rs.ValidationError, match=r"x\[0\] is None"):
        plan.run(only, out=out)


def test_a_window_over_inputs_that_are_empty():
    x = [np.zeros(0, "u1"), np.zeros(0, "u1"), np.array([14], "u1")]
    plan = rs.kernels.Concat().configure([rs.TensorInfo.of(item) for item in x])
    assert plan.run(x, out=np.zeros(1, "u1"), window=plan.window).tolist() == [14]
