"""Runs a call again, with none of the checks that the same call has already passed.

The checks take three times as long as NumPy needs to move 64 KiB. A *repeat* has the *request*
(operation and arguments) and the layouts of an earlier call on one array on the CPU, so only
overlap is left to rule out.
"""

import marshal
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from restride._arrays.libraries import library_of
from restride._core.operands import HostLibrary, HostProgram

from .checking import IS_CHECKING
from .recipe import Recipe
from .recipe_cache import RECIPES

_SCALARS = (type(None), bool, int, float, str)
_DTYPE_NAMES = (type(None), str, type, np.dtype)
_NO_OUTPUT = (None, 0)
_new = tuple.__new__  # A named tuple's own constructor takes twice as long.


class Glance(NamedTuple):
    layouts: Hashable
    library: HostLibrary
    source: int
    target: int


@lru_cache(maxsize=256)
def _host_library_of(kind: Any) -> HostLibrary | None:
    library = library_of(kind)
    return library if isinstance(library, HostLibrary) else None


def glance(x: Any, out: Any) -> Glance | None:
    """None unless both are plain arrays of one library on the host."""
    library = _host_library_of(x.__class__)
    if (
        library
        and (source := library.glance(x, False))
        and (target := _NO_OUTPUT if out is None else library.glance(out, True))
    ):
        return _new(Glance, ((source[0], target[0]), library, source[1], target[1]))
    return None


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


def remember(request: Hashable, seen: Glance, recipe: Recipe) -> None:
    RECIPES.put((request, seen.layouts), recipe)


def repeat(request: Hashable, seen: Glance, out: Any) -> Any:
    """The result, or None if the call must go the whole way."""
    layouts, library, source, target = seen
    recipe = RECIPES.get((request, layouts))
    if recipe is None or IS_CHECKING.get():
        return None
    if out is None:
        out, target = library.allocate_on_host(recipe.dst)
    elif recipe.nearest < source - target < recipe.farthest:
        return None
    else:
        library.written(out)
    program: HostProgram = recipe.program  # type: ignore[assignment]
    program.run_at((target,), (source,))
    return out
