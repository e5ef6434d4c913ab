"""JAX arrays, and arrays that only speak DLPack."""

import os

import numpy as np
import pytest

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, random_array

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def jax():
    import jax  # Late, as it starts threads that other tests' forks would meet.

    return jax


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request, jax, jit):
    return jax.devices(request.param)[0]


@pytest.mark.parametrize("dtype", ["u1", "bfloat16", "float8_e5m2", "f4"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 4), (300, 500)])
def test_a_result_is_a_dense_jax_array(jax, place, shape, dtype):
    x = random_array(shape, dtype)
    y = rs.transpose(jax.device_put(x, place))
    assert isinstance(y, jax.Array)
    assert y.devices() == {place}
    assert_same(np.asarray(y), x.T)


def test_an_input_in_flight_and_a_result_used_at_once(jax, place):
    ones = jax.device_put(np.ones((1000, 1000), "f4"), place)
    for factor in range(1, 4):
        # On a busy CPU, JAX 0.7.2's own product may use an earlier call's right operand.
        y = rs.dequantize(ones @ ones * factor, ones[0] * 2, axis=0, offset=1.0)
        assert int(y.min()) == int(y.max()) == 2000 * factor + 1
    layers = rs.unstack(rs.stack([ones, 2 * ones], 1), 1)
    assert [float(layer.mean()) for layer in layers] == [1, 2]


def test_what_jax_cannot_take(jax, jit):
    x = jax.numpy.ones((3, 4))
    for call, message in [
        (lambda: rs.copy(x, order="F"), "C order"),
        (lambda: rs.copy(x, dtype="f8"), "one that JAX keeps"),
        (lambda: rs.copy(x, out=x), "immutable"),
        (lambda: rs.copy(jax.random.key(0)), "dtype"),
    ]:
        with pytest.raises(rs.ValidationError, match=message):
            call()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: rs.rearrange([x, -x], "k a (b p) c -> (p k) c a b", p=2),
        lambda x: rs.pad(x, (2, 5), "reflect"),
        lambda x: rs.tile(rs.flip(x, 0), (2, 1)),
        lambda x: rs.fold(rs.unfold(x, 2, padding=1), (5,), 2, padding=1),
        lambda x: rs.normalize(x, divisor=255, mean=[1.0, 2, 3], std=3, axes=(1, 2, 0)),
        lambda x: rs.concat(rs.unstack(x, 1), 1, dtype="float16"),
    ],
)
def test_jit_vmap_and_grad(jax, function):
    import torch

    batch = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype("f4")
    assert_same(np.asarray(jax.jit(function)(batch[0])), function(batch[0]))
    assert_same(np.asarray(jax.vmap(function)(batch)), np.stack([function(x) for x in batch]))
    tensor = torch.from_numpy(batch[0]).requires_grad_()
    (function(tensor) ** 2).sum().backward()
    gradient = jax.grad(lambda x: (function(x) ** 2).sum())(batch[0])
    np.testing.assert_allclose(gradient, tensor.grad, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("side", [3, 300])
def test_a_result_is_placed_and_typed_as_a_copy_would_be(jax, place, side):
    with jax.default_device(place):
        strong, weak = jax.numpy.ones((side, side)), jax.numpy.full((side, side), 2.0)
    on_host = jax.sharding.SingleDeviceSharding(place, memory_kind="pinned_host")
    for x in (strong, weak, jax.device_put(strong, place), jax.device_put(strong, on_host)):
        for y in (rs.transpose(x), rs.pad(x, 1), rs.stack([x, x])):
            assert (y.committed, y.weak_type) == (x.committed, x.weak_type)
            assert (y.devices(), y.sharding.memory_kind) == ({place}, x.sharding.memory_kind)


def test_a_layout_that_is_not_the_default(jax, place, monkeypatch):
    from jax.experimental.layout import Format, Layout

    x = np.arange(200 * 300, dtype="f4").reshape(200, 300)
    turned = jax.device_put(x, Format(Layout((1, 0)), jax.sharding.SingleDeviceSharding(place)))
    assert_same(np.asarray(rs.flip(turned, 0)), x[::-1])
    turned = jax.device_put(x, place)
    # Older releases hid a part of the layout, or all of it.
    internals.hide_jax_layouts(monkeypatch)
    assert_same(np.asarray(rs.flip(turned, 1)), x[:, ::-1])
    with pytest.raises(rs.ValidationError, match="whose layout JAX shows"):
        rs.TensorInfo.of(turned)


class Producer:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="exports are read-only")
def test_a_host_producer_gives_numpy_results():
    x = random_array((200, 300), "f4").copy()[::-1, ::-2]
    assert_same(rs.transpose(Producer(x)), x.T)
    memory = np.zeros(x.shape, "f4")
    out = Producer(memory)
    assert rs.copy(x, out=out) is out
    assert_same(memory, x)


def test_a_producer_that_cannot_export():
    with pytest.raises(rs.ValidationError, match="x is a DLPack array of type Producer"):
        rs.copy(Producer(np.zeros(3, ">f4")))
