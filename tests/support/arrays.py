"""Arrays of random bytes in any layout, each inside a larger buffer of guard bytes."""

from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

GUARD = 128
ELEMENTS = ["u1", "i1", "f2", ">i2", "V3", "f4", "S5", "V6", "f8", "V12", "c16", "V20", "V70"]
EXTENTS = [1, 2, 3, 4, 5, 7, 8, 13, 16, 33, 64, 100, 259, 1030]


class Layout(NamedTuple):
    """How to carve a view: the order of its axes in memory, steps, padding, and a byte offset."""

    order: tuple = ()
    steps: tuple = ()
    padding: tuple = ()
    offset: int = 0


DENSE = Layout()


def random_array(shape, dtype, layout=DENSE, seed=0):
    rank, dtype = len(shape), np.dtype(dtype)
    order = layout.order or range(rank)
    steps, padding = layout.steps or (1,) * rank, layout.padding or (0,) * rank
    whole = [shape[axis] * abs(steps[axis]) + padding[axis] for axis in order]
    size = prod(whole) * dtype.itemsize + 2 * GUARD + layout.offset
    memory = np.random.default_rng(seed).integers(0, 256, size, np.uint8)
    array = np.ndarray(whole, dtype, memory, GUARD + layout.offset).transpose(np.argsort(order))
    stepped = array[(*(slice(None, None, step) for step in steps), ...)]
    return stepped[(*map(slice, shape), ...)]


def raw(array):
    """The elements as plain bytes, which NumPy moves unchanged and compares exactly."""
    return array.view(f"V{array.itemsize}")


def memory_of(array):
    """All bytes of the allocation behind a view, and the view's offset in them."""
    owner = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    memory = np.asarray(owner).ravel("K").view(np.uint8)
    return memory, (array.ctypes.data - memory.ctypes.data) * (array.size > 0)


def assert_same(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert_same_bytes(*(np.frombuffer(raw(a).tobytes(), np.uint8) for a in (got, expected)))


def assert_same_bytes(got, expected):
    wrong = np.flatnonzero(got != expected)
    assert not wrong.size, f"{wrong.size} of {got.size} bytes differ, first at {wrong[:8]}"


dtypes = st.sampled_from(ELEMENTS).map(np.dtype)


@st.composite
def shapes(draw, min_rank=0, max_rank=5, max_size=40_000):
    shape = []
    for _ in range(draw(st.integers(min_rank, max_rank))):
        shape.append(draw(st.sampled_from([n for n in EXTENTS if n * prod(shape) <= max_size])))
    return tuple(draw(st.permutations(shape)))


@cache
def layouts(rank):
    def per_axis(values):
        return st.just(()) | st.tuples(*[st.sampled_from(values)] * rank)

    order = st.just(()) | st.permutations(range(rank)).map(tuple)
    steps, padding = per_axis([1, 1, 1, -1, 2, -3]), per_axis([0, 0, 1, 3])
    return st.builds(Layout, order, steps, padding, st.sampled_from([0, 0, 0, 1, 2, 4, 16, 40]))


@st.composite
def arrays(draw, shape=None, dtype=None, **limits):
    shape = draw(shapes(**limits)) if shape is None else shape
    dtype = draw(dtypes) if dtype is None else dtype
    return random_array(shape, dtype, draw(layouts(len(shape))), draw(st.integers(0, 1000)))
