"""Private copies of a call's values, for whatever is remembered beyond the call.

Another thread may change a list or an array while a call uses it. That may spoil this call, but a
later one must not find a plan or a record under values that it was not made from.
"""

from typing import Any

import numpy as np

from restride._ops.operation import Operation


def snapshot(value: Any) -> Any:
    """The same types and layouts. An array with gaps is never part of a key, and is not copied."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind(map(snapshot, value))
    if kind is dict:
        return {key: snapshot(item) for key, item in value.copy().items()}
    if kind is np.ndarray and value.flags.c_contiguous and not value.dtype.hasobject:
        return np.ndarray(value.shape, value.dtype, bytearray(value.tobytes()), 0, value.strides)
    return value


def arguments_for(op: Operation, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """A snapshot of the arguments that `op` was made from, or None if they have changed since."""
    own: tuple[Any, ...] = snapshot(arguments)
    try:
        return own if not own or type(op)(*own).key() == op.key() else None
    except (TypeError, ValueError, IndexError):
        return None
