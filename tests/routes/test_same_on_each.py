"""Checks, types and errors that are the same on every route."""

import re

import jax
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import restride as rs
from tests.support import internals
from tests.support.devices import OpenClDevice

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
X = np.arange(-4, 4, dtype="f4").reshape(2, 4)
# The result's type, the zero point's dtype, a zero point that it holds, and one that it does not.
ZERO_POINTS = [
    ("int8", "int64", 3, 128),
    ("int8", "uint8", 3, 128),
    ("uint8", "int32", 128, -1),
    ("int8", "float32", 3, 200),
    (rs.Bits("int4"), "int8", 3, 8),
    ("float8_e4m3fn", "int8", 0, 1),
    ("float8_e5m2", "float32", 0, 1),
]
each_zero_point = pytest.mark.parametrize(("dtype", "own", "good", "bad"), ZERO_POINTS)


class Quantizer(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def forward(self, x, zero_point):
        return rs.quantize(x, 1.0, zero_point, axis=0, dtype=self.dtype)


TRACERS = {
    "none": lambda f, _: f,
    "jit.trace": torch.jit.trace,
    "export": lambda f, given: torch.export.export(f, given).module(),
    "make_fx": lambda f, given: make_fx(f)(*given),
}


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("tracer", TRACERS)
@each_zero_point
def test_a_graph_checks_each_zero_point_that_it_is_given(tracer, dtype, own, good, bad):
    x, (fits, spills) = torch.from_numpy(X), torch.from_numpy(np.array([[0, good], [0, bad]], own))
    graph = TRACERS[tracer](Quantizer(dtype), (x, fits))
    expected = rs.quantize(X, 1.0, [0, good], axis=0, dtype=dtype)
    assert graph(x, fits).view(torch.uint8).tolist() == expected.view("u1").tolist()
    with pytest.raises((rs.ValidationError, RuntimeError), match=rf"zero_point is \[0.*{bad}"):
        graph(x, spills)


@pytest.mark.usefixtures("mode")
def test_vmap_checks_the_zero_points_of_the_whole_batch():
    quantize, x = torch.vmap(lambda x, point: rs.quantize(x, 1.0, point)), torch.from_numpy(X)
    assert quantize(x, torch.tensor([1, 2])).tolist() == (X + np.array([[1], [2]])).tolist()
    with pytest.raises(rs.ValidationError, match=r"zero_point is \[1, 128\]"):
        quantize(x, torch.tensor([1, 128]))


@pytest.mark.usefixtures("mode")
def test_a_zero_point_that_cannot_be_out_of_range_leaves_the_graph_to_pytorch():
    def code(own):
        return make_fx(Quantizer("int8"))(torch.from_numpy(X), torch.zeros(2, dtype=own)).code

    assert "restride" in code(torch.int16)
    assert "restride" not in code(torch.int8)


@pytest.mark.usefixtures("mode")
@each_zero_point
def test_a_zero_point_on_an_opencl_device(dtype, own, good, bad):
    device, quantize = OpenClDevice(), Quantizer(dtype).forward
    x, expected = device.put(X), rs.quantize(X, 1.0, [0, good], axis=0, dtype=dtype)
    for _ in range(3):
        y = quantize(x, device.put(np.array([0, good], own)).with_queue(None))
        assert device.get(y).tobytes() == expected.tobytes()
        with pytest.raises(rs.ValidationError, match=rf"zero_point is \[0.*{bad}"):
            quantize(x, device.put(np.array([0, bad], own)))


def test_only_a_zero_point_that_could_be_out_of_range_is_waited_for(monkeypatch):
    from pyopencl.array import Array

    device, fetched, get = OpenClDevice(), [], Array.get
    monkeypatch.setattr(Array, "get", lambda array: fetched.append(array.dtype) or get(array))
    for own in ("bool", "int8", "int16"):
        rs.quantize(device.put(X), 1.0, device.put(np.ones(2, own)), axis=0)
    assert set(fetched) == {np.dtype("int16")}


class Marked(torch.Tensor):
    pass


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("tracer", ["none", "make_fx"])
def test_no_parameter_passes_its_subclass_on(tracer):
    x, marked = torch.from_numpy(X), torch.tensor([[1], [0]]).as_subclass(Marked)

    def calls(x):
        results = rs.take(x, marked), rs.take_along_axis(x, marked), rs.dequantize(x, marked)
        assert [type(y) for y in results] == [torch.Tensor] * 3
        return results

    results = TRACERS[tracer](calls, (x,))(x)
    assert [y.tolist() for y in results[:2]] == [[[-3], [-4]], [[-3], [0]]]


@pytest.mark.parametrize("jit_mode", ["auto", "always"])
@pytest.mark.parametrize(("whole", "small"), [("uint8", "uint4"), ("int8", "int2")])
def test_a_type_of_under_a_byte_is_not_taken_for_bytes(jit_mode, whole, small, monkeypatch):
    rs.set_jit(jit_mode)
    internals.forget_plans()
    internals.buy_at_once(monkeypatch)
    x, small = torch.ones(8, 8, dtype=getattr(torch, whole)), getattr(torch, small)
    out = torch.empty_like(x)
    for call in (lambda: rs.transpose(x), lambda: rs.transpose(x, out=out)):
        for _ in range(100):
            call()
        assert internals.route_of(call) == "native"
    assert rs.transpose(x.view(small)).dtype == small
    with pytest.raises(rs.ValidationError, match="dtype of out"):
        rs.transpose(x, out=out.view(small))


def freed(*shape):
    tensor = torch.zeros(shape)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("make", [torch._efficientzerotensor, freed])
def test_a_tensor_without_memory_is_refused_in_every_place(make):
    x = torch.from_numpy(X)
    for name, call in {
        "x": lambda: rs.copy(make(2, 4)),
        "mean": lambda: rs.normalize(x, mean=make(4)),
        "zero_point": lambda: rs.quantize(x, 1.0, make(1)),
        "out": lambda: rs.copy(x, out=make(2, 4)),
    }.items():
        with pytest.raises(rs.ValidationError, match=f"{name} is a tensor without memory"):
            call()


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("call", [rs.take, rs.take_along_axis])
def test_a_bad_index_has_one_message_under_jax(call):
    x, indices = jax.numpy.ones(3), jax.numpy.array([5])
    message = f"{call.__name__}: indices[0] is 5, expected one from -3 to 2"
    for run in (lambda: call(x, indices), lambda: jax.jit(lambda x: call(x, indices))(x)):
        with pytest.raises(IndexError, match=re.escape(message)):
            run()
    with pytest.raises(jax.errors.JaxRuntimeError, match=re.escape(message)):
        jax.jit(call)(x, indices).block_until_ready()


def test_planning_that_is_never_replayed_needs_a_longer_call():
    rs.set_jit("auto")

    def least_size(line):
        for size in range(64 << 10, 16 << 20, 256 << 10):
            internals.forget_plans()
            rs.transpose(np.zeros((4096, 4096), "u1"))  # This starts the back end.
            if "too short" not in rs.explain(*line(np.zeros(size, "u1"))):
                return size
        raise AssertionError("no size pays for planning")

    replayed = least_size(lambda x: (rs.flip, x))
    assert replayed < least_size(lambda x: (rs.pack_bits, x, rs.Bits("uint4")))
