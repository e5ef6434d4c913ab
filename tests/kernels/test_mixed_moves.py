"""Hand-made moves that mix lookups, constants, parameters and transposition, on the CPU."""

import sys
from itertools import cycle, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support import internals
from tests.support.arrays import (
    DENSE,
    Layout,
    assert_same_bytes,
    layouts,
    memory_of,
    random_array,
    shapes,
)

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.parametrize("device", ["cpu", "cpu-streaming", "cpu-numpy"], indirect=True),
]


@pytest.fixture
def check(request):
    def check(parts, buffers):
        """Each part is a view of the output, its source, its steps, its lookup and its values."""
        out = buffers[0]
        moves = [internals.hand_made_move(buffers, *part[:4]) for part in parts]
        memory = memory_of(out)[0]
        before = memory.copy()
        for dst, _, steps, _, values in parts:
            for name, parameter in steps:
                values = getattr(np, name)(values.astype("f4"), parameter.astype("f4"))
            dst[...] = values
        expected, memory[...] = memory.copy(), before
        text = internals.run_on_cpu(moves, buffers, "numpy" not in request.node.name)
        assert_same_bytes(memory, expected)
        return text

    return check


def numbers(shape, dtype, layout=DENSE, low=1, high=100, seed=0):
    array = random_array(shape, dtype, layout)
    array[...] = np.random.default_rng(seed).integers(low, high, shape)
    return array


def copied(dst, src, steps=()):
    return dst, src, steps, None, src


def taken(dst, x, indices, axis, mode, steps=()):
    """`indices` broadcasts against the result, which has the rank of `x`."""
    extent = x.shape[axis]
    places = indices % extent if mode != "clip" else indices.clip(0, extent - 1)
    first = x[(slice(None),) * axis + (slice(1),)]
    lookup = indices, mode, [(extent, x.strides[axis])]
    return dst, first, steps, lookup, np.take_along_axis(x, places.astype("i8"), axis)


def line_of(parameters):
    return list(zip(cycle(["subtract", "multiply", "add", "divide"]), parameters))


@pytest.mark.parametrize("side", [3, 20, 90])
@pytest.mark.parametrize("mode", ["wrap", "clip", "raise"])
def test_a_batch_of_images_is_picked_and_normalized(check, side, mode):
    x, out = numbers((30, side, side, 3), "u1"), random_array((41, 3, side, side), "f4")
    reach = 30 if mode == "raise" else 70
    indices = numbers((41,), "i4", Layout(steps=(-2,)), -reach, reach)
    scale, mean = numbers((), "u1"), numbers((side, side, 3), "f4")
    steps = [("divide", scale), ("subtract", mean)]
    part = taken(out.transpose(0, 2, 3, 1), x, indices[:, None, None, None], 0, mode, steps)
    text = check([part], [out, mean, indices, scale, x])
    if side == 90 and "through NumPy" not in text:  # The images are read where they lie.
        assert "the block's index" in text


@pytest.mark.parametrize("has_lookup", [False, True])
@pytest.mark.parametrize("shape", [(5, 7), (70, 1500), (3000, 9)])
def test_twelve_parameters_in_any_buffers(check, shape, has_lookup):
    own = [shape, shape[1:], (shape[0], 1), (), shape, shape]
    dtypes = ["f8", "u1", "i2", "f4", "f2", "i8"]
    orders = [Layout((1, 0)), *[Layout()] * 4, Layout((1, 0))]
    parameters = [numbers(*given, seed=1) for given in zip(own, dtypes, orders, strict=True)]
    steps = line_of(islice(cycle(parameters[::-1]), 12))
    out, x = random_array(shape, "f4"), numbers(shape, "i2", Layout((1, 0)))
    indices = numbers((shape[0], 1), "u2", high=9999)
    part = taken(out, x, indices, 0, "wrap", steps) if has_lookup else copied(out, x, steps)
    check([part], [out, indices, *parameters, x])


