"""Warm calls on PyTorch's tensors, in Python and natively."""

import pickle
from functools import partial

import pytest
import torch

import restride as rs
from tests.support import internals
from tests.support.arrays import random_array
from tests.support.internals import route_of

from . import test_warm_calls
from .test_warm_calls import SHAPE, WARM_ROUTES, thrice

entry = test_warm_calls.entry


def test_the_native_entry_takes_tensors(entry):
    x, out = torch.rand(SHAPE), torch.zeros(SHAPE)
    for call in (
        lambda: rs.transpose(x),
        lambda: rs.transpose(x, out=out),
        lambda: rs.stack(list(x[:60]) + list(x[60:]), 1),
        lambda: rs.concat([x[:9].T, x[9:].T], 1),
        lambda: rs.normalize(torch.nn.Parameter(x), std=[1.0], axes=(1, 0)),
    ):
        thrice(call)
        assert torch.equal(x.normal_().T, call())
        assert route_of(call) == WARM_ROUTES[entry]
    assert torch.equal(rs.transpose(x._neg_view()), -x.T)
    assert rs.transpose(x.requires_grad_()).requires_grad
    with torch.no_grad():
        assert not thrice(lambda: rs.transpose(x)).requires_grad
    assert torch.equal(thrice(lambda: rs.transpose(x.detach().t_())), x)


def test_warm_calls_on_tensors_and_on_fresh_dtypes():
    x, tensor = random_array(SHAPE, ">u4"), torch.rand(SHAPE, requires_grad=True)
    for call in (
        lambda: rs.transpose(pickle.loads(pickle.dumps(x))),
        lambda: rs.transpose(tensor),
        lambda: rs.concat([tensor.detach()] * 3, dtype=torch.float16),
    ):
        assert route_of(call) == "examined"
        call(), call()
        assert route_of(call) in ("native", "planned")
    assert torch.equal(rs.transpose(tensor), tensor.T)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_pytorch_s_own_kernels_stay_where_they_are_faster(layout, needs_gradient, rates):
    rates.line, rates.plan = 5, 50
    x = torch.rand(2, 3, 70, 4).to(memory_format=layout).requires_grad_(needs_gradient)
    for call in (
        lambda: rs.copy(x),
        lambda: rs.copy(x, dtype="bfloat16"),
        lambda: rs.transpose(x, (1, 0, 3, 2)),
        lambda: rs.transpose(x, dtype=torch.float16),
        lambda: rs.flip(x, (1, 2)),
        lambda: rs.concat([x, x], 1),
        lambda: rs.stack((x, x), -1),
        lambda: rs.pad(x, (1, 2), constant_values=0.1),
    ):
        rs.set_jit("always")
        expected = call()
        rs.set_jit("auto")
        for _ in range(300):
            got = call()
            assert torch.equal(got, expected)
            assert (got.is_contiguous(), got.requires_grad) == (True, needs_gradient)
            assert got.data_ptr() != x.data_ptr()
        assert [route_of(call) for _ in range(10)].count("line") >= 9


@pytest.mark.parametrize("rows", [4, 300])  # The entry hands the long one back to Python.
def test_tensor_parameters_are_read_at_each_call(rows, entry):
    x, out = torch.randint(-99, 99, (rows, 5000), dtype=torch.int8), torch.zeros(rows, 5000)

    def check(scale, zero_point, offset):
        expected = (x.float() - zero_point) * scale + offset
        options = {"axis": 1, "offset": offset}
        assert torch.equal(rs.dequantize(x, scale, zero_point, **options), expected)
        version = out._version
        assert torch.equal(rs.dequantize(x, scale, zero_point, **options, out=out), expected)
        assert out._version > version

    shared = torch.rand(5000)
    for draw in (
        lambda: (torch.rand(5000), torch.rand(5000), torch.rand(5000)),
        lambda: (torch.nn.Parameter(torch.rand(5000), False), 3, torch.rand(5000)),
        lambda: (0.5, torch.rand(5000), 7),
    ):
        calls = [partial(check, *draw()) for _ in range(4)]
        assert [route_of(call) for call in calls][-1] == WARM_ROUTES[entry]
    internals.forget_plans()
    thrice(lambda: check(shared, shared, shared))
    thrice(lambda: check(*torch.rand(3, 5000)))
    thrice(lambda: check(torch.rand(10000)[::2], torch.rand(5000).half(), torch.rand(5000)))
    check(torch.rand(5000)._neg_view(), *torch.rand(2, 5000))
    with pytest.raises(rs.ValidationError, match="scale needs a gradient"):
        check(torch.rand(5000, requires_grad=True), *torch.rand(2, 5000))


@pytest.mark.parametrize("name", ["mean", "std"])
def test_an_out_that_comes_to_overlap_a_tensor_parameter(name):
    x, out = torch.rand(3, 5000), torch.zeros(3, 5000)
    given = {"mean": torch.rand(5000), "std": torch.rand(5000) + 1}
    thrice(lambda: rs.normalize(x, **given, out=out))
    given[name] = out[0].fill_(2)
    expected = (x - given["mean"]) / given["std"]
    assert torch.equal(rs.normalize(x, **given, out=out), expected)


def test_a_tensor_of_zero_points_is_checked_at_each_call():
    x, zero_point = torch.rand(2, 5000), torch.zeros(5000)
    thrice(lambda: rs.quantize(x, 0.1, zero_point, axis=1))
    with pytest.raises(rs.ValidationError, match="zero_point"):
        rs.quantize(x, 0.1, zero_point.fill_(200), axis=1)


def test_each_call_has_the_gradient_of_its_own_tensor_parameters():
    x, stds = torch.ones(2, 5000, requires_grad=True), torch.rand(6, 5000) + 1
    results = [rs.normalize(x, mean=0.5, std=std) for std in stds]
    for y, std in zip(results, stds, strict=True):
        assert torch.equal(y, (x - 0.5) / std)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0][1], 1 / std)


def test_tensors_that_only_look_alike():
    x, out = torch.rand(SHAPE, dtype=torch.complex64), torch.zeros(SHAPE, dtype=torch.complex64)
    thrice(lambda: rs.transpose(x, out=out))
    version = out._version
    rs.transpose(x, out=out)
    assert out._version > version
    assert torch.equal(rs.transpose(x.conj(), out=out), x.T.conj())
    for unfit in (x.to_sparse(), x.to("meta")):
        with pytest.raises(rs.ValidationError):
            rs.transpose(unfit, out=out)
    with pytest.raises(rs.ValidationError, match="gradient"):
        rs.transpose(x, out=out.requires_grad_())
