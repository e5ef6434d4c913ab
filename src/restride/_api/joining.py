"""Functions that join arrays, split one, or add to its edges."""

from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex

from restride._dispatch.call import call
from restride._ops.concat import Concat
from restride._ops.pad import Pad
from restride._ops.pad_stack import PadStack, Side
from restride._ops.split import Split
from restride._ops.stack import Stack
from restride._ops.tile import Tile
from restride._ops.unstack import Unstack
from restride._support.arguments import Integers


def stack(
    arrays: Sequence[Any], axis: SupportsIndex = 0, *, out: Any = None, dtype: Any = None
) -> Any:
    """Joins arrays of one shape and dtype along a new axis. They may differ in strides.

    >>> rs.stack([np.array([1, 2]), np.array([3, 4])], axis=-1)
    array([[1, 3],
           [2, 4]])
    """
    return call(Stack, (axis,), arrays, out, dtype, ())


def concat(
    arrays: Sequence[Any], axis: SupportsIndex | None = 0, *, out: Any = None, dtype: Any = None
) -> Any:
    """Joins arrays along an axis that they have, or flattened if `axis` is None.

    >>> rs.concat([np.array([1, 2]), np.array([3])])
    array([1, 2, 3])
    """
    return call(Concat, (axis,), arrays, out, dtype, ())


def pad_stack(
    arrays: Sequence[Any],
    *,
    shape: Integers | None = None,
    fill: Any = 0,
    side: Side | Sequence[Side] = "right",
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Stacks arrays of one rank, each in its own row, with `fill` in the rest.

    `shape` is that of one row. By default it has the largest extent on each axis. `side` says
    where the fill goes, for all axes or for each; with "both", an odd element goes after.

    >>> rs.pad_stack([np.array([1, 2, 3]), np.array([4])], fill=-1)
    array([[ 1,  2,  3],
           [ 4, -1, -1]])
    """
    return call(PadStack, (shape, fill, side), arrays, out, dtype, ())


def unstack(
    x: Any, axis: SupportsIndex = 0, *, out: Any = None, dtype: Any = None
) -> tuple[Any, ...]:
    """A dense array for each index of an axis, from one pass over `x`.

    >>> rs.unstack(np.array([[1, 2], [3, 4]]), axis=1)
    (array([1, 3]), array([2, 4]))
    """
    return call(Unstack, (axis,), x, out, dtype, ())  # type: ignore[no-any-return]


def split(
    x: Any,
    indices_or_sections: Integers | None = None,
    axis: SupportsIndex = 0,
    *,
    sizes: Integers | None = None,
    out: Any = None,
    dtype: Any = None,
) -> tuple[Any, ...]:
    """Dense parts of `x`, as `np.array_split` cuts them, or else with the extents in `sizes`.

    >>> rs.split(np.array([1, 2, 3, 4, 5]), sizes=[1, 4])
    (array([1]), array([2, 3, 4, 5]))
    """
    return call(Split, (indices_or_sections, axis, sizes), x, out, dtype, ())  # type: ignore[no-any-return]


def tile(x: Any, reps: Integers, *, out: Any = None) -> Any:
    """Repeats `x` along each axis, as `np.tile`.

    >>> rs.tile(np.array([1, 2]), 2)
    array([1, 2, 1, 2])
    """
    return call(Tile, (reps,), x, out, None, ())


def pad(
    x: Any,
    pad_width: Any,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    *,
    constant_values: Any = 0,
    out: Any = None,
) -> Any:
    """Adds a border, as `np.pad`. A constant that the dtype cannot hold is refused.

    >>> rs.pad(np.array([1, 2, 3]), (2, 1), "reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    return call(Pad, (pad_width, mode, constant_values), x, out, None, ())
