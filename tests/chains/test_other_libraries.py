"""Chains on tensors, and on arrays that something follows."""

import einops
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import restride as rs
import restride.einops
from tests.support import internals

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)

STEPS = {
    "prepare": lambda x, mean: (
        (x[2:9].flip(2).permute(2, 0, 1).float() / 255 - mean) / mean
    ).half(),
    "in place": lambda x, mean: x.permute(2, 0, 1).to(torch.float32).__isub__(mean.double()),
    "reflected": lambda x, mean: 2 - mean * (3 / (x.permute(2, 0, 1) + 1)),
    "reflected tensors": lambda x, mean: mean - mean / (mean + x.permute(2, 0, 1)),
    "halves": lambda x, mean: (x.half() * 0.1 + 0.3).to(dtype=torch.bfloat16) / 7,
    "promotion": lambda x, mean: (x * 3 + mean[0, 0, 0].double()).unsqueeze(0).squeeze(1),
    "integers wrap": lambda x, mean: -(x * 7).transpose(0, 1).contiguous() + 200,
    "clamp": lambda x, mean: (x * 1.5).round().clamp(min=3).clamp(0, 255).to(torch.uint8).mT,
    "indices": lambda x, mean: (x + 1)[0, :, torch.tensor([2, 0])].reshape(-1, 4)[[1, -1]],
    "keywords": lambda x, mean: (
        (x.permute(dims=(2, 0, 1)).transpose(dim0=0, dim1=1).swapaxes(axis0=0, axis1=2))
        .unsqueeze(axis=0)[None]
        .squeeze(0, 1)
    ),
    "flip": lambda x, mean: (x * 2).flip(0, 1).flip(dims=[2])[None, 1:, ::2],
}


def photo(device="cpu"):
    seeded = torch.Generator().manual_seed(0)
    return torch.randint(0, 255, (11, 14, 3), generator=seeded, dtype=torch.uint8).to(device)


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("name", STEPS)
def test_a_tensor_s_chain_has_the_bits_of_pytorch_on_the_cpu(jit, where, name):
    expected, chain = STEPS[name](photo(), MEAN), STEPS[name](rs.lazy(photo(where)), MEAN.to(where))
    assert (chain.shape, chain.dtype) == (expected.shape, expected.dtype)
    y = chain.compute()
    assert y.device == chain.device
    assert y.device.type == where
    assert y.is_contiguous()
    assert torch.equal(y.cpu(), expected)
    out = torch.zeros_like(y)
    assert chain.compute(out) is out
    assert torch.equal(out, y)


@pytest.mark.parametrize("where", DEVICES)
def test_numpy_s_steps_take_a_tensor(jit, where):
    def steps(x):
        x = np.pad(np.rot90(x[::-2, :, ::-1]), 1, "edge")
        x = np.minimum(np.stack([x, x * 2]), 100).astype(np.float32) - np.float32([1, 2, 3, 4, 5])
        return x.transpose(0, 3, 1, 2)

    y = steps(rs.lazy(photo(where))).compute()
    assert torch.equal(y.cpu(), torch.from_numpy(steps(photo().numpy())))


def test_a_tensor_s_chain_is_generated_in_one_pass():
    chain = STEPS["prepare"](rs.lazy(photo()), MEAN)
    assert chain.explain().startswith("1 pass")
    assert internals.generates(chain.compute)


def test_all_else_gives_pytorch_s_own_result():
    x, chain = photo() / 2, rs.lazy(photo()) / 2
    for function in (
        lambda x: x.sum(0),
        lambda x: x.sort()[0],
        lambda x: x.to("cpu", torch.int32),
        lambda x: x.view(x.size(0), -1),
        lambda x: x**2,
        lambda x: torch.cat([x, x]),
        lambda x: torch.sub(x, 1, alpha=2),
        lambda x: torch.nn.functional.pad(x, (1, 1)),
        lambda x: torch.ones(2, 1, 1, 1) + x,
        lambda x: torch.ones(11, 14, 3).add_(x),
        lambda x: x[torch.ones(11, dtype=torch.bool)],
    ):
        y = function(chain)
        assert type(y) is torch.Tensor
        assert torch.equal(y, function(x))
    assert (chain.size, chain.size(), np.asarray(chain).tolist()) == (462, x.size(), x.tolist())
    for write in (lambda: chain.div_(2), lambda: torch.add(x, 1, out=chain)):
        with pytest.raises(rs.ValidationError, match="cannot be written to"):
            write()


def model(x, wrap):
    y = (wrap(x)[1:, ::2].flip(0).permute(2, 0, 1) * 2 - MEAN).clamp(0, 300).reshape(3, -1).half()
    y = rs.stack([MEAN[:, 0] - y, rs.roll(y, 1, 0).float()])
    return y.compute() if isinstance(y, rs.Lazy) else y


