"""JAX's own operations, held to restride's rules.

XLA flushes subnormal numbers, fuses multiplies with adds and divides by multiplying, so this does
no arithmetic on floats. It converts only where none of that can matter.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from restride._ir.conversion import is_number
from restride._ir.indexed import positions, require_in_range
from restride._ir.view import DType, Shape
from restride._ops.fill_value import FillValue
from restride._ops.namespace import DeclinedError, Index, Namespace, Steps
from restride._support.arguments import as_numpy_dtype
from restride._support.errors import Naming, mismatch


def require_kept(dtype: DType) -> None:
    if not is_number(dtype) or not dtype.isnative or jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise mismatch("the result's dtype", dtype, "one that JAX keeps; see jax_enable_x64")


def _is_plain_cast(src: DType, dst: DType) -> bool:
    if src.kind in "biu":
        return dst.kind in "biu" or dst.name in ("float16", "float32", "float64")
    return (src.name, dst.name) in (("float16", "float32"), ("float32", "float16"))


def _positions(name: str, indices: Any, extent: int, mode: str) -> Any:
    """Indices that are all in range. XLA cannot raise, so traced ones are checked on the host."""
    if not extent or extent >> 31 or indices.dtype.kind not in "iu":
        raise DeclinedError

    def on_host(values: Any) -> Any:
        if mode == "raise":
            with Naming(name):  # A callback runs after the call has returned.
                require_in_range(np.asarray(values), extent)
        return positions(np.asarray(values), extent, mode).astype(np.int32)

    if not isinstance(indices, jax.core.Tracer):
        return on_host(indices)
    if mode == "raise":
        outline = jax.ShapeDtypeStruct(indices.shape, np.int32)  # type: ignore[no-untyped-call]
        return jax.pure_callback(on_host, outline, indices, vmap_method="expand_dims")
    wide = indices.astype(np.int32) if indices.dtype.itemsize < 4 else indices
    return (wide % extent if mode == "wrap" else wide.clip(0, extent - 1)).astype(np.int32)


class JaxNamespace(Namespace):
    def permute(self, x: Any, axes: Shape) -> Any:
        return jnp.transpose(x, axes)

    def reverse(self, x: Any, axes: Shape) -> Any:
        return jnp.flip(x, axes)

    def broadcast(self, x: Any, shape: Shape) -> Any:
        return jnp.broadcast_to(x, shape)

    def slide(self, x: Any, axis: int, size: int, step: int) -> Any:
        starts = np.arange(0, x.shape[axis] - size + 1, step)
        return jnp.moveaxis(jnp.take(x, starts[:, None] + np.arange(size), axis), axis + 1, -1)

    def dense(self, x: Any, dtype: Any, out: Any, shape: Shape | None = None) -> Any:
        if dtype is not None and dtype != x.dtype:
            require_kept(dtype)
            if not _is_plain_cast(x.dtype, dtype):
                raise DeclinedError
            x = x.astype(dtype)
        return jnp.copy(x if shape is None else x.reshape(shape))

    def _alike(self, arrays: Sequence[Any], dtype: Any) -> list[Any]:
        for item in arrays:
            if not isinstance(item, jax.Array) or (dtype is None and item.dtype != arrays[0].dtype):
                raise DeclinedError
        return list(arrays) if dtype is None else [self.dense(x, dtype, None) for x in arrays]

    def concat(self, arrays: Sequence[Any], axis: int | None, dtype: Any, out: Any) -> Any:
        return jnp.copy(jnp.concatenate(self._alike(arrays, dtype), axis))

    def stack(self, arrays: Sequence[Any], axis: int, dtype: Any, out: Any) -> Any:
        return jnp.stack(self._alike(arrays, dtype), axis)

    def take(self, x: Any, indices: Any, axis: int, mode: str, dtype: Any, out: Any) -> Any:
        places = _positions("take", indices, x.shape[axis], mode)
        return self.dense(jnp.take(x, places, axis, mode="clip"), dtype, out)

    def take_along(self, x: Any, indices: Any, axis: int, dtype: Any, out: Any) -> Any:
        places = _positions("take_along_axis", indices, x.shape[axis], "raise")
        return self.dense(jnp.take_along_axis(x, places, axis, mode="clip"), dtype, out)

    def full(self, like: Any, shape: Shape, value: int, dtype: Any) -> Any:
        require_kept(dtype)
        return jnp.full_like(like, value, dtype, shape)

    def empty(self, like: Any, shape: Shape, out: Any) -> Any:
        return jnp.zeros_like(like, shape=shape)

    def assign(self, y: Any, index: Index, values: Any) -> Any:
        return y.at[index].set(values)

    def add(self, y: Any, index: Index, values: Any) -> Any:
        if y.dtype.kind not in "iu":
            raise DeclinedError
        return y.at[index].add(values)

    def dtype(self, given: Any) -> DType:
        return as_numpy_dtype(given)

    def constant(self, fill: FillValue, like: Any) -> Any:
        return np.frombuffer(fill.as_bytes(like.dtype), like.dtype).reshape(())

    def readable(self, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise DeclinedError
        return value


class GradientNamespace(JaxNamespace):
    """For adjoints, which need not match any other route to the last bit."""

    def add(self, y: Any, index: Index, values: Any) -> Any:
        return y.at[index].add(values)

    def add_at(self, shape: Shape, indices: Any, axis: int, mode: str, values: Any) -> Any:
        index = (*[slice(None)] * axis, _positions("take", indices, shape[axis], mode))
        return jnp.zeros(shape, values.dtype).at[index].add(values)

    def add_along(self, shape: Shape, indices: Any, axis: int, values: Any) -> Any:
        index = list(jnp.indices(values.shape, sparse=True))
        index[axis] = _positions("take_along_axis", indices, shape[axis], "raise")
        return jnp.zeros(shape, values.dtype).at[tuple(index)].add(values)

    def parameter(self, value: Any, like: Any, dtype: Any = "float32") -> Any:
        return jnp.asarray(value, dtype)

    def calculate(self, x: Any, steps: Steps, values: Sequence[Any], dtype: Any, out: Any) -> Any:
        for (operation, *_), value in zip(steps, values, strict=True):
            x = getattr(jnp, str(operation))(x.astype(dtype), value)
        return x
