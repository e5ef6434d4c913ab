"""Describes and allocates JAX arrays, on the CPU and on CUDA."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp

from restride._arrays.library import Eager, Library, as_items, one_array
from restride._arrays.numpy.library import NUMPY
from restride._ir.operands import Arrays
from restride._ir.view import Room, View, dense_strides
from restride._ops.namespace import DeclinedError
from restride._ops.operation import Arguments, Operation
from restride._support.errors import NotAnArrayError, mismatch
from restride._support.narrow_types import numpy_dtype

from . import tracing
from .namespace import require_kept


def _first(arrays: Arrays) -> Any:
    return next(item for item in arrays.items if isinstance(item, jax.Array))


@contextmanager
def _placing_like(arrays: Arrays) -> Iterator[Any]:
    """Gives the `device` for a new array. It is None for one that should not be committed."""
    committed = [item for item in arrays.items if isinstance(item, jax.Array) and item.committed]
    (device,) = _first(arrays).devices()
    with jax.ensure_compile_time_eval(), jax.default_device(device):
        yield committed[0].sharding if committed else None


def _is_on_host(array: Any) -> bool:
    (device,) = array.devices()
    return device.platform == "cpu" or "host" in (array.sharding.memory_kind or "")


def _is_served(array: Any) -> bool:
    """Whether restride can read an array, and generates code for its device."""
    # Where JAX does not show the layout, or has tiled it, its own operations serve.
    layout = getattr(getattr(array, "format", None), "layout", None)
    if not hasattr(layout, "tiling") or layout.tiling or len(array.devices()) != 1:  # type: ignore[union-attr]
        return False
    (device,) = array.devices()
    return _is_on_host(array) or "cuda" in device.client.platform_version.lower()


class _Jax(Library):
    has_chains = False
    name = "JAX"
    namespace = tracing.NAMESPACE
    is_asynchronous = True

    def plain(self, value: Any, name: str, is_output: bool = False) -> Any:
        if is_output:
            raise mismatch(name, "a JAX array, which is immutable", "a writable array")
        tracing.require_numbers(value, name)
        if not isinstance(value, jax.core.Tracer) and value.is_deleted():
            raise mismatch(name, "deleted", "an array that still has its memory")
        return value

    def describe(self, array: Any, name: str, is_output: bool) -> Arrays:
        if isinstance(array, jax.core.Tracer):
            raise NotAnArrayError(
                f"{name} is a JAX tracer, expected an array; call outside jit and grad"
            )
        if is_output or not _is_served(self.plain(array, name, is_output)):
            expected = (
                "one on one CPU or NVIDIA GPU, whose layout JAX shows, as it does from 0.7.2 on"
            )
            raise mismatch(name, f"a JAX array on {array.devices()}", expected)
        order = array.format.layout.major_to_minor
        in_memory = dense_strides(tuple(array.shape[axis] for axis in order), array.dtype.itemsize)
        strides = tuple(stride for _, stride in sorted(zip(order, in_memory, strict=True)))
        # JAX shows no stream to order on, so we wait for this one array.
        address = array.block_until_ready().unsafe_buffer_pointer()
        (device,) = array.devices()
        place = "cpu" if _is_on_host(array) else f"cuda:{device.local_hardware_id}"
        return one_array(array, address, array.shape, strides, array.dtype, place, self)

    def allocate(self, view: View, like: Arrays, room: Room | None = None) -> Arrays:
        shape, dtype = view.shape, numpy_dtype(view.dtype)
        tracing.require_c_order(view.has_strides(dense_strides(shape, dtype.itemsize)))
        require_kept(dtype)
        if like.device == "cpu":
            return NUMPY.allocate(view, like)
        with _placing_like(like) as place:
            array = jnp.empty(shape, dtype, device=place)
        return self.describe(array, "the result", False)

    def deliver(self, result: Arrays, like: Arrays) -> Any:
        """The result is committed to its device, and weakly typed, only if the inputs are."""
        array, first = result.items[0], _first(like)
        with _placing_like(like) as place:
            if result.device == "cpu":  # An aligned buffer is adopted, not copied.
                array = jax.device_put(array, place, may_alias=True)
            if array.dtype == first.dtype and all(
                getattr(x, "weak_type", False) for x in like.items
            ):
                array = jnp.zeros_like(first, shape=array.shape).at[...].set(array)
        return array

    def meter_for(self, array: Any) -> Callable[[Any], int]:
        return self.unmetered if isinstance(array, jax.core.Tracer) else super().meter_for(array)

    def eager_for(self, op: Operation, dtype: Any, is_list: bool) -> Eager:
        """One compiled function is quicker to build and to call than each operation on its own."""
        compiled = jax.jit(lambda x: op.eager(self.namespace, x, dtype, None))

        def eager(bound: Operation, xp: Any, x: Any, dtype: Any, out: Any) -> Any:
            if bound is not op or op.in_fortran_order or not all(map(_keeps_bits, as_items(x))):
                raise DeclinedError
            y = compiled(x)
            if isinstance(as_items(y)[0], jax.core.Tracer):  # A trace has captured this constant.
                raise DeclinedError
            return y

        return eager

    def is_followed(self, arrays: Sequence[Any]) -> bool:
        is_traced = any(isinstance(item, jax.core.Tracer) for item in arrays)
        return is_traced or not _is_served(arrays[0])

    def follow(self, given: Arguments) -> Any:
        return tracing.follow(given, self.call)


def _keeps_bits(array: Any) -> bool:
    """XLA may move narrow floats through float32, which changes their NaNs. It also
    turns every true byte into a 1.
    """
    if not isinstance(array, jax.Array) or array.sharding.memory_kind == "pinned_host":
        return False  # `jit` would also move a result out of pinned memory.
    return array.dtype.kind in "iu" or (array.dtype.kind in "fc" and array.dtype.itemsize >= 4)


LIBRARY = _Jax()
