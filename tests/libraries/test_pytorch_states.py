"""Tensors and PyTorch states in which its own operations would crash, raise or differ."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import restride as rs

pytestmark = pytest.mark.usefixtures("jit")
CALLS = {
    "flip": lambda x: rs.flip(x, -1),
    "concat": lambda x: rs.concat([x, x], 2),
    "stack": lambda x: rs.stack([x, x], 0),
    "pad": lambda x: rs.pad(x, [(0, 0), (0, 0), (1, 2), (2, 1)]),
    "reflect": lambda x: rs.pad(x, [(0, 0), (0, 0), (1, 2), (2, 1)], "reflect"),
    "reshape": lambda x: rs.reshape(x, (-1, 5)),
    "tile": lambda x: rs.tile(x, (1, 2)),
    "rearrange": lambda x: rs.rearrange(x, "n c h w -> (w n) c h"),
    "fold": lambda x: rs.fold(x[:, 0], (2, 6), 2),
}


def sample(dtype=torch.float32):
    return (torch.arange(40.0) % 7).reshape(2, 1, 4, 5).to(dtype)


def as_bytes(tensor):
    return tensor.shape, tensor.dtype, tensor.flatten().view(torch.uint8).tolist()


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64, torch.float8_e5m2])
@pytest.mark.parametrize("name", CALLS)
def test_a_trace_holds_only_operators_that_exist_for_the_dtype(name, dtype):
    x = sample(dtype)
    if name == "fold" and dtype.is_floating_point:
        pytest.skip("fold does not add float8")
    graph = make_fx(CALLS[name], tracing_mode="fake")(x)
    assert as_bytes(graph(x)) == as_bytes(CALLS[name](sample()).to(dtype))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("trace", [lambda f, given: make_fx(f)(*given), torch.jit.trace])
def test_a_trace_refuses_counts_that_it_would_take_for_constants(trace):
    with pytest.raises(rs.ValidationError, match=r"repeats is .* counts that decide"):
        trace(lambda x, counts: rs.repeat(x, counts, 0), (sample(), torch.tensor([1, 2])))


@pytest.mark.parametrize("name", CALLS)
def test_a_tensor_whose_storage_was_freed(name):
    x = sample()
    for _ in range(3):
        CALLS[name](x)
    x.untyped_storage().resize_(0)
    with pytest.raises((rs.ValidationError, RuntimeError), match=r"memory|storage"):
        CALLS[name](x)


@pytest.mark.parametrize("name", CALLS)
def test_a_result_is_no_view_and_has_plain_strides(name):
    y = CALLS[name](sample().as_strided((2, 1, 4, 5), (20, 1, 5, 1)))
    assert y.stride() == torch.empty(y.shape).stride()
    assert y._base is None


@pytest.mark.parametrize("name", ["concat", "stack", "reflect"])
def test_autocast_changes_nothing(name):
    x = sample(torch.float16)
    expected = as_bytes(CALLS[name](x))
    with torch.autocast("cpu", torch.bfloat16):
        assert as_bytes(CALLS[name](x)) == expected
        assert as_bytes(torch.compile(CALLS[name], backend="aot_eager")(x)) == expected


def test_arguments_that_change_or_come_from_numpy_under_the_compiler():
    torch.compiler.reset()
    x, flip = sample(), torch.compile(lambda x, axis: rs.flip(x, axis), backend="aot_eager")
    for axis in (0, 2, 3):
        assert torch.equal(flip(x, axis), x.flip(axis))
    tile = torch.compile(lambda x, reps: rs.tile(x, reps), backend="aot_eager")
    for reps in (np.array([2, 3]), (np.int64(2), 3)):
        assert torch.equal(tile(x, reps), x.tile(2, 3))


def test_a_tangent_is_not_lost_in_out():
    with forward_ad.dual_level(), pytest.raises(rs.ValidationError):
        rs.copy(forward_ad.make_dual(sample(), sample()), out=sample())


def test_a_parameter_s_subclass_does_not_spread():
    class Marked(torch.Tensor):
        pass

    y = rs.normalize(sample(), mean=torch.ones(5).as_subclass(Marked))
    assert type(y) is torch.Tensor
    assert torch.equal(y, sample() - 1)