@pytest.mark.parametrize(
    "step",
    [
        lambda x: torch.tensor(0.1) * x.to(torch.bfloat16),
        lambda x: x.to(torch.bfloat16) * torch.tensor(0.1),
        lambda x: torch.tensor(0.1) / x.half(),
        lambda x: x.half() / torch.tensor([3001]),
        lambda x: x.half() / torch.tensor([3001]).expand(3),
        lambda x: x.half() / torch.tensor([3001] * 3),
        lambda x: x.clamp(min=-1),
        lambda x: x.float(memory_format=torch.contiguous_format),
        lambda x: x[[[0, 1], [1, 2]]],
        lambda x: x[[torch.tensor(0), torch.tensor(1)]],
    ],
)
@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
def test_pytorch_s_special_cases(jit, step):
    torch.testing.assert_close(
        rs.lazy(step(rs.lazy(photo()))).compute(), step(photo()), rtol=0, atol=0
    )


@pytest.mark.parametrize("module", [einops, restride.einops])
@pytest.mark.parametrize("x", [photo(), photo().numpy()], ids=["tensor", "numpy"])
def test_einops_takes_a_chain(module, x):
    def moved(x):
        x = module.rearrange([x, x * 2], "n h (w p) c -> (n p) c h w", p=2)
        x, _ = module.pack([x, x[0]], "* c h w")
        return module.rearrange(module.repeat(x, "n c h w -> (n c) (h 2) w"), "n h w -> w (h n)")

    def reduced(x):
        x = module.reduce(x / 2, "h (w 2) c -> c w h", "mean")
        return module.asnumpy(x)

    y = moved(rs.lazy(x))
    assert type(y.compute()) is type(x)
    assert np.array_equal(module.asnumpy(y), moved(x))
    assert np.array_equal(reduced(rs.lazy(x)), reduced(x))
    assert np.array_equal(*[module.einsum(own, "h w c -> c h w") for own in (rs.lazy(x), x)])


def test_an_operand_that_needs_a_gradient_still_gives_a_chain():
    weight = torch.ones(3, requires_grad=True)
    (rs.lazy(photo()) * weight).permute(2, 0, 1).compute().sum().backward()
    assert torch.equal(weight.grad, photo().float().sum((0, 1)))


@pytest.mark.parametrize(
    "trace",
    [
        lambda f, *x: make_fx(f)(*x),
        pytest.param(lambda f, *x: torch.compile(f, backend="eager"), marks=pytest.mark.long),
    ],
    ids=["make_fx", "compile"],
)
@pytest.mark.filterwarnings("ignore:Dynamo detected a call")
def test_a_chain_from_outside_a_trace_goes_on_inside(trace):
    chain = rs.lazy(photo())[:, 1:] * 2

    def finish(rows, term):
        return chain[rows].compute() + (chain + term).compute()[:2]

    traced = trace(finish, torch.tensor([0, 0]), torch.zeros(3))
    for rows, term in (([0, 0], 0.0), ([4, 1], 0.5)):
        x = photo()[:, 1:] * 2
        result = traced(torch.tensor(rows), torch.full((3,), term))
        assert torch.equal(result, x[rows] + (x + term)[:2])


def test_a_compiled_function_may_compute_a_chain_from_outside():
    finish = torch.compile(lambda chain: chain.compute() + 1, backend="eager")
    for x in (photo(), photo() // 2):
        assert torch.equal(finish(rs.lazy(x)[1:] * 2), x[1:] * 2 + 1)


def test_gradients_see_the_steps(jit):
    results = []
    for wrap in (rs.lazy, lambda x: x):
        x, weight = photo().float().requires_grad_(), torch.ones(3, requires_grad=True)
        (model(x, wrap).float().square().sum() + (wrap(photo()) * weight).sum()).backward()
        results.append((x.grad, weight.grad))
    assert all(map(torch.equal, *results))


def test_weights_are_fused_where_no_gradient_is_wanted():
    weight = torch.nn.Parameter(photo().float())
    with torch.no_grad():
        chain = rs.lazy(weight).mT * 2
    assert chain.explain().startswith("1 pass")
    assert not chain.compute().requires_grad


@pytest.mark.parametrize(
    "trace",
    [
        lambda f, x: make_fx(f)(x),
        lambda f, x: torch.compile(f, backend="aot_eager", fullgraph=True),
        lambda f, x: lambda x: torch.vmap(f)(x[None])[0],
    ],
    ids=["make_fx", "compile", "vmap"],
)
def test_tracers_see_the_steps(trace):
    traced = trace(lambda x: model(x, rs.lazy), photo().float())
    for x in (photo().float(), photo().float() / 3):
        assert torch.equal(traced(x), model(x, lambda x: x))


def in_numpy(x):
    x = np.pad(x[1:, :, ::-1], 1, constant_values=3).astype(np.float32)
    x /= 2
    return np.maximum(np.stack([x, x]), 5).transpose(0, 3, 1, 2).reshape(2, -1)


def test_dask_sees_the_steps():
    import dask.array

    x = photo().numpy()
    y = in_numpy(rs.lazy(dask.array.from_array(x, chunks=5))).compute()
    assert isinstance(y, dask.array.Array)
    np.testing.assert_array_equal(y.compute(), in_numpy(x), strict=True)


def test_jax_sees_the_steps():
    import jax

    def steps(x):
        return in_numpy(rs.lazy(x)).compute()

    x = photo().numpy()
    for function in (steps, jax.jit(steps)):
        y = function(jax.numpy.asarray(x))
        assert isinstance(y, jax.Array)
        np.testing.assert_array_equal(y, in_numpy(x), strict=True)
