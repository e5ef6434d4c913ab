"""The native entry, which serves a repeated call on NumPy arrays or tensors without running Python.

It is one generated function for all operations; `native_code` has its text. It writes a call's
arguments and layouts down as words, and looks those up among the records. On a hit, a *record*
tells it how to allocate the result and which plan to run; `records.py` makes those. On a miss it
returns None, and `call` goes on.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from restride._arrays.library import Library, as_items
from restride._arrays.numpy.library import NUMPY
from restride._ops.operation import Arguments
from restride._support.lazy_import import lazy_import
from restride._support.lock import BUILD_LOCK

from .devices import runs_generated_code
from .state import STATE

# It relies on the GIL. `native_code/objects.py` checks the rest when the entry is loaded.
IS_SUPPORTED = sys.implementation.name == "cpython" and "free-threading" not in sys.version
# The libraries whose objects are not laid out as the entry expects.
_unreadable: set[Library] = set()

# The entry for one ndarray, which is the shortest call and is tried before anything else.
numpy_entry: Callable[..., Any] | None = None
# The entry for each other type of first argument. A list's type is a tuple of its first item's.
ENTRIES: dict[Any, Callable[..., Any]] = {}


def serves(library: Library) -> bool:
    has_reader = library is NUMPY or library.tensor_access is not None
    return IS_SUPPORTED and has_reader and library not in _unreadable


def is_loaded(library: Library) -> bool:
    access = library.tensor_access
    return (np.ndarray if library is NUMPY else access and access.tensor,) in ENTRIES


def load(library: Library) -> None:
    global numpy_entry
    access = library.tensor_access
    types = (np.ndarray,) if access is None else (access.tensor, access.parameter)
    with BUILD_LOCK:
        if serves(library) and not is_loaded(library):
            can_run, build = runs_generated_code("cpu"), code("build").build
            enter = build(STATE.records, STATE.native_calls, access) if can_run else None
            if enter is None:
                _unreadable.add(library)
                return
            if access is None:
                numpy_entry = enter
            else:
                ENTRIES.update(dict.fromkeys(types, enter))
            ENTRIES.update({(kind,): enter for kind in types})


def code(module: str) -> Any:
    return lazy_import(f"{__package__}.native_code.{module}")


def entry_for(array: Any) -> Callable[..., Any] | None:
    return ENTRIES.get((type(array),))


def spell(given: Arguments) -> bytes | None:
    """The words that the entry looks up for this call, if it is loaded and can write them."""
    enter = entry_for(as_items(given.x)[0])
    return enter(*given, True) if enter else None
