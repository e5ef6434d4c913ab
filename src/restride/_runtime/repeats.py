"""Runs a call again, with none of the checks that the same call has already passed.

The checks take three times as long as NumPy needs to move 64 KiB. A *repeat* has the arguments and
layouts of an earlier call on one array on the CPU, so only overlap is left to rule out.
"""

import marshal
from collections.abc import Callable, Hashable
from typing import Any

from restride._arrays.describe import describe
from restride._arrays.libraries import library_of
from restride._core.errors import Naming
from restride._core.operands import Arrays, Library
from restride._ops.operation import Operation

from .call import IS_CHECKING, call
from .recipe import Recipe
from .recipe_cache import RECIPES

# A key for the layouts, the library, and the addresses of the input and the output.
Glance = tuple[Hashable, Library, int, int]

_SCALARS = (type(None), bool, int, float, str)
_NO_OUTPUT = (None, 0)


def apply(
    name: str,
    kind: Callable[..., Operation],
    arguments: tuple[Any, ...],
    x: Any,
    out: Any,
    dtype: Any = None,
    x_name: str = "x",
    read: Callable[[Any, str], Arrays] = describe,
) -> Any:
    """The public function `name`: the operation `kind(*arguments)` on `x`."""
    request = None
    if seen := glance(x, out):
        try:
            # Unlike the arguments themselves, these bytes tell 1 from 1.0, and cannot change.
            request = kind, marshal.dumps((arguments, dtype))
        except ValueError:
            seen = None
    if seen and (result := repeat(request, seen, out)) is not None:
        return result
    reused: list[Recipe] = []
    with Naming(name):
        result = call(kind(*arguments), read(x, x_name), out, dtype, on_reuse=reused.append)
    if seen and reused and _is_plain((arguments, dtype)):
        remember(request, seen, reused[0])
    return result


def _is_plain(value: Any) -> bool:
    """`marshal` also takes any buffer, and forgets its type."""
    if type(value) is dict:
        value = tuple(value.items())
    return all(map(_is_plain, value)) if type(value) in (tuple, list) else type(value) in _SCALARS


def glance(x: Any, out: Any) -> Glance | None:
    library = library_of(x.__class__)
    if (source := library.glance(x, False)) and (
        target := _NO_OUTPUT if out is None else library.glance(out, True)
    ):
        return (source[0], target[0]), library, source[1], target[1]
    return None


def remember(request: Hashable, seen: Glance, recipe: Recipe) -> None:
    if hasattr(recipe.program, "run_at"):
        RECIPES.put((request, seen[0]), recipe)


def repeat(request: Hashable, seen: Glance, out: Any) -> Any:
    """The result, or None if the call must go the usual way."""
    layouts, library, source, target = seen
    recipe: Any = RECIPES.get((request, layouts))
    if recipe is None or IS_CHECKING.get():
        return None
    dst, program, dst_span, src_span, _ = recipe
    if out is None:
        out, target = library.allocate_on_host(dst)
    elif dst_span[0] - src_span[1] < source - target < dst_span[1] - src_span[0]:
        return None
    else:
        library.written(out)
    program.run_at((target,), (source,))
    return out
