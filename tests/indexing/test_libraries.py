"""The indexing functions under autograd, compilers and transforms, against each library's own."""

import dask.array
import numpy as np
import pytest
import torch

import restride as rs

PICKS = torch.tensor([[3, 0], [-1, 3]])
ALONG = torch.tensor([[[1, 0, 1]], [[2, 2, -1]]])
# Each is restride's line and PyTorch's, for an input of shape (2, 4, 3).
LINES = {
    "take": (lambda x: rs.take(x, PICKS, 1), lambda x: x[:, PICKS]),
    "take flat": (lambda x: rs.take(x.mT, [5, -1, 5]), lambda x: x.mT.flatten()[[5, -1, 5]]),
    "take a range": (lambda x: rs.take(x, range(3, 0, -2), 1), lambda x: x[:, [3, 1]]),
    "take wrap": (lambda x: rs.take(x, PICKS * 5, 2, mode="wrap"), lambda x: x[..., PICKS * 5 % 3]),
    "take clip": (
        lambda x: rs.take(x, PICKS.int(), 0, mode="clip"),
        lambda x: x[PICKS.clamp(0, 1)],
    ),
    "take along": (
        lambda x: rs.take_along_axis(x, ALONG),
        lambda x: x.take_along_dim(ALONG % 3, 2),
    ),
    "take along a broadcast": (
        lambda x: rs.take_along_axis(x[:1], ALONG, 1),
        lambda x: x[:1].take_along_dim(ALONG % 4, 1),
    ),
    "roll": (lambda x: rs.roll(x, (1, -2), (1, 2)), lambda x: x.roll((1, -2), (1, 2))),
    "roll flat": (lambda x: rs.roll(x.mT, 5), lambda x: x.mT.roll(5)),
    "repeat": (lambda x: rs.repeat(x, 3, 1), lambda x: x.repeat_interleave(3, 1)),
    "repeat each": (lambda x: rs.repeat(x, [2, 0, 1], -1), lambda x: x[..., [0, 0, 2]]),
    "split": (lambda x: rs.split(x, axis=1, sizes=[1, 3])[1], lambda x: x[:, 1:]),
    "split with overlap": (
        lambda x: sum(rs.split(x, [3, 1], 1)[::2]),
        lambda x: x[:, :3] + x[:, 1:],
    ),
    "unstack": (lambda x: rs.unstack(x, 1, dtype="float32")[2], lambda x: x[:, 2].float()),
}


