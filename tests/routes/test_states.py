"""What a call does under a state of PyTorch's never depends on the calls before it."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import restride as rs
from tests.support import internals

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
INDICES, STD = torch.tensor([2, 0, -1]), torch.tensor([2.0, 4.0, 8.0])
# Each of restride's calls, and the same in PyTorch.
CALLS = {
    "transpose": (lambda x: rs.transpose(x, (2, 0, 1)), lambda x: x.permute(2, 0, 1)),
    "copy": (lambda x: rs.copy(x, dtype="float64"), lambda x: x.double()),
    "flip": (lambda x: rs.flip(x, 1), lambda x: x.flip(1)),
    "roll": (lambda x: rs.roll(x, -3, 1), lambda x: x.roll(-3, 1)),
    "repeat": (lambda x: rs.repeat(x, 2, 1), lambda x: x.repeat_interleave(2, 1)),
    "concat": (lambda x: rs.concat([x, x], 1), lambda x: torch.cat([x, x], 1)),
    "stack": (lambda x: rs.stack([x, x]), lambda x: torch.stack([x, x])),
    "pad": (lambda x: rs.pad(x, 1), lambda x: torch.constant_pad_nd(x, [1] * 6, 0)),
    "split": (lambda x: rs.split(x, [1], 0)[1], lambda x: x[1:]),
    "take": (lambda x: rs.take(x, INDICES, 1), lambda x: x[:, INDICES]),
    "normalize": (lambda x: rs.normalize(x, std=STD, axis=0), lambda x: x / STD[:, None, None]),
    "pad_stack": (
        lambda x: rs.pad_stack([x[0], x[1, 2:]], side="left"),
        lambda x: torch.stack([x[0], torch.constant_pad_nd(x[1, 2:], [0, 0, 2, 0], 0)]),
    ),
}
each_call = pytest.mark.parametrize("name", CALLS)


def sample(rows=8, dtype=torch.float32):
    return torch.arange(3.0 * rows * 5).reshape(3, rows, 5).to(dtype)


@pytest.fixture(params=["cold", "library", "bought", "generated"])
def warm(request, monkeypatch):
    """Repeats a call until it takes one route."""
    rs.set_jit({"library": "never", "generated": "always"}.get(request.param, "auto"))
    internals.forget_plans()
    if request.param == "bought":
        internals.buy_at_once(monkeypatch)

    def repeat(call, x):
        for _ in range({"cold": 0, "bought": 100}.get(request.param, 6)):
            call(x)

    repeat.route = request.param
    yield repeat
    internals.forget_plans()


@each_call
def test_a_trace_is_the_same_after_any_calls(name, warm):
    ours, theirs = CALLS[name]
    x, other = sample(), sample(11)
    warm(ours, x)
    if warm.route == "bought" and name in ("roll", "flip", "concat"):
        assert internals.route_of(lambda: ours(x)) == "native"
    traced, code = torch.jit.trace(ours, x), make_fx(ours)(x).code
    assert torch.equal(traced(other), theirs(other))
    assert torch.equal(make_fx(ours, pre_dispatch=True)(x)(x + 1), theirs(x + 1))
    rs.set_jit("never" if rs.get_jit() == "always" else "always")
    assert make_fx(ours)(x).code == code


@each_call
def test_a_first_call_that_is_looked_at_traces(name):
    rs.set_jit("auto")
    internals.forget_plans()
    (ours, theirs), x = CALLS[name], sample(1 << 11 if name in ("concat", "stack") else 3 << 10)
    assert torch.equal(torch.jit.trace(ours, x)(x + 1), theirs(x + 1))


@each_call
def test_transforms_after_any_calls(name, warm):
    (ours, theirs), x = CALLS[name], sample()
    warm(ours, x)
    batch = torch.stack([x, -x])
    assert torch.equal(torch.vmap(ours)(batch), torch.vmap(theirs)(batch))
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(ours(forward_ad.make_dual(x, x + 1))).tangent
    assert torch.equal(tangent, theirs(x + 1))
    x.requires_grad_()
    assert torch.equal(*[torch.autograd.grad(f(x).square().sum(), x)[0] for f in (ours, theirs)])


class default_float64:
    def __enter__(self):
        torch.set_default_dtype(torch.float64)

    def __exit__(self, *_):
        torch.set_default_dtype(torch.float32)


STATES = {
    "inference": torch.inference_mode,
    "no gradients": torch.no_grad,
    "autocast": partial(torch.autocast, "cpu", torch.bfloat16),
    "default device": partial(torch.device, "meta"),
    "default dtype": default_float64,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@each_call
def test_into_and_out_of_each_state(name, dtype, warm):
    (ours, theirs), x = CALLS[name], sample(dtype=dtype)
    expected = theirs(x)
    for state in STATES.values():
        for before, after in [(nullcontext, state), (state, nullcontext)]:
            internals.forget_plans()
            with before():
                warm(ours, x)
            with after():
                y = ours(x)
                assert y.is_inference() == torch.is_inference_mode_enabled()
            assert (y.dtype, y.device) == (expected.dtype, x.device)
            assert torch.equal(y, expected)


@pytest.mark.parametrize("is_selective", [False, True])
@pytest.mark.parametrize("modes", [("auto", "always"), ("always", "never")])
@each_call
def test_a_checkpoint_may_recompute_on_another_route(name, modes, is_selective):
    (ours, theirs), x = CALLS[name], sample().requires_grad_()
    contexts = partial(create_selective_checkpoint_contexts, [torch.ops.aten.sin.default])
    options = {"context_fn": contexts} if is_selective else {}
    rs.set_jit(modes[0])
    y = checkpoint(lambda x: ours(x.sin()).square(), x, use_reentrant=False, **options)
    rs.set_jit(modes[1])
    expected = theirs(x.sin()).square()
    assert torch.allclose(*[torch.autograd.grad(own.sum(), x)[0] for own in (y, expected)])


@pytest.mark.usefixtures("mode")
def test_a_checkpoint_still_refuses_a_parameter_that_needs_a_gradient():
    x, mean = sample().requires_grad_(), torch.zeros(5, requires_grad=True)
    with pytest.raises(rs.ValidationError, match="mean needs a gradient"):
        checkpoint(lambda x: rs.normalize(x, mean=mean), x, use_reentrant=False)
