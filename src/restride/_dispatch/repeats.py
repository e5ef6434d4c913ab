"""Runs a call again, with none of the checks that the same call has already passed.

The checks take three times as long as NumPy needs to move 64 KiB. A *repeat* has the *request*
(operation and arguments) and the layouts of an earlier call on one array, so only overlap is left
to rule out.
"""

import marshal
from collections.abc import Hashable
from typing import Any

import numpy as np

from restride._arrays.libraries import library_of
from restride._ir.operands import Arrays

from .checking import IS_CHECKING
from .recipe import Recipe
from .recipe_cache import RECIPES

_SCALARS = (type(None), bool, int, float, str)
_DTYPE_NAMES = (type(None), str, type, np.dtype)
_NO_OUTPUT = (None, None)

# The layouts, the input, and the output if one is given. It is unnamed, to be built quickly.
Seen = tuple[Hashable, Arrays, Arrays | None]


def glance(x: Any, out: Any) -> Seen | None:
    """None unless both are plain arrays of one library."""
    library = library_of(x.__class__)
    if out is not None and out.__class__ is not x.__class__:
        return None
    source = library.glance(x, False)
    target = _NO_OUTPUT if out is None else library.glance(out, True)
    return ((source[0], target[0]), source[1], target[1]) if source and target else None


def request_for(kind: Hashable, arguments: tuple[Any, ...], dtype: Any) -> tuple[Any, ...] | None:
    """None if the arguments cannot be compared quickly."""
    if not isinstance(dtype, _DTYPE_NAMES) and type(dtype).__module__ != "torch":
        return None
    try:
        # Unlike the arguments themselves, these bytes tell 1 from 1.0, and cannot change.
        return kind, marshal.dumps(arguments), type(dtype), dtype
    except ValueError:
        return None


def is_plain(value: Any) -> bool:
    """Whether a request says all about an argument. `marshal` forgets the type of a buffer."""
    if type(value) is dict:
        value = tuple(value.items())
    return all(map(is_plain, value)) if type(value) in (tuple, list) else type(value) in _SCALARS


def remember(request: Hashable, seen: Seen, recipe: Recipe) -> None:
    layouts, _, _ = seen
    RECIPES.put((request, layouts), recipe)


def repeat(request: Hashable, seen: Seen) -> Any:
    """The result, or None if the call must go the whole way."""
    layouts, inputs, target = seen
    recipe = RECIPES.get((request, layouts))
    if recipe is None or IS_CHECKING.get():
        return None
    if target is None:
        target = inputs.library.allocate(recipe.dst, inputs)
    elif recipe.nearest < inputs.addresses[0] - target.addresses[0] < recipe.farthest:
        return None
    else:
        target.library.written(target.items[0])
    recipe.program.run(target, inputs)
    return target.items[0]
