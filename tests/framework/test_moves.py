"""The pure rewrites of moves, against the pairs of bytes that a move stands for."""

from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support import internals
from tests.support.arrays import arrays
from tests.support.internals import partition, simplify


def points(move):
    for index in product(*(range(loop.extent) for loop in move.loops)):
        yield tuple(
            start + sum(i * loop.strides[column] for i, loop in zip(index, move.loops, strict=True))
            for column, start in enumerate(move.origin)
        )


def byte_pairs(move):
    pairs = []
    for dst, src in points(move):
        if move.read:
            extents, strides = zip(*move.read.digits or [(1, 0)], strict=True)
            src = move.read.origin + int(np.dot(np.unravel_index(src, extents), strides))
        pairs += [(dst + byte, src + byte) for byte in range(move.itemsize)]
    return sorted(pairs)


@given(arrays(dtype="u2", max_size=200), st.data())
def test_simplify_keeps_every_byte_s_way(src, data):
    dst = data.draw(arrays(tuple(data.draw(st.permutations(src.shape))), "u2"))
    move = internals.reshaping_move(src, dst)
    simple = simplify(move)
    assert len(byte_pairs(move)) == src.nbytes
    assert byte_pairs(simple) == byte_pairs(move)
    assert simplify(simple) == simple
    assert all(loop.extent > 1 and loop.strides[0] > 0 for loop in simple.loops)


def test_normal_forms():
    def simplified(src, shape):
        return simplify(internals.reshaping_move(src, np.empty(shape, src.dtype)))

    image = np.zeros((5, 7, 3), "u1")
    assert simplified(image, (105,))[:3] == ((), (0, 0), 105)
    assert simplified(image.transpose(2, 0, 1), (3, 5, 7)).loops == ((3, (35, 1)), (35, (1, 3)))
    assert simplified(image[:, :6], (9, 10)) == internals.plain_move([(5, (18, 21))], 18)


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(-7, 7)), max_size=3),
    st.integers(-10, 10),
    st.integers(0, 20),
)
def test_partition_sorts_every_point(loops, low, length):
    move = internals.plain_move([(n, (10**at, s)) for at, (n, s) in enumerate(loops)], 1)
    parts = partition(move, 1, low, low + length)
    found = [(point, inside) for inside, box in parts for point in points(box)]
    assert sorted(found) == sorted(
        (point, low <= point[1] < low + length) for point in points(move)
    )