def result_and_gradient(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    (y * torch.arange(y.numel()).view(y.shape)).sum().backward()
    return y.detach(), x.grad


@pytest.mark.parametrize("name", LINES)
def test_gradients(jit, name):
    ours, theirs = LINES[name]
    x = torch.randn(2, 4, 3, dtype=torch.float64)
    for _ in range(3):  # A repeated call takes a shorter path.
        torch.testing.assert_close(result_and_gradient(ours, x), result_and_gradient(theirs, x))
    if name != "unstack":
        assert torch.autograd.gradgradcheck(
            lambda x: ours(x) ** 2, x.requires_grad_(), fast_mode=True
        )


def test_indices_may_change_before_the_backward_pass(jit):
    for indices in (torch.tensor([2, 2, 0]), np.array([2, 2, 0]), [2, 2, 0]):
        x = torch.zeros(3, requires_grad=True)
        y = rs.take(x, indices)
        indices[0] = 1
        y.sum().backward()
        assert x.grad.tolist() == [1, 0, 2]


def test_one_graph_holds_them_all():
    def both(side):
        return lambda x: torch.cat([pair[side](x).flatten() for pair in LINES.values()])

    compiled = torch.compile(both(0), fullgraph=True, backend="aot_eager")
    x = torch.randn(2, 4, 3)
    torch.testing.assert_close(result_and_gradient(compiled, x), result_and_gradient(both(1), x))
    batch = torch.randn(5, 2, 4, 3)
    assert torch.equal(torch.vmap(both(0))(batch), torch.stack(list(map(both(1), batch))))


def test_dynamic_shapes_and_new_indices_keep_one_graph():
    def function(x, indices):
        first, second = rs.split(rs.roll(rs.take(x, indices, 0), x.shape[1] // 2, 1), [2], 1)
        return rs.repeat(first, 2, 0).sum() + rs.take_along_axis(second, indices[:, None] * 0).sum()

    graphs = []
    compiled = torch.compile(
        function,
        fullgraph=True,
        dynamic=True,
        backend=lambda graph, _: graphs.append(graph) or graph,
    )
    for rows, columns, count in [(5, 6, 4), (9, 11, 7), (6, 7, 20)]:
        x, indices = torch.randn(rows, columns), torch.randint(-rows, rows, (count,))
        rolled = x[indices].roll(columns // 2, 1)
        torch.testing.assert_close(
            compiled(x, indices), 2 * rolled[:, :2].sum() + rolled[:, 2].sum()
        )
    assert len(graphs) == 1


def test_a_graph_never_wraps_a_bad_index():
    compiled = torch.compile(rs.take, fullgraph=True, backend="aot_eager")
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        compiled(torch.arange(4.0), torch.tensor([-5]))


def test_what_pytorch_cannot_do_exactly_is_one_operator():
    def function(x, indices, counts):
        return rs.repeat(rs.take(x, indices, 0, dtype=torch.float8_e4m3fn), counts, 0).float()

    x, counts = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([1, 2])
    compiled = torch.compile(function, backend="aot_eager")
    assert compiled(x, torch.tensor([2, 0]), counts).tolist() == [3, 1, 1]


def test_bad_tensor_indices(jit):
    x, out = torch.arange(6.0), torch.zeros(2)
    for indices, message in [
        (torch.tensor([0, -7]), r"indices\[1\] is -7"),
        (torch.tensor([0, -1]).view(torch.uint64), r"indices\[1\] is 18446744073709551615"),
        (torch.tensor([True, False]), "for a mask"),
        (torch.zeros(2), "is float32"),
    ]:
        with pytest.raises(rs.ValidationError, match=message):
            rs.take(x, indices, out=out)
    assert not out.any()


@pytest.mark.parametrize("mode", ["auto", "always", "never"])
@pytest.mark.parametrize("dtype", [None, torch.float16, torch.int8])
def test_repeat_with_a_count_for_each_element_is_followed(mode, dtype):
    rs.set_jit(mode)
    counts, x = [1, 2, 0, 3], torch.arange(8.0).reshape(2, 4)
    expected = x.repeat_interleave(torch.tensor(counts), 1).to(dtype)

    def line(row):
        return rs.repeat(row, counts, dtype=dtype)

    shaped = line(x[0].to("meta"))
    assert (shaped.device.type, shaped.shape, shaped.dtype) == ("meta", (6,), expected.dtype)
    torch.testing.assert_close(torch.vmap(line)(x), expected, rtol=0, atol=0)


def test_jax():
    import jax
    import jax.numpy as jnp

    def function(xp, x, indices):
        parts = [
            xp.take(x, indices, 1),
            xp.take(x, indices * 7, 0, mode="wrap"),
            xp.take_along_axis(x, indices[:, None], 1),
            xp.roll(x, (1, 2), (0, 1)),
            xp.repeat(x, 2, 0),
            xp.repeat(x, np.array([2, 0, 1]), 0),
            xp.split(x, [1], 1)[1],
        ]
        return sum((part * jnp.arange(part.size).reshape(part.shape)).sum() for part in parts)

    x, indices = jnp.arange(12.0).reshape(3, 4), jnp.array([3, -1, 0])
    expected = jax.jit(jax.value_and_grad(lambda *a: function(jnp, *a)))(x, indices)
    got = jax.jit(jax.value_and_grad(lambda *a: function(rs, *a)))(x, indices)
    assert got[0] == expected[0] == function(rs, x, indices)
    assert (got[1] == expected[1]).all()
    narrowed = jax.grad(lambda x: rs.take(x, indices, 1, dtype="bfloat16").astype("f4").sum())
    assert narrowed(x)[0].tolist() == [1, 0, 0, 2]
    with pytest.raises(Exception, match=r"indices\[0\] is 12"):
        jax.jit(rs.take)(x, indices * 4).block_until_ready()


@pytest.mark.parametrize(
    "line",
    [
        lambda xp, x: xp.roll(x, (1, -3), (0, 1)),
        lambda xp, x: xp.roll(x, 11),
        lambda xp, x: xp.split(x, [5], 1)[1],
        lambda xp, x: xp.take(x, [[5, -1], [0, 5]], 0),
        lambda xp, x: xp.take(x, 50, mode="wrap"),
        lambda xp, x: xp.take(x, np.zeros(0, int), 1),
        lambda xp, x: xp.repeat(x, 3, 1),
        lambda xp, x: xp.repeat(x, 0),
        lambda xp, x: xp.repeat(x, [0, 0, 0, 2, 1, 4], 0),
    ],
)
def test_dask(line):
    x = np.arange(48).reshape(6, 8)
    lazy, expected = line(rs, dask.array.from_array(x, 3)), line(np, x)
    assert lazy.shape == expected.shape
    assert lazy.compute().tolist() == expected.tolist()


def test_what_dask_refuses():
    lazy = dask.array.from_array(np.arange(6), 3)
    with pytest.raises(IndexError, match=r"take: indices\[1\] is 6"):
        rs.take(lazy, [0, 6])
    with pytest.raises(TypeError, match="indices is a lazy Dask Array"):
        rs.take(lazy, lazy)
    with pytest.raises(TypeError, match="a Dask array is taken only"):
        rs.take_along_axis(lazy, np.array([0]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pick", [rs.take, rs.take_along_axis])
def test_jit_trace_between_real_calls(pick, jit):
    x, indices = torch.rand(300), torch.arange(100)
    for _ in range(2):
        assert torch.equal(pick(x, indices, 0), x[indices])
        traced = torch.jit.trace(lambda x, indices: pick(x, indices, 0), (x, indices))
        assert torch.equal(traced(x + 1, -indices), x[-indices] + 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("width", [2, 9000])
def test_jit_trace_of_pad_stack_serves_new_lengths(width, jit):
    x = torch.rand(9, width)
    traced = torch.jit.trace(lambda *items: rs.pad_stack(items, fill=2), (x[:5], x[:3]))
    for items in [(x[1:6], x[4:7]), (x[:2], x), (x, x[:1])]:
        assert torch.equal(traced(*items), rs.pad_stack(items, fill=2))
