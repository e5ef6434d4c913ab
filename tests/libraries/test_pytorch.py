"""Tensors: their dtypes, layouts and flags, gradients, and torch.compile."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import restride as rs

WINDOW = {"stride": (2, 1), "padding": [(1, 0), 2], "dilation": (1, 2)}
# Each takes a tensor of shape (2, 4, H, W).
DIFFERENTIABLE = {
    "copy": lambda x: rs.copy(x[:, ::2], order="F"),
    "transpose": lambda x: rs.transpose(x, (1, 2, 3, 0)),
    "matrix_transpose": lambda x: rs.matrix_transpose(x, dtype="float64"),
    "reshape": lambda x: rs.reshape(x.mT, (x.shape[2], -1)),
    "stack": lambda x: rs.stack([x, 2 * x, x.flip(0)], -2),
    "unstack": lambda x: rs.unstack(x, 1)[2],
    "concat": lambda x: rs.concat((x, x[:, 1:]), axis=1),
    "flip": lambda x: rs.flip(x, (0, -1)),
    "rearrange": lambda x: rs.rearrange(x, "n (p q) h w -> n 1 (h p) (w q)", p=2),
    "rearrange_list": lambda x: rs.rearrange([x, -x], "k n ... w -> (w k) ... n"),
    "col2im": lambda x: rs.col2im(x, (1, x.shape[2]), groups=4),
    "im2col": lambda x: rs.im2col(x, (2, 3), fill=1.5, **WINDOW),
    "im2col_nhwc": lambda x: rs.im2col(x, 2, layout="NHWC", padding=1),
    "unfold": lambda x: rs.unfold(x, (2, 3), **WINDOW),
    "fold": lambda x: rs.fold(x.flatten(2), (x.shape[2] + 1, x.shape[3] + 1), 2),
    "tile": lambda x: rs.tile(x, (2, 1, 1, 3, 1)),
    "pad": lambda x: rs.pad(x, (1, 2), constant_values=3),
    "pad_pairs": lambda x: rs.pad(x, [(0, 0), (0, 0), (1, 0), (2, 1)], constant_values=(3, 4)),
    "pad_edge": lambda x: rs.pad(x, [(1, 0), (0, 0), (1, 2), (3, 1)], "edge"),
    "pad_reflect": lambda x: rs.pad(x, [(0, 0), (7, 9), (1, 2), (3, 1)], "reflect"),
    "pad_symmetric": lambda x: rs.pad(x, [(0, 0), (7, 9), (1, 2), (3, 1)], "symmetric"),
    "pad_wrap": lambda x: rs.pad(x, [(0, 0), (7, 9), (1, 2), (3, 1)], "wrap"),
    "transpose_1xw": lambda x: rs.transpose_1xw(x.movedim(1, -1), width=3),
    "interleave_4x4": lambda x: rs.interleave_4x4(x.movedim(1, -2), height=3),
}
# These compute in float32, which is too coarse for a numerical gradient.
SCALING = {
    "normalize": lambda x: rs.normalize(
        [x, -x], divisor=3, mean=0.5, std=[1.0, 2, 3, 7], flip=-1, axes=(1, 0, 3, 4, 2)
    ),
    "dequantize": lambda x: rs.dequantize(x, torch.arange(4.0), 2, axis=1, offset=0.1),
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request, jit):
    return request.param


def bits(tensor):
    return tensor.contiguous().view(torch.uint8)


@pytest.mark.parametrize("side", [4, 200, 1500])
@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e4m3fn", "float32", "complex64"])
def test_bits_are_kept(place, side, dtype):
    dtype = getattr(torch, dtype)
    raw = torch.randint(0, 256, (side, side + 1, dtype.itemsize), dtype=torch.uint8, device=place)
    x = raw.flatten(1).view(dtype)
    y = rs.transpose(x)
    assert (type(y), y.dtype, y.device, y.is_contiguous()) == (torch.Tensor, dtype, x.device, True)
    assert torch.equal(bits(y), raw.transpose(0, 1).flatten(1))
    for tensor in (raw, y):  # Both own their memory, as PyTorch's own results do.
        assert tensor.resize_(2 * tensor.numel()).untyped_storage().resizable()


def test_channels_last_and_a_conversion(place):
    x = torch.randn(4, 16, 30, 30, device=place).to(memory_format=torch.channels_last)
    y = rs.copy(torch.nn.Parameter(x, requires_grad=False), dtype=torch.bfloat16)
    assert (type(y), y.is_contiguous()) == (torch.Tensor, True)
    assert torch.equal(y, x.bfloat16())


@pytest.mark.parametrize(
    "kind", ["share_memory_", pytest.param("pin_memory", marks=pytest.mark.gpu)]
)
def test_out_in_special_memory_and_its_version(kind):
    x, out = (
        np.random.default_rng(0).random((300, 200), "f4"),
        getattr(torch.zeros(200, 300), kind)(),
    )
    address, weight = out.data_ptr(), torch.ones((), requires_grad=True)
    product = (out * weight).sum()
    assert rs.transpose(x, out=out) is out
    assert out.data_ptr() == address
    assert np.array_equal(out, x.T)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize("side", [1, 4, 200])
def test_conj_and_neg_flags(place, side):
    z = torch.randn(side, side, dtype=torch.complex64, device=place)
    for x in (z.conj(), z.conj().imag):
        assert torch.equal(rs.transpose(x), x.T)
        with pytest.raises(rs.ValidationError, match="conjugate or negated"):
            rs.copy(x.clone(), out=x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.eye(3).to_sparse(), "sparse"),
        (lambda: torch.quantize_per_tensor(torch.eye(3), 0.1, 0, torch.qint8), "quantized"),
        (lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), "nested"),
    ],
)
def test_other_kinds_of_tensor_are_refused_by_name(make, message, jit):
    with pytest.raises(rs.ValidationError, match=message):
        rs.transpose(make())


def test_a_gradient_is_never_dropped(jit):
    x = torch.ones(3, 3, requires_grad=True)
    plan = rs.kernels.Transpose().configure(rs.TensorInfo.of(x))
    for call in (
        lambda: rs.quantize(x, 0.5),
        lambda: rs.dequantize(x.detach(), x[0], axis=0),
        lambda: rs.copy(x, out=torch.ones(3, 3)),
        lambda: rs.copy(x.detach(), out=x),
        lambda: rs.stack([np.ones((3, 3), "f4"), x]),
        lambda: plan.run(x),
    ):
        with pytest.raises(rs.ValidationError, match="needs a gradient"):
            call()
        with torch.no_grad():
            call()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(3, 3), torch.rand(3, 3))
        tangents = [forward_ad.unpack_dual(y).tangent for y in (rs.transpose(dual), dual.T)]
        assert torch.equal(*tangents)
        with pytest.raises(rs.ValidationError, match="dual"):
            plan.run(dual)
    with pytest.raises(rs.ValidationError, match=r"^col2im: the shape of x"):
        rs.col2im(x[None], (1, 3), groups=2)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(place, name):
    function = DIFFERENTIABLE[name]
    x = torch.randn(2, 4, 3, 2, dtype=torch.float64, device=place, requires_grad=True)
    followed, plain = function(x), function(x.detach())
    assert torch.equal(followed, plain)
    assert followed.is_contiguous() == plain.is_contiguous()
    assert gradcheck(function, x, fast_mode=True)
    assert gradgradcheck(function, x, fast_mode=True)


def test_gradients_of_scaling(place):
    x = torch.randn(2, 4, 3, 2, device=place, requires_grad=True)
    stacked = torch.stack([x, -x]).flip(-1).permute(1, 0, 3, 4, 2)
    scale = torch.arange(4.0, device=place)[:, None, None]
    lines = {
        "normalize": (stacked / 3 - 0.5) / torch.tensor([1.0, 2, 3, 7], device=place),
        "dequantize": (x - 2) * scale + 0.1,
    }
    for name, expected in lines.items():
        weights = torch.randn_like(expected)
        results = (SCALING[name](x), expected)
        torch.testing.assert_close(*(torch.autograd.grad(y, x, weights) for y in results))


def test_a_zero_stride_gradient_and_a_cast(place):
    x = torch.randn(2, 3, 50, 60, device=place, requires_grad=True)
    rs.transpose(rs.unfold(x, 3), dtype="float16").sum().backward()
    (expected,) = torch.autograd.grad(torch.nn.functional.unfold(x, 3).sum(), x)
    assert torch.equal(x.grad, expected)


@pytest.mark.parametrize("name", DIFFERENTIABLE | SCALING)
@pytest.mark.long(when=lambda name: name.startswith(("pad_", "im2col")))
def test_one_graph_serves_every_size(name):
    torch.compiler.reset()
    function = (DIFFERENTIABLE | SCALING)[name]
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for turn, size in enumerate([(5, 7), (30, 41)]):
        x = torch.randn(2, 4, *size, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            y = compiled(x)
        expected = function(x)
        assert torch.equal(y, expected)
        gradients = (torch.autograd.grad(result, x, y.detach())[0] for result in (y, expected))
        torch.testing.assert_close(*gradients)


@pytest.mark.long
def test_the_default_compiler(place):
    def function(x):
        return rs.normalize(rs.flip(rs.transpose(x + 1, (0, 2, 3, 1)), 1) * 2, std=255, mean=0.3)

    x = torch.randn(2, 4, 50, 60, device=place)
    assert torch.equal(torch.compile(function, fullgraph=True)(x), function(x))


def test_plans_run_outside_the_graph():
    x = torch.randn(200, 300)
    plan = rs.kernels.Transpose().configure(rs.TensorInfo.of(x))

    def function(x):
        return rs.pad(plan.run(x + 1), 2, "reflect") + rs.tile(x, 1)[0, 0]

    compiled = torch.compile(function, backend="eager")
    for _ in range(2):
        assert torch.equal(compiled(x.normal_()), function(x))


@pytest.mark.parametrize(
    "function", [lambda x: rs.col2im(x, (2, 2), groups=2), lambda x: rs.copy(x, order="K")]
)
def test_bad_arguments_are_refused_under_the_compiler(function):
    with pytest.raises(rs.ValidationError):
        torch.compile(function, backend="eager")(torch.ones(3, 4, 2))


def test_a_numpy_fill_with_a_gradient():
    x = torch.zeros(1, 1, 1, 1, requires_grad=True)
    assert rs.im2col(x, 3, padding=1, fill=np.float32(2)).sum() == 16


TRACERS = {
    "jit": torch.jit.trace,
    "make_fx": lambda function, x: make_fx(function)(x),
    "pre_dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "symbolic": lambda function, x: make_fx(function, tracing_mode="symbolic")(x),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [8, 200])
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_records_a_call_or_refuses_it(tracer, side, jit):
    (x, y), trace = torch.rand(2, side, side), TRACERS[tracer]
    plan, out = rs.kernels.Transpose().configure(rs.TensorInfo.of(x)), torch.empty(side, side)
    for function in (
        lambda x: rs.transpose(x) + 1,
        lambda x: rs.pad(x, 1),
        lambda x: rs.copy(x * 500, dtype=torch.float8_e4m3fn).float().nan_to_num(),
    ):
        function(x), function(x)
        assert torch.equal(trace(function, x)(y), function(y))
    for unrecorded in (lambda x: rs.copy(x, out=out), lambda x: plan.run(x)):
        unrecorded(x), unrecorded(x)
        with pytest.raises(rs.ValidationError, match="trace"):
            trace(unrecorded, x)


def test_other_dispatch_modes():
    x = torch.rand(200, 200)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert rs.reshape(x, -1).shape == (40_000,)
        assert rs.pad(x, 1).shape == (202, 202)
    with FlopCounterMode(display=False):
        turned, padded = rs.transpose(x), rs.pad(x, 1)
    assert torch.equal(turned, x.T)
    assert torch.equal(padded[1:-1, 1:-1], x)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", DIFFERENTIABLE | SCALING)
def test_transforms_and_meta_tensors(name):
    function, batch = (DIFFERENTIABLE | SCALING)[name], torch.randn(3, 2, 4, 3, 2)
    x, expected = batch[0].clone().requires_grad_(), torch.stack([function(x) for x in batch])
    assert torch.equal(torch.vmap(function)(batch), expected)
    assert torch.equal(torch.func.functionalize(function)(batch[0]), expected[0])
    gradient = torch.func.grad(lambda x: function(x).square().sum())(batch[0])
    torch.testing.assert_close(gradient, torch.autograd.grad(function(x).square().sum(), x)[0])
    outline = function(batch[0].to("meta"))
    assert (outline.shape, outline.dtype, outline.is_meta) == (
        expected.shape[1:],
        expected.dtype,
        True,
    )


def test_a_captured_tensor_under_functionalize(jit):
    captured = torch.randn(4, 128, 96)
    rs.copy(captured), rs.copy(captured)
    result = torch.func.functionalize(lambda x: rs.copy(captured) + x)(captured)
    assert torch.equal(result, 2 * captured)


class Block(torch.nn.Module):
    def forward(self, x):
        parts = rs.rearrange(x, "b (h p) (w q) c -> (b h w) (p q) c", p=2, q=2)
        return rs.normalize(rs.pad(parts.relu(), [(0, 0), (1, 0), (0, 0)]), std=3)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_has_only_pytorch_s_operators(strict):
    dynamic = {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(
        Block(), (torch.randn(3, 4, 6, 5),), dynamic_shapes=dynamic, strict=strict
    )
    targets = [str(node.target) for node in program.graph.nodes]
    assert "aten.relu.default" in targets
    assert not any("restride" in target for target in targets)
    x = torch.randn(7, 4, 6, 5)
    assert torch.equal(program.module()(x), Block()(x))
