"""Puts NumPy views on a device with their layout and guard bytes, and checks results there."""

import numpy as np

from .arrays import DENSE, assert_same, assert_same_bytes, memory_of, random_array, raw


class Device:
    name = "cpu"

    def put(self, view):
        """The same view of a copy of its whole allocation."""
        memory, offset = memory_of(view)
        return np.ndarray(view.shape, view.dtype, memory.copy(), offset, view.strides)

    def memory(self, array):
        """The whole allocation behind an array, and the array's offset in it."""
        return memory_of(array)

    def get(self, array):
        memory, offset = self.memory(array)
        return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)

    def put_all(self, x):
        return [self.put(item) for item in x] if isinstance(x, list) else self.put(x)

    def check(self, function, x, expected, out_layout=DENSE, fresh=True):
        """`function(x, out=)` gives `expected`, and writes no byte around or between elements."""
        placed = self.put_all(x)
        if fresh:
            result = function(placed)
            assert result.flags.c_contiguous
            assert_same(self.get(result), expected)
        model = random_array(expected.shape, expected.dtype, out_layout, seed=999)
        out = self.put(model)
        assert function(placed, out=out) is out
        raw(model)[...] = raw(expected)
        assert_same_bytes(self.memory(out)[0], memory_of(model)[0])
