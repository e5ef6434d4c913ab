"""From its third time on, a call skips the checks that it has passed. No other call may."""

import pickle

import numpy as np
import pytest
import torch

import restride as rs
from restride._dispatch import apply
from tests.support.arrays import assert_same, random_array

SHAPE = (160, 160)


def thrice(call):
    return [call() for _ in range(3)][-1]


def test_a_repeat_skips_the_usual_way(monkeypatch):
    x, out = random_array(SHAPE, "u4"), np.zeros(SHAPE, "u4")
    tensor, plan = torch.rand(SHAPE), rs.kernels.Transpose().configure(rs.TensorInfo.of(x))
    calls = [
        lambda: rs.transpose(x, [1, 0]),
        lambda: rs.rearrange(x, "(a b) c -> c (a b)", a=2, out=out),
        lambda: rs.transpose(pickle.loads(pickle.dumps(x)), dtype=np.uint32),
        lambda: plan.run(x),
        lambda: plan.run(x, out=out),
    ]
    for call in [*calls, lambda: rs.transpose(tensor)]:
        thrice(call)
    monkeypatch.setattr(apply, "call_for_recipe", None)
    monkeypatch.setattr(rs.Plan, "_run", None)
    for call in calls:
        x += 1
        assert_same(call(), x.T)
    assert torch.equal(rs.transpose(tensor.add_(1)), tensor.T)


def test_arguments_that_only_look_alike():
    x, axes = random_array(SHAPE, "u4"), [1, 0]
    thrice(lambda: rs.transpose(x, axes))
    axes.reverse()
    assert_same(rs.transpose(x, axes), x)
    with pytest.raises(rs.ValidationError):
        rs.transpose(x, [1.0, 0.0])
    thrice(lambda: rs.flip(x, np.int64(0)))
    with pytest.raises(rs.ValidationError):
        rs.flip(x, np.float64(0))
    thrice(lambda: rs.copy(x))
    assert thrice(lambda: rs.copy(x, order="F")).flags.f_contiguous
    assert_same(rs.copy(x, dtype="f4"), x.astype("f4"))
    floats = np.ones(SHAPE, "f4")
    thrice(lambda: rs.pad(floats, 1, constant_values=0.0))
    assert np.signbit(rs.pad(floats, 1, constant_values=-0.0)[0, 0])


def test_arrays_that_only_look_alike():
    x, out = random_array(SHAPE, "u4"), np.zeros(SHAPE, "u4")
    thrice(lambda: rs.transpose(x, out=out))
    thrice(lambda: rs.transpose(x))
    assert_same(rs.transpose(x.T), x)
    labelled = x.view(np.dtype("u4", metadata={"unit": "m"}))
    assert thrice(lambda: rs.transpose(labelled)).dtype.metadata == {"unit": "m"}
    assert rs.transpose(x).dtype.metadata is None
    with pytest.raises(TypeError, match="masked"):
        rs.transpose(np.ma.array(x))
    out.flags.writeable = False
    with pytest.raises(rs.ValidationError, match="read-only"):
        rs.transpose(x, out=out)


def test_a_repeat_that_overlaps():
    x, out = random_array(SHAPE, "u4"), np.zeros(SHAPE, "u4")
    thrice(lambda: rs.transpose(x, out=out))
    expected = x.T.copy()
    assert_same(rs.transpose(x, out=x), expected)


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
