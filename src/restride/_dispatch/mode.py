"""The JIT mode."""

import os
from typing import Literal, get_args

from restride._support.arguments import shown
from restride._support.errors import Naming, mismatch

from .state import STATE

Mode = Literal["auto", "always", "never"]

_mode: Mode | None = None


def set_jit(mode: Mode) -> None:
    """Chooses when functions run generated code: when it pays (`"auto"`), `"always"`, or `"never"`.

    `"never"` holds for functions on the CPU. Plans and products still run generated code.

    >>> before = rs.get_jit()
    >>> rs.set_jit("never")
    >>> rs.get_jit()
    'never'
    >>> rs.set_jit(before)
    """
    global _mode
    with Naming("set_jit"):
        _require_mode(mode, "mode")
    if mode != _mode:
        _mode = mode
        STATE.forget()


def get_jit() -> Mode:
    """The mode that `set_jit` has set, or else `RESTRIDE_JIT`, or else `"auto"`.

    >>> rs.get_jit() in ("auto", "always", "never")
    True
    """
    global _mode
    if _mode is None:
        text = os.environ.get("RESTRIDE_JIT", "").strip().lower()
        _mode = _require_mode(text or "auto", "RESTRIDE_JIT")
    return _mode


def _require_mode(mode: object, name: str) -> Mode:
    if not isinstance(mode, str) or mode not in get_args(Mode):
        raise mismatch(name, shown(mode), "'auto', 'always' or 'never'")
    return mode  # type: ignore[return-value]
