"""Puts NumPy views on a device with their layout and guard bytes, and checks results there."""

import numpy as np

import restride as rs

from .arrays import DENSE, assert_same, assert_same_bytes, memory_of, random_array, raw


class Device:
    name = "cpu"

    def put(self, view):
        """The same view of a copy of its whole allocation."""
        memory, offset = memory_of(view)
        return np.ndarray(view.shape, view.dtype, memory.copy(), offset, view.strides)

    def view_of(self, placed, part):
        """The counterpart in `placed` of a view into the array that it was made from."""
        return np.ndarray(
            part.shape, part.dtype, memory_of(placed)[0], memory_of(part)[1], part.strides
        )

    def memory(self, array):
        """The whole allocation behind an array, and the array's offset in it."""
        return memory_of(array)

    def get(self, array):
        memory, offset = self.memory(array)
        return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)

    def put_all(self, x):
        return [self.put(item) for item in x] if isinstance(x, list) else self.put(x)

    def check(self, function, x, expected, out_layout=DENSE, fresh=True, any_nan=False):
        """`function(x, out=)` gives `expected`, and writes no byte around or between elements."""

        def wanted(result):
            if not any_nan or expected.dtype.kind in "biu":
                return expected
            with np.errstate(all="ignore"):
                both = np.isnan(expected) & np.isnan(result)
            return np.where(both, raw(result), raw(expected)).view(expected.dtype)

        placed = self.put_all(x)
        if fresh:
            result = function(placed)
            assert self.get(result).flags.c_contiguous
            assert_same(self.get(result), wanted(self.get(result)))
        model = random_array(expected.shape, expected.dtype, out_layout, seed=999)
        out = self.put(model)
        assert function(placed, out=out) is out
        raw(model)[...] = raw(wanted(self.get(out)))
        assert_same_bytes(self.memory(out)[0], memory_of(model)[0])


class OpenClDevice(Device):
    """Making one fails if there is no OpenCL device."""

    name = "opencl:0"

    def __init__(self):
        self.queue = rs.empty(rs.TensorInfo(1, "u1"), self.name).queue

    def put(self, view):
        from pyopencl.array import to_device

        return self._array(to_device(self.queue, memory_of(view)[0]).base_data, view)

    def view_of(self, placed, part):
        return self._array(placed.base_data, part)

    def _array(self, data, view):
        from pyopencl.array import Array

        offset = memory_of(view)[1]
        return Array(self.queue, view.shape, view.dtype, "C", None, data, offset, view.strides)

    def memory(self, array):
        from pyopencl import enqueue_copy

        memory = np.empty(array.base_data.size if array.base_data else 0, np.uint8)
        if memory.size:
            enqueue_copy(self.queue, memory, array.base_data, wait_for=array.events)
        return memory, array.offset


class CudaDevice(Device):
    name = "cuda:0"

    def put(self, view):
        import cupy

        owner = cupy.asarray(memory_of(view)[0])
        return self._array(cupy.cuda.UnownedMemory(owner.data.ptr, owner.size, owner, 0), view)

    def view_of(self, placed, part):
        return self._array(placed.data.mem, part)

    def _array(self, whole, view):
        import cupy

        start = cupy.cuda.MemoryPointer(whole, memory_of(view)[1])
        return cupy.ndarray(view.shape, view.dtype, start, view.strides)

    def memory(self, array):
        import cupy

        whole = array.data.mem
        memory = cupy.ndarray((whole.size,), np.uint8, cupy.cuda.MemoryPointer(whole, 0)).get()
        return memory, array.data.ptr - whole.ptr
