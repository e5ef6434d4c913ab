"""NumPy's functions, when an argument is a `Lazy`.

Each function in `_STEPS` takes the arguments that are steps. For any others it raises, and NumPy's
own function then gets the computed arrays, and gives its own result or its own error.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from restride._api.indexing import repeat
from restride._ir.conversion import is_number
from restride._ir.view import NDArray
from restride._ops.concat import Concat
from restride._ops.pad import Pad
from restride._ops.roll import Roll
from restride._ops.stack import Stack
from restride._ops.take import Take
from restride._ops.tile import Tile
from restride._support.arguments import as_dtype
from restride._support.errors import NotAnArrayError, ValidationError

from . import fallback
from .array import Lazy
from .recorded import Stepwise, joined, lazy

_VIEWS: set[Any] = {np.transpose, np.moveaxis, np.swapaxes, np.expand_dims, np.squeeze}
_VIEWS |= {np.broadcast_to, np.flip, np.fliplr, np.flipud, np.rot90}
_FORMS = {np.add: "add", np.subtract: "subtract", np.multiply: "multiply", np.divide: "divide"}
_FORMS |= {np.minimum: "minimum", np.maximum: "maximum"}


class _NotAStepError(TypeError):
    pass


def function(own: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
    if arguments and isinstance(x := arguments[0], Lazy):
        if own in _VIEWS:
            return x._viewed(_view, own, arguments[1:], options)
        step = _STEPS.get(own)
    else:
        step = _JOINS.get(own)
    if step is not None:
        try:
            return step(*arguments, **options)
        except NotAnArrayError:  # Dask has steps that restride does not take its arrays through.
            result = fallback.called(own, arguments, options)
            return lazy(result) if type(arguments[0]) is Stepwise else result
        except (TypeError, ValidationError):
            pass
    return fallback.called(own, arguments, options)


def _view(x: NDArray, own: Any, arguments: Any, options: dict[str, Any]) -> NDArray:
    view: NDArray = own(x, *arguments, **options)
    return view if type(view) is np.ndarray else x  # Flipping no axes gives a scalar.


def ufunc(own: Any, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if method == "__call__" and not options:
        if own is np.rint:
            return inputs[0]._calculated("rint")
        if form := _FORMS.get(own):
            first, second = inputs
            if isinstance(first, Lazy) and not (
                isinstance(second, Lazy) and second.size > first.size
            ):
                return first._calculated(form, second)
            return second._calculated(f"reflected {form}", first)
    return fallback.called(own if method == "__call__" else getattr(own, method), inputs, options)


def _reshape(x: Lazy, shape: Any, order: Any = "C") -> Any:
    return x.reshape(shape, order=order)


def _roll(x: Lazy, shift: Any, axis: Any = None) -> Lazy:
    return x._then(Roll, (shift, axis))


def _pad(x: Lazy, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Lazy:
    if mode == "constant" and not is_number(as_dtype(x.dtype)):  # NumPy pads text with "0".
        raise _NotAStepError
    return x._then(Pad, (pad_width, mode, constant_values))


def _tile(x: Lazy, reps: Any) -> Lazy:
    return x._then(Tile, (reps,))


def _repeat(x: Lazy, repeats: Any, axis: Any = None) -> Any:
    return repeat(x, repeats, axis)


def _take(x: Lazy, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Lazy:
    if out is not None:
        raise _NotAStepError
    return x._then(Take, (axis, mode), None, (indices,))


def _clip(x: Lazy, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Any:
    if bounds.keys() - {"min", "max"} or (bounds and not a_min is a_max is None):
        raise _NotAStepError
    return x.clip(**bounds) if bounds else x.clip(a_min, a_max)


def _join(kind: Any, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Lazy:
    if axis is None and any(type(item) in (int, float, complex) for item in arrays):
        raise _NotAStepError  # Here a Python number takes the dtype of the arrays.
    chains = [item if isinstance(item, Lazy) else lazy(item) for item in arrays]
    dtypes = {chain.dtype for chain in chains}
    first = next(iter(dtypes))
    if dtype is None and len(dtypes) == 1 and getattr(first, "isnative", True):
        return joined(kind, (axis,), chains, None)
    if not all(isinstance(own, np.dtype) and is_number(own) for own in dtypes):
        raise _NotAStepError
    dtype = np.result_type(*dtypes) if dtype is None else dtype
    if not all(np.can_cast(own, dtype, "same_kind") for own in dtypes):
        raise _NotAStepError
    return joined(kind, (axis,), chains, dtype)


def _join_at_least(rank: int, arrays: Any, **options: Any) -> Lazy:
    """`hstack`, `vstack` and `dstack` first give each array one, two or three axes."""
    widened = (np.atleast_1d, np.atleast_2d, np.atleast_3d)[rank - 1]
    chains = [lazy(item) for item in arrays]
    chains = [x if x.ndim >= rank else x._viewed(widened) for x in chains]
    axis = {1: int(chains[0].ndim > 1), 2: 0, 3: 2}[rank]
    return _join(Concat, chains, axis, **options)


_STEPS: dict[Any, Callable[..., Any]] = {
    np.reshape: _reshape,
    np.roll: _roll,
    np.pad: _pad,
    np.tile: _tile,
    np.repeat: _repeat,
    np.take: _take,
    np.clip: _clip,
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x: int(x.size),
}
_JOINS: dict[Any, Callable[..., Any]] = {
    np.stack: partial(_join, Stack),
    np.concatenate: partial(_join, Concat),
    np.hstack: partial(_join_at_least, 1),
    np.vstack: partial(_join_at_least, 2),
    np.dstack: partial(_join_at_least, 3),
}
