"""A call under `jax.jit`, `jax.grad` or `jax.vmap`, or on an array that spans several devices."""

from contextlib import suppress
from typing import Any

import jax
import numpy as np

from restride._arrays.library import adjoints, as_items, check_shapes
from restride._ir.conversion import is_number
from restride._ops.namespace import DeclinedError
from restride._ops.operation import Arguments, Call
from restride._support.arguments import as_numpy_dtype
from restride._support.errors import BadIndexError, mismatch

from .namespace import GradientNamespace, JaxNamespace, require_kept

NAMESPACE, _GRADIENTS = JaxNamespace(), GradientNamespace()


def require_numbers(array: Any, name: str) -> None:
    if not isinstance(array.dtype, np.dtype) or not is_number(array.dtype):
        raise mismatch(f"the dtype of {name}", array.dtype, "numbers of whole bytes")


def require_c_order(is_c_order: bool) -> None:
    if not is_c_order:
        raise mismatch("the result's layout", "not dense C order", "that, the only one JAX has")


def follow(given: Arguments, call: Call) -> Any:
    """JAX's own operations where they give the same bits, and otherwise a callback to the host."""
    kind, arguments, x, out, dtype, parameters = given
    if out is not None:
        raise mismatch("out", "given in a trace", "none, as JAX's arrays are immutable")
    op = kind(*arguments).bind(parameters)
    dtype = None if dtype is None else as_numpy_dtype(dtype)
    shape, result = check_shapes(op, x, dtype)
    result = as_numpy_dtype(result)
    require_kept(result)
    require_c_order(not op.in_fortran_order or sum(extent > 1 for extent in shape) <= 1)
    with suppress(DeclinedError):  # The callback checks traced values.
        op.check_values(result.type.__name__, NAMESPACE.readable)
    try:
        return op.eager(NAMESPACE, x, dtype, None)
    except BadIndexError:
        raise
    except Exception:
        if kind.gives_list:
            expected = "one that JAX's own operations do exactly, as a transform follows it"
            raise mismatch("the call", f"from {x.dtype} to {result}", expected) from None

    places = [at for at, value in enumerate(parameters) if isinstance(value, jax.Array)]

    def with_values(values: Any) -> tuple[Any, ...]:
        by_place = dict(zip(places, values, strict=True))
        return tuple(by_place.get(at, value) for at, value in enumerate(parameters))

    def on_host(x: Any, values: Any) -> Any:
        x, values = jax.tree.map(np.asarray, (x, values))
        return call(kind, arguments, x, None, dtype, with_values(values))

    @jax.custom_vjp
    def run(x: Any, values: Any) -> Any:
        outline = jax.ShapeDtypeStruct(shape, result)  # type: ignore[no-untyped-call]
        return jax.pure_callback(on_host, outline, x, values, vmap_method="sequential")

    def forward(x: Any, values: Any) -> Any:
        if any(value.perturbed for value in values):
            raise mismatch("a parameter", "one that needs a gradient", "a constant")
        x, values = jax.custom_derivatives.custom_vjp_primal_tree_values((x, values))  # type: ignore[no-untyped-call]
        return run(x, values), values

    inputs = as_items(x)

    def backward(values: Any, gradient: Any) -> Any:
        bound, shapes = op.bind(with_values(values)), [item.shape for item in inputs]
        parts = adjoints(bound, _GRADIENTS, call, gradient, shapes, inputs is x)
        cast = [part.astype(item.dtype) for part, item in zip(parts, inputs, strict=True)]
        return tuple(cast) if inputs is x else cast[0], [None] * len(values)

    run.defvjp(forward, backward, symbolic_zeros=True)
    return run(x, [parameters[at] for at in places])
