"""`pad_stack(side=)`, and the empty lists of a batch."""

import sys
from functools import partial

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, layouts, random_array, raw
from tests.support.devices import Device, OpenClDevice

SIDES = ["right", "left", "both"]


def padded(items, side, shape=None, fill=0):
    row = shape or tuple(np.max([item.shape for item in items], axis=0))
    batch = np.zeros((len(items), *row), items[0].dtype)
    if fill:
        batch[...] = fill
    for into, item in zip(raw(batch), items, strict=True):
        words, place = [side] * len(row) if isinstance(side, str) else side, []
        for word, extent, length in zip(words, item.shape, row, strict=True):
            start = {"right": 0, "left": length - extent, "both": (length - extent) // 2}[word]
            place.append(slice(start, start + extent))
        into[tuple(place)] = raw(item)
    return batch


@st.composite
def batches(draw):
    rank, dtype = draw(st.integers(1, 3)), draw(st.sampled_from(["u1", "i2", "V6", "i8"]))
    most = [draw(st.sampled_from([1, 2, 5, 40 if rank > 2 else 150])) for _ in range(rank)]
    extents = [st.integers(0, n) if draw(st.booleans()) else st.just(n) for n in most]
    items = [
        random_array(draw(st.tuples(*extents)), dtype, draw(layouts(rank)), seed)
        for seed in range(draw(st.integers(1, 5)))
    ]
    side = draw(st.sampled_from(SIDES) | st.tuples(*[st.sampled_from(SIDES)] * rank))
    options = {"side": side, "shape": tuple(most), "fill": 0 if dtype == "V6" else 7}
    return items, options, draw(layouts(rank + 1))


@given(batches())
def test_any_batch(device, batch):
    items, options, out_layout = batch
    device.check(partial(rs.pad_stack, **options), items, padded(items, **options), out_layout)


@pytest.mark.parametrize("side", [*SIDES, ("both", "left")])
@pytest.mark.parametrize("rest", [(80, 80, 80), (3000, 17, 2222)])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_long_rows_and_a_conversion(device, side, rest, dtype):
    items = [random_array(shape, "u1") for shape in zip((31, 2, 14), rest, strict=True)]
    expected = padded([item.astype(dtype) for item in items], side, fill=9)
    device.check(partial(rs.pad_stack, side=side, fill=9, dtype=dtype), items, expected)


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("side", [*SIDES, ("left", "right"), ["right", "both"]])
@pytest.mark.parametrize("rest", [(3, 3, 3), (1, 4, 2)])
def test_each_library_and_its_gradients(side, rest):
    rng = np.random.default_rng(0)
    items = [rng.random(shape, "f4") for shape in zip((5, 2, 0), rest, strict=True)]
    call, expected = partial(rs.pad_stack, side=side, fill=-1), padded(items, side, fill=-1)
    tensors, out = list(map(torch.from_numpy, items)), torch.empty(2, *expected.shape)[1]
    for _ in range(8):
        assert_same(call(items), expected)
        assert_same(call(tensors).numpy(), expected)
        assert_same(call(tensors, out=out).numpy(), expected)
    assert_same(np.asarray(jax.jit(call)(items)), expected)
    assert call([item.astype(object) for item in items]).tolist() == expected.tolist()
    # Half the sum of squares has each input as its own gradient.
    loss = call([x.requires_grad_() for x in tensors]).square().sum() / 2
    of_jax = jax.grad(lambda items: (call(items) ** 2).sum() / 2)(items)
    for gradients in (torch.autograd.grad(loss, tensors), of_jax):
        assert [gradient.tolist() for gradient in gradients] == [x.tolist() for x in items]


@pytest.mark.parametrize("side", ["left", "both"])
def test_new_lengths_keep_a_compiled_graph(side):
    torch.compiler.reset()
    call = torch.compile(
        lambda items: rs.pad_stack(items, side=side), backend="eager", dynamic=True, fullgraph=True
    )
    for at, lengths in enumerate([(5, 2), (3, 8)]):
        items = [np.arange(1, n + 1) for n in lengths]
        with torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            assert_same(call(list(map(torch.from_numpy, items))).numpy(), padded(items, side))


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("side", ["top", None, 1, ("left", "left"), (), ["left", 0]])
def test_a_bad_side(side):
    with pytest.raises(rs.ValidationError, match="pad_stack: side is"):
        rs.pad_stack([np.ones(2), np.ones(1)], side=side)


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("make", [Device, OpenClDevice])
def test_an_empty_list_takes_the_batch_s_dtype_and_device(make):
    device = make()
    y = rs.pad_stack([[], device.put(np.array([1, 2], "i2")), ()], fill=-1)
    assert_same(device.get(y), np.array([[-1, -1], [1, 2], [-1, -1]], "i2"))


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("make", [Device, OpenClDevice])
def test_an_empty_list_takes_the_batch_s_rank(make):
    """As for the boxes of a picture that shows nothing."""
    device, boxes = make(), np.arange(8, dtype="f4").reshape(2, 4)
    y = rs.pad_stack([[], device.put(boxes)], fill=-1, side="left")
    assert_same(device.get(y), np.stack([np.full_like(boxes, -1), boxes]))


@pytest.mark.usefixtures("mode")
def test_empty_lists_among_lists_and_tensors():
    assert_same(rs.pad_stack([[1, 2], [], [3]], side="left"), np.array([[1, 2], [0, 0], [0, 3]]))
    assert_same(rs.pad_stack([[[]], [[True]]]), np.array([[[False]], [[True]]]))
    assert rs.pad_stack([[], []]).dtype == np.float64
    y = rs.pad_stack([[], torch.ones(1, dtype=torch.bfloat16, requires_grad=True)])
    assert (y.tolist(), y.dtype, y.requires_grad) == ([[0], [1]], torch.bfloat16, True)
    with pytest.raises(rs.ValidationError, match="dtype of input 1"):
        rs.pad_stack([[1], np.array([])])


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
def test_nvrtc_compiles_launches_whose_table_has_starts():
    shapes, strides = [(n, 80) for n in range(1, 129)], [(80, 1)] * 128
    move = internals.ragged_move(shapes, strides, "u1", (128, 128, 90), "f4", halves_before=2)
    launches = internals.cuda_launches(move)
    assert all(8 * (len(one.buffers) + 1 + len(one.values)) <= 4096 for one in launches)
    assert internals.nvrtc.compile_source(launches[0].text, "sm_90").startswith(b"\x7fELF")
