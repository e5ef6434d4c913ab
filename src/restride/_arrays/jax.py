"""JAX arrays, on the CPU and on CUDA. This module is imported only after JAX is."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from restride._ir.conversion import is_number
from restride._ir.operands import Arrays, Library, one_array
from restride._ir.view import Room, View, dense_strides
from restride._support.errors import NotAnArrayError, mismatch

from .numpy import NUMPY


def _device_of(arrays: Arrays) -> Any:
    (device,) = next(item for item in arrays.items if isinstance(item, jax.Array)).devices()
    return device


class _Jax(Library):
    def describe(self, array: Any, name: str, output: bool) -> Arrays:
        if isinstance(array, jax.core.Tracer):
            raise NotAnArrayError(
                f"{name} is a JAX tracer, expected an array; call outside jit and grad"
            )
        if output:
            raise mismatch(name, "a JAX array, which is immutable", "a writable array")
        if not isinstance(array.dtype, np.dtype) or not is_number(array.dtype):
            raise mismatch(f"the dtype of {name}", array.dtype, "numbers of whole bytes")
        if array.is_deleted() or len(array.devices()) != 1:
            raise mismatch(name, "deleted or on several devices", "an array on one")
        (device,) = array.devices()
        on_host = device.platform == "cpu" or "host" in (array.sharding.memory_kind or "")
        if not on_host and "cuda" not in device.client.platform_version.lower():
            raise mismatch(f"the device of {name}", device, "the CPU or an NVIDIA GPU")
        order = getattr(
            getattr(getattr(array, "format", None), "layout", None),
            "major_to_minor",
            range(array.ndim),
        )
        in_memory = dense_strides(tuple(array.shape[axis] for axis in order), array.dtype.itemsize)
        strides = tuple(stride for _, stride in sorted(zip(order, in_memory, strict=True)))
        # JAX shows no stream to order on, so we wait for this one array.
        address = array.block_until_ready().unsafe_buffer_pointer()
        place = "cpu" if on_host else f"cuda:{device.local_hardware_id}"
        return one_array(array, address, array.shape, strides, array.dtype, place, self)

    def allocate(self, view: View, like: Arrays, room: Room | None = None) -> Arrays:
        shape, _, dtype, _ = view
        if not view.has_strides(dense_strides(shape, dtype.itemsize)):
            raise mismatch("the result's layout", "not dense C order", "that, the only one JAX has")
        if (
            not is_number(dtype)
            or not dtype.isnative
            or jax.dtypes.canonicalize_dtype(dtype) != dtype
        ):
            raise mismatch("the result's dtype", dtype, "one that JAX keeps; see jax_enable_x64")
        if like.device == "cpu":
            return NUMPY.allocate(view, like)
        with jax.ensure_compile_time_eval():
            array = jnp.empty(shape, dtype, device=_device_of(like))
        return self.describe(array, "the result", False)

    def deliver(self, result: Arrays, like: Arrays) -> Any:
        if result.device != "cpu":
            return result.items[0]
        with jax.ensure_compile_time_eval():  # An aligned buffer is adopted, not copied.
            return jax.device_put(result.items[0], _device_of(like), may_alias=True)


LIBRARY = _Jax()
