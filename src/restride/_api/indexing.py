"""Functions that pick, shift or repeat the entries of an axis."""

from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex

from restride._arrays.describe import host_values
from restride._arrays.libraries import tracing_compiler
from restride._dispatch.call import call
from restride._ir.evaluate import as_numbers
from restride._ops.repeat import Repeat, RepeatEach
from restride._ops.roll import Roll
from restride._ops.take import Take, TakeAlongAxis
from restride._support.arguments import Integers
from restride._support.errors import Naming


def take(
    x: Any,
    indices: Any,
    axis: SupportsIndex | None = None,
    *,
    mode: Literal["raise", "wrap", "clip"] = "raise",
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """The entries of an axis at `indices`, as `np.take`. Without an axis, `x` is read in C order.

    >>> rs.take(np.array([[1, 2], [3, 4], [5, 6]]), [2, 0], axis=0)
    array([[5, 6],
           [1, 2]])
    """
    return call(Take, (axis, mode), x, out, dtype, (indices,))


def take_along_axis(
    x: Any, indices: Any, axis: SupportsIndex | None = -1, *, out: Any = None, dtype: Any = None
) -> Any:
    """Picks from each line along an axis by that line's own indices, as `np.take_along_axis`.

    >>> rs.take_along_axis(np.array([[1, 2], [3, 4]]), np.array([[1], [0]]))
    array([[2],
           [3]])
    """
    return call(TakeAlongAxis, (axis,), x, out, dtype, (indices,))


def roll(
    x: Any, shift: Integers, axis: Integers | None = None, *, out: Any = None, dtype: Any = None
) -> Any:
    """Shifts axes in a circle, as `np.roll`, in one pass however many there are.

    >>> rs.roll(np.array([1, 2, 3, 4]), 1)
    array([4, 1, 2, 3])
    """
    return call(Roll, (shift, axis), x, out, dtype, ())


def repeat(
    x: Any, repeats: Any, axis: SupportsIndex | None = None, *, out: Any = None, dtype: Any = None
) -> Any:
    """Repeats each entry of an axis, as `np.repeat`. It takes one count, or one for each entry.

    >>> rs.repeat(np.array([1, 2, 3]), [2, 0, 1])
    array([1, 1, 3])
    """
    if type(repeats) is not int and hasattr(repeats, "shape"):
        # The result's shape depends on these values, so no graph can hold the call.
        if compiler := tracing_compiler():
            return compiler.outside_graph(repeat, x, repeats, axis, out=out, dtype=dtype)
        with Naming("repeat"):
            repeats = as_numbers(host_values(repeats, "repeats"))
        if repeats.ndim <= 1 == repeats.size:
            repeats = repeats.item()
    if type(repeats) is int or not (isinstance(repeats, Sequence) or hasattr(repeats, "shape")):
        return call(Repeat, (repeats, axis), x, out, dtype, ())
    if isinstance(repeats, Sequence) and len(repeats) == 1:
        return call(Repeat, (repeats[0], axis), x, out, dtype, ())
    return call(RepeatEach, (len(repeats), axis), x, out, dtype, (repeats,))
