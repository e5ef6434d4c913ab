"""`restride.einops` agrees with einops in value, in being a view, and in its errors."""

import copy
import pickle
from math import prod

import einops
import numpy as np
import pytest
import torch
from einops.layers import torch as their_layers
from hypothesis import given, settings
from hypothesis import strategies as st

import restride as rs
import restride.einops as ours
from restride.einops.layers.torch import Rearrange
from tests.support import internals


@st.composite
def cases(draw):
    """A function's name, a pattern, an input's shape and the sizes. A few do not fit."""
    name = draw(st.sampled_from(["rearrange", "repeat"]))
    extents = {
        axis: draw(st.sampled_from([1, 2, 2, 3, 5])) for axis in "abcd"[: draw(st.integers(0, 4))]
    }
    left, right, sizes = list(extents), list(extents), {}
    if name == "repeat":
        right += draw(st.lists(st.sampled_from(["2", "3", "r"]), max_size=2, unique=True))
        sizes = {"r": draw(st.sampled_from([1, 2, 4, 0]))} if "r" in right else {}
    if draw(st.booleans()):
        left.insert(draw(st.integers(0, len(left))), "...")
        right.append("...")
    right = draw(st.just(right) | st.permutations(right))

    def grouped(axes, is_left):
        groups = []
        for axis in axes:
            may_join = groups and not (is_left and "..." in (axis, *groups[-1]))
            if may_join and draw(st.booleans()):
                groups[-1].append(axis)
            else:
                groups.append([axis])
        if draw(st.integers(0, 3)) == 3:
            groups.insert(draw(st.integers(0, len(groups))), draw(st.sampled_from([[], ["1"]]))[:])
        return groups

    left, right, shape = grouped(left, True), grouped(right, False), []
    for group in left:
        if group == ["..."]:
            shape += draw(st.lists(st.sampled_from([1, 2, 3, 3, 0]), max_size=2))
        else:
            shape.append(prod(extents.get(axis, 1) for axis in group))
            sizes |= {axis: extents[axis] for axis in group[1:]}
    pattern = " -> ".join(
        " ".join(g[0] if len(g) == 1 else f"({' '.join(g)})" for g in side)
        for side in (left, right)
    )
    fault = draw(st.integers(0, 24))
    pattern = {21: pattern + " z", 22: "z " + pattern}.get(fault, pattern)
    sizes = {23: {}, 24: dict.fromkeys(sizes, 7)}.get(fault, sizes)
    return name, pattern, tuple(shape), sizes


def outcome(function, *arguments, **sizes):
    try:
        return function(*arguments, **sizes)
    except Exception as error:
        return error


@pytest.mark.parametrize("library", ["numpy", "torch"])
@settings(max_examples=4 * settings().max_examples)
@given(cases(), st.data())
def test_generated_patterns(library, case, data):
    name, pattern, shape, sizes = case
    rs.set_jit("always" if data.draw(st.integers(0, 4)) == 4 else "never")
    order = data.draw(st.just(list(range(len(shape)))) | st.permutations(range(len(shape))))
    whole = np.arange(2 * prod(shape), dtype="f4").reshape(2, *[shape[axis] for axis in order])
    if data.draw(st.booleans()):
        whole = np.moveaxis(np.moveaxis(whole, 0, -1).copy(), -1, 0)
    x = whole[0, ...].transpose(np.argsort(order))
    given_x = torch.from_numpy(x) if library == "torch" else x
    if shape and data.draw(st.integers(0, 3)) == 3:
        given_x = [given_x[at, ...] for at in range(shape[0])]
    got, expected = (outcome(getattr(m, name), given_x, pattern, **sizes) for m in (ours, einops))
    assert type(got) is type(expected)
    if isinstance(expected, Exception):
        assert str(got) == str(expected)
        return
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.shape, got.dtype, got.tolist()) == (
        expected.shape,
        expected.dtype,
        expected.tolist(),
    )
    assert np.shares_memory(got, whole) == np.shares_memory(expected, whole)
    assert got.flags.writeable == expected.flags.writeable


@pytest.mark.parametrize(("pattern", "shape"), [("() -> 2", (1,)), ("1 1 -> 2 3", (1, 1))])
def test_repeating_an_array_that_has_only_unit_axes(pattern, shape):
    x = np.ones(shape)
    assert ours.repeat(x, pattern).tolist() == einops.repeat(x, pattern).tolist()


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_copy_is_one_generated_move_and_a_view_is_none(convert, monkeypatch):
    move_counts = internals.watch(monkeypatch, "generated moves run")
    x = convert(np.random.default_rng(0).random((4, 6, 32, 50), "f4"))
    for name, given_x, pattern, count in [
        ("rearrange", x, "b c h w -> b c (h w)", 0),
        ("rearrange", x, "b c h w -> w h c b", 0),
        ("rearrange", x, "b c h w -> b (h w c)", 1),
        ("rearrange", list(x), "b c h w -> h (b w) c", 1),
        ("repeat", x, "b c h w -> b (c 2) w h", 1),
    ]:
        move_counts.clear()
        assert (
            getattr(ours, name)(given_x, pattern) == getattr(einops, name)(given_x, pattern)
        ).all()
        assert move_counts == [1] * count


def test_what_restride_does_not_serve_goes_to_einops():
    import jax

    masked = np.ma.masked_less(np.arange(6).reshape(2, 3), 2)
    assert ours.rearrange(masked, "a b -> (b a)").mask.tolist() == [1, 0, 1, 0, 0, 0]
    assert jax.jit(lambda x: ours.repeat(x, "a -> (a 2)"))(np.arange(2)).tolist() == [0, 0, 1, 1]
    mixed = [np.ones((2, 2), "u1"), np.ones((2, 2), "f4")]
    assert ours.rearrange(mixed, "n a b -> (b n) a").dtype == "f4"
    others = set(einops.__all__) - {"rearrange", "repeat"}
    assert "reduce" in others
    for name in others:
        assert getattr(ours, name) is getattr(einops, name)


def test_gradients(jit):
    x = torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: ours.rearrange(x, "a b c -> (c a) b"), x)
    assert torch.autograd.gradcheck(lambda x: ours.repeat(x, "a b c -> (c 2) a b"), x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_the_layer_is_copied_compiled_scripted_and_traced():
    pattern, x = "b c (h p) w -> b (h w) (p c)", torch.randn(2, 3, 8, 5)
    model, expected = (
        torch.nn.Sequential(Rearrange(pattern, p=2)),
        their_layers.Rearrange(pattern, p=2)(x),
    )
    for variant in (
        model,
        pickle.loads(pickle.dumps(model)),
        torch.compile(model, fullgraph=True, backend="aot_eager"),
        torch.jit.script(copy.deepcopy(model)),
        torch.jit.trace(model, torch.randn(1, 3, 4, 2)),
    ):
        assert torch.equal(variant(x), expected)
    with pytest.raises(ours.EinopsError):
        Rearrange("a b -> a")
