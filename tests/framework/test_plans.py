"""validate, configure and run."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import restride as rs
from restride import kernels
from tests.support.arrays import Layout, assert_same, random_array
from tests.support.processes import run_script

INFO = rs.TensorInfo((6, 12, 4), "i1")


def quantized(axis):
    scales = np.arange(1, INFO.shape[axis] + 1)
    return rs.TensorInfo(INFO.shape, "i1", quantization=rs.Quantization(scales, 3, axis))


@pytest.mark.parametrize(
    ("kernel", "src", "dst"),
    [
        (kernels.Transpose((0, 1, 3)), INFO, None),
        (kernels.Transpose("abc"), INFO, None),
        (kernels.Transpose(), None, None),
        (kernels.Transpose(), [INFO], None),
        (kernels.Transpose(), INFO, INFO),
        (kernels.Transpose(), INFO, "dst"),
        (kernels.Transpose(), INFO, rs.TensorInfo((4, 12, 6), "u1")),
        (kernels.Reshape(-1), INFO, rs.TensorInfo(288, "i1", strides=0)),
        (kernels.Reshape((5, -1)), INFO, None),
        (kernels.Stack(), INFO, None),
        (kernels.Stack(), [], None),
        (kernels.Stack(), range(10**20), None),
        (kernels.Transpose(), rs.TensorInfo(2**60, "i1"), None),
        (kernels.Stack(4), [INFO], None),
        (kernels.Col2Im((3, 4), groups=5), INFO, None),
        (kernels.Transpose1xW(0), INFO, None),
        (kernels.Stack(), [INFO, quantized(0)], None),
        (kernels.Transpose((0, 1, 2)), quantized(0), INFO),
        (kernels.Reshape((72, 4)), quantized(0), None),
        (kernels.Reshape((12, 6, 4)), quantized(0), None),
        (kernels.Col2Im((3, 4)), quantized(1), None),
        (kernels.Col2Im((3, 4), 6), quantized(2), None),
        (kernels.Transpose1xW(), quantized(2), None),
    ],
)
def test_configure_raises_what_validate_reports(kernel, src, dst):
    status = kernel.validate(src, dst)
    assert not status
    assert status.reason.startswith(f"{kernel.name}: ")
    with pytest.raises(rs.ValidationError) as caught:
        kernel.configure(src, dst)
    assert str(caught.value) == status.reason


@pytest.mark.parametrize(
    ("kernel", "axis", "lands"),
    [
        (kernels.Transpose((1, 2, 0)), 0, 2),
        (kernels.Transpose((1, 2, 0)), -1, 1),
        (kernels.Reshape((2, 3, 12, 2, 2)), 1, 2),
        (kernels.Col2Im((3, 4)), 2, 1),
        (kernels.Col2Im((3, 4)), 0, 0),
        (kernels.Transpose1xW(), 0, 0),
        (kernels.Transpose1xW(1), 2, 1),
        (kernels.Col2Im((1, 12)), 1, 3),
        (kernels.Col2Im((12, 1), 6), 1, 1),
        (kernels.Stack(1), 1, 2),
        (kernels.Stack(-1), 2, 2),
    ],
)
def test_quantization_follows_its_axis(kernel, axis, lands):
    src = quantized(axis)
    plan = kernel.configure([src, src] if kernel.name == "Stack" else src)
    assert plan.dst.quantization == rs.Quantization(src.quantization.scale, 3, lands)
    assert kernel.validate(plan.src, plan.dst)


def test_importing_validating_and_small_calls_load_no_compiler():
    script = """
        assert rs.kernels.Transpose().validate(rs.TensorInfo((999, 999), "f4"))
        x = np.ones((12, 8))
        rs.stack([x, x]), rs.col2im(x, (3, 4)), rs.transpose_1xw(x), rs.reshape(x.T, -1)
        print(sorted({"llvmlite", "torch", "jax", "cupy", "einops", "rich"} & set(sys.modules)))
    """
    assert run_script(script, RESTRIDE_JIT="") == "[]"


def test_a_plan_allocates_its_padded_dst_and_holds_no_array():
    x = random_array(INFO.shape, "i1").copy()
    dst = rs.TensorInfo((4, 12, 6), "i1", padding=[(0, 0), (1, 1), (2, 2)])
    plan = kernels.Transpose().configure(INFO, dst)
    y = plan.run(x)
    assert y.strides == dst.strides
    assert_same(y, x.T)
    held = [weakref.ref(x), weakref.ref(y)]
    del x, y
    gc.collect()
    assert [reference() for reference in held] == [None, None]


def test_every_run_checks_its_arrays():
    plan = kernels.Transpose().configure(INFO)
    x, y = rs.empty(INFO), rs.empty(plan.dst)
    stepped = rs.Window([range(0, 4, 2), range(12), range(6)])
    for arguments, message in [
        ({"x": x[1:]}, "the shape of x"),
        ({"x": x.view("u1")}, "the dtype of x"),
        ({"x": x[::-1]}, "stride"),
        ({"x": x, "out": random_array(y.shape, "i1", Layout(padding=(0, 0, 1)))}, "stride"),
        ({"x": x, "window": plan.window}, "out is None"),
        ({"x": x, "out": y, "window": stepped}, "steps of 1"),
        ({"x": x, "out": y, "window": rs.Window([range(5), range(12), range(6)])}, "inside"),
        ({"x": x, "out": y, "window": rs.Window([range(4)])}, "inside"),
        ({"x": x, "out": x.reshape(y.shape), "window": plan.window}, "overlaps"),
    ]:
        with pytest.raises(rs.ValidationError, match=message):
            plan.run(**arguments)
    stack = kernels.Stack().configure([INFO, INFO])
    for inputs, message in [([x], "number of inputs"), ([x, x[::-1]], r"x\[1\]")]:
        with pytest.raises(rs.ValidationError, match=message):
            stack.run(inputs)


def test_strides_of_unit_axes_do_not_matter():
    x = np.arange(12.0).reshape(3, 4)[:, None]
    assert_same(kernels.Transpose().configure(rs.TensorInfo((3, 1, 4), "f8")).run(x), x.T)


def test_explain():
    plan = kernels.Col2Im((56, 56)).configure(rs.TensorInfo((32, 3136, 64), "f4"))
    text = plan.explain()
    for expected in ("64(12544, 4) x 3136(4, 256)", "tile", "instruction set", "threads", "stream"):
        assert expected in text
    assert "ret" in plan.explain(assembly=True).removeprefix(text)


def test_an_unknown_device():
    with pytest.raises(rs.DeviceError, match="'tpu'"):
        kernels.Transpose().configure(INFO, device="tpu")


def test_the_plans_that_give_or_take_lists():
    x = random_array(INFO.shape, "i1")
    plan = kernels.Unstack(2).configure(quantized(1))
    assert [info.quantization.axis for info in plan.dst] == [1] * 4
    assert_same(np.stack(plan.run(x), 2), x)
    with pytest.raises(rs.ValidationError, match="tuple"):
        plan.run(x, out=x)
    plan = kernels.Rearrange("n a b c -> c (n a) b").configure([quantized(2)] * 2)
    assert plan.dst.quantization.axis == 0
    assert_same(plan.run([x, x]), np.concatenate([x, x]).transpose(2, 0, 1))


def test_a_plan_can_be_copied_and_sent_to_another_process():
    x = random_array((40, 50), "u2")
    plan = kernels.Pad(2, constant_values=7).configure(rs.TensorInfo.of(x))
    for twin in (copy.deepcopy(plan), pickle.loads(pickle.dumps(plan))):
        assert (twin.src, twin.dst) == (plan.src, plan.dst)
        assert_same(twin.run(x), np.pad(x, 2, constant_values=7))
