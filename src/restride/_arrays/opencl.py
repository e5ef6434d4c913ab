"""PyOpenCL arrays."""

from functools import cache
from typing import Any

import pyopencl as cl
import pyopencl.array

from restride._ir.operands import Arrays
from restride._ir.view import Room, View
from restride._ops.transpose import Copy
from restride._support.errors import mismatch
from restride._support.narrow_types import numpy_dtype
from restride._support.opencl_devices import all_devices, name_of

from .library import Library, one_array


def _address_of(array: Any) -> int:
    """A number that is aligned as the array is, and near another only if they share memory."""
    offset = int(array.offset)
    memory: Any = array.base_data
    if memory is None:
        return 0
    if hasattr(memory, "svm_ptr"):
        return int(memory.svm_ptr) + offset
    if memory.flags & cl.mem_flags.USE_HOST_PTR:
        return int(memory.get_host_array((1,), "u1").ctypes.data) + offset
    if (parent := memory.associated_memobject) is not None:
        memory, offset = parent, offset + memory.offset
    return (int(memory.int_ptr) << 64) + offset


@cache
def _own_queue(device: str) -> Any:
    """For `rs.empty`, which has no array to take a queue from."""
    return cl.CommandQueue(cl.Context([all_devices()[int(device.partition(":")[2])]]))


class _OpenCl(Library):
    name = "PyOpenCL"

    def describe(self, array: Any, name: str, is_output: bool) -> Arrays:
        device = name_of(array.queue.device if array.queue else array.context.devices[0])
        shape, strides = tuple(map(int, array.shape)), tuple(map(int, array.strides))
        if (
            is_output
            and array.base_data is not None
            and getattr(array.base_data, "flags", 0) & cl.mem_flags.READ_ONLY
        ):
            raise mismatch(name, "read-only", "a writable array")
        return one_array(array, _address_of(array), shape, strides, array.dtype, device, self)

    def allocate(self, view: View, like: Arrays, room: Room | None = None) -> Arrays:
        offset, nbytes = room or view.room()
        queue = self.stream(like)
        allocator = next((item.allocator for item in like.items if item is not None), None)
        try:
            memory = cl.array.Array(queue, (nbytes,), "u1", allocator=allocator).base_data
        except cl.Error as error:
            raise MemoryError(f"no room for {nbytes} bytes on {like.device}: {error}") from None
        array = cl.array.Array(
            queue, view.shape, numpy_dtype(view.dtype), "C", allocator, memory, offset, view.strides
        )
        return Arrays((array,), (_address_of(array),), (view,), like.device, self)

    def to_host(self, array: Any) -> Any:
        if array.queue is None:  # A parameter needs none of its own.
            array = array.with_queue(cl.CommandQueue(array.context))
        return (array if array.flags.forc else self.call(Copy, ("C",), array)).get()

    def stream(self, arrays: Arrays) -> Any:
        first = next((item for item in arrays.items if item is not None), None)
        if first is None:
            return _own_queue(arrays.device)
        if first.queue is None:
            raise mismatch("the first input's queue", None, "a queue, as `with_queue` gives")
        return first.queue


LIBRARY = _OpenCl()
