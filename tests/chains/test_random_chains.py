"""Random chains have the bits of the same steps in NumPy, on every route."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

import restride as rs
from tests.support import internals
from tests.support.arrays import DENSE, assert_same, layouts, raw
from tests.support.devices import Device

from .random_chains import RandomChain, arithmetic, cast, values

seeds = st.integers(0, 1 << 32)


def check(device, chain, out_layout=DENSE):
    def compute(x, out=None):
        y = chain(rs.lazy(x))
        assert isinstance(y, rs.Lazy), chain
        assert (y.shape, y.dtype) == (chain.expected.shape, chain.expected.dtype), chain
        return y.compute(out)

    # A compiler may fold a negation into the next step, and a GPU makes NaNs of its own.
    any_nan = device.name != "cpu" or "negative" in repr(chain)
    try:
        device.check(compute, chain.x, chain.expected, out_layout, any_nan=any_nan)
    except AssertionError as error:
        raise AssertionError(f"{error}\n{chain}") from error


def drawn(seed, **options):
    random = Random(seed)
    return RandomChain(random, random.randint(1, 7), **options)


def drawn_for(device, seed):
    """An array on a device is not NumPy's, so the steps that compute first do not apply to it."""
    while device.name != "cpu" and not (chain := drawn(seed)).stays_lazy_on_a_device():
        seed += 1
    return drawn(seed) if device.name == "cpu" else chain


@given(seed=seeds, data=st.data())
def test_on_each_device(device, seed, data):
    note(chain := drawn_for(device, seed))
    check(device, chain, data.draw(layouts(chain.expected.ndim)))


@pytest.mark.parametrize("first", [0, pytest.param(1000, marks=pytest.mark.long)])
@pytest.mark.parametrize("route", ["line", "reference", "generated"])
def test_many_chains(monkeypatch, route, first):
    """The reference runs the composed moves, and needs no compiler, so it can take many."""
    rs.set_jit("always" if route == "generated" else "never")
    if route == "reference":
        internals.make_library_decline(monkeypatch)
    for seed in range(first, first + (60 if route == "generated" else 400) * (1 + 2 * (first > 0))):
        check(Device(), drawn(seed))


def test_the_default_mode_takes_a_chain_through_each_route(rates):
    internals.load_native_entry(np.zeros(1))
    seen = set()
    for seed in range(12):
        x = values(Random(seed), (40, 30, 12), "u1")
        chain = RandomChain(Random(seed), 3, x=x)
        for _ in range(60):
            seen |= set(internals.routes_of(lambda: check(Device(), chain)))  # noqa: B023
            rates.line *= 1.5
        rates.line = 1.0
    assert seen >= {"line", "examined", "planned"} | (
        {"native"} if internals.has_native_entry() else set()
    )


@given(seed=seeds)
def test_every_step_is_rounded(device, seed):
    random = Random(seed)
    x = values(random, (5, 67), random.choice(["u1", "i2", "f2", "f4"]))
    chain = RandomChain(random, 6, [arithmetic, arithmetic, cast], x)
    if device.name == "cpu" or chain.stays_lazy_on_a_device():
        check(device, chain)


@given(seed=seeds)
def test_out_may_overlap_the_input(jit, seed):
    chain = drawn(seed)
    size = max(chain.x.nbytes, chain.expected.nbytes)
    memory = np.zeros(size + 8, "u1")
    x = np.ndarray(chain.x.shape, chain.x.dtype, memory)
    raw(x)[...] = raw(chain.x)
    out = np.ndarray(chain.expected.shape, chain.expected.dtype, memory, 8)
    assert chain(rs.lazy(x)).compute(out) is out
    np.testing.assert_array_equal(*[own.astype("f8") for own in (out, chain.expected)])


def test_out_may_be_an_operand(jit):
    x, mean = values(Random(0), (30, 30), "i2"), values(Random(1), (30, 30), "i2")
    expected = (x - mean).T
    assert_same((rs.lazy(x) - mean).T.compute(mean), expected)


@pytest.mark.parametrize("count", [7, 12, 13, 30])
def test_more_parameters_than_one_pass_takes(device, count):
    operands = [values(Random(at), (9, 1) if at % 3 else (9, 37), "i2") for at in range(count)]

    def steps(x):
        x = np.pad(x, ((0, 0), (2, 0)), constant_values=3)
        for at, operand in enumerate(operands):
            x = x * operand if at % 2 else operand - x
        return x.T

    x = values(Random(0), (9, 35), "u1")
    device.check(lambda x, out=None: steps(rs.lazy(x)).compute(out), x, steps(x))
    assert steps(rs.lazy(x)).explain().startswith(f"{-(-count // 12)} pass")


def test_the_chains_have_every_kind_of_step():
    names = {step[0] for seed in range(400) for step in drawn(seed).steps}
    wanted = "index,pad,roll,take,array index,stack,astype,clip,rint,iadd,reflected sub,rs.fold"
    assert names >= set(wanted.split(","))
    assert any(not drawn(seed).expected.size for seed in range(400))