@pytest.mark.parametrize("side", [6, 40, 150])
@pytest.mark.parametrize("has_steps", [False, True])
def test_lookups_and_borders_in_one_call(check, side, has_steps):
    x, other = numbers((9, side, side), "u1"), numbers((12, 2, side), "f4")
    out, mean = random_array((12, side + 4, 2 * side + 3), "f4"), numbers((2 * side + 3,), "f4")
    images, columns = numbers((12, 1, 1), "i8", low=-20), numbers((side,), "u1", seed=2)
    scale, same = numbers((12, 1, 1), "f2"), numbers((12, side, side), "f4", seed=3)

    def steps(start, stop):
        return [("subtract", mean[start:stop]), ("divide", scale)] * has_steps

    fill, middle = np.uint8(114), out[:, 2:-2]
    parts = [
        copied(out[:, :2], fill, steps(0, None)),
        copied(out[:, -2:, :side], other, steps(0, side)[::-1]),
        copied(out[:, -2:, side:], np.float32(-3)),
        taken(middle[..., :side], x, images, 0, "wrap", steps(0, side)),
        copied(middle[..., side:-side], fill, steps(side, -side)),
        taken(middle[..., -side:], same, columns[None, None], 2, "clip"),
    ]
    check(parts, [out, x, scale, images, mean, other, columns, same])


@given(shapes(1, 4, 200_000), st.data())
def test_any_lookup_in_any_layout(check, shape, data):
    rank, draw = len(shape), data.draw
    axis, extent = draw(st.integers(0, rank - 1)), draw(st.sampled_from([1, 3, 17]))

    def array(own, dtype, **limits):
        return numbers(own, dtype, draw(layouts(rank)), **limits)

    def some_axes():
        return tuple([n if draw(st.booleans()) else 1 for n in shape])

    src, dst = draw(st.sampled_from([("u1", "f4"), ("f4", "f4"), ("i2", "i2"), ("f8", "f2")]))
    x, out = array((*shape[:axis], extent, *shape[axis + 1 :]), src), array(shape, dst)
    along = tuple([n if at == axis else 1 for at, n in enumerate(shape)])
    own = along if draw(st.booleans()) else some_axes()
    indices = array(own, draw(st.sampled_from(["i8", "i1", ">i4"])), low=-30, high=30)
    parameters = [array(some_axes(), "f4") for _ in range(draw(st.integers(0, 2)) * (dst != "i2"))]
    part = taken(
        out, x, indices, axis, draw(st.sampled_from(["wrap", "clip"])), line_of(parameters)
    )
    check([part], [out, *draw(st.permutations([x, indices, *parameters]))])


@pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")
@pytest.mark.parametrize("at_end", [False, True])
def test_nothing_is_read_beyond_the_source_or_the_indices(check, at_end):
    from tests.support.fenced import fenced

    scale = numbers((), "f4")
    for shape, axis, count in [
        ((9001, 3), 1, 2),
        ((70, 131), 1, 99),
        ((2, 7), 1, 40_001),
        ((3001, 200), 0, 1003),
        ((5, 5000), 0, 3),
    ]:
        x = fenced(shape, "u1", at_end)
        indices = fenced((1, count) if axis else (count, 1), "i2", at_end)
        out = random_array((shape[0], count) if axis else (count, shape[1]), "f4")
        check([taken(out, x, indices, axis, "wrap", [("add", scale)])], [out, x, indices, scale])


@pytest.mark.parametrize("width", [5, 5000])
def test_a_bad_index_is_found_in_any_buffer_before_a_write(request, width):
    x, out, mean = numbers((4, width), "u1"), numbers((9, width), "f4"), numbers((width,), "f4")
    indices, before = numbers((9, 1), "i8", high=4), out.copy()
    buffers, indices[7] = [out, indices, mean, x], -5
    part = taken(out, x, indices, 0, "raise", [("add", mean)])
    move = internals.hand_made_move(buffers, *part[:4])
    with pytest.raises(IndexError, match=r"indices\[7, 0\] is -5, expected one from -4 to 3"):
        internals.run_on_cpu([move], buffers, "numpy" not in request.node.name)
    assert (out == before).all()


def test_more_parameters_than_the_driver_has_room_for_are_refused():
    buffers = out, x = [numbers((9,), "f4"), numbers((9,), "f4")]
    move = internals.hand_made_move(buffers, out, x, line_of([x] * 14))
    with pytest.raises(rs.ValidationError, match="16, expected at most 15"):
        internals.run_on_cpu([move], buffers)
