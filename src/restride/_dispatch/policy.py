"""Decides when generated code is worth its price: rent until buying pays.

To *rent* is to use the array library's own operations. Each such call loses a little against
generated code. That loss is saved up, first for planning the call's layout, and then for what plans
share: compiling this kind of move, and loading the compiler. A call *buys* once twice each missing
price has been saved, so a program that ends just then has lost at most half of its time.

All times are estimates in nanoseconds. No clock is read, so a program does the same at every run.
"""

import os
from array import array
from collections.abc import Hashable
from typing import Literal, NamedTuple, get_args

from restride._support.arguments import shown
from restride._support.errors import Naming, mismatch

from .table import forget_all

Mode = Literal["auto", "always", "never"]

# A call this large is rarely alone, and on its own may lose about as much as compiling costs.
HUGE_BYTES = 128 << 20
_MARGIN = 2
# Time that generated code has already gained pays for a purchase, once rent has shown this much
# demand for it. A program is then never behind as a whole, and does not wait long for a new kind.
_DEMAND_SHARE = 1 / 64
_MAX_KINDS = 4096

# The time that generated code has gained so far, less what that has paid for. Native code adds to
# it.
GAINS = array("q", [0])

_mode: Mode | None = None
_saved: dict[Hashable, float] = {}
_owned: set[Hashable] = set()
_without_compiler: set[str] = set()


class Purchase(NamedTuple):
    """Something that many plans share."""

    key: Hashable
    price: float
    what: str


class Estimate(NamedTuple):
    """What one layout costs on each route."""

    rented: float
    generated: float
    planning: float
    replaying: float  # Planning it, if its class is known.
    purchases: tuple[Purchase, ...]  # The most particular first.
    # The library's own kernel is as good as a generated one. All that is bought is a shorter way to
    # it, and `generated` is the time on that way.
    keeps_library: bool = False

    @property
    def gain(self) -> float:
        return self.rented - self.generated


def set_jit(mode: Mode) -> None:
    """Chooses when functions generate code: when it pays (`"auto"`), `"always"`, or `"never"`.

    `"never"` keeps a function on the CPU from loading LLVM. Plans and products still compile.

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
        forget_all()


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


def give_up_on(device: str) -> None:
    _without_compiler.add(device)


def has_given_up_on(device: str) -> bool:
    return device in _without_compiler


def missing(estimate: Estimate) -> list[Purchase]:
    return [purchase for purchase in estimate.purchases if purchase.key not in _owned]


def own(purchases: tuple[Purchase, ...]) -> None:
    if len(_owned) > _MAX_KINDS:
        _owned.intersection_update([key for key in _owned if isinstance(key, str)])
    _owned.update([purchase.key for purchase in purchases])


def pay(
    estimate: Estimate, saved: float | None, calls: float, *, commit: bool
) -> tuple[bool, float]:
    """Saves the loss of some calls. Gives whether to buy now, and the layout's own savings.

    `saved` is None for a layout that has not been seen before. Without `commit` nothing changes.
    """
    if estimate.gain <= 0:
        return False, 0
    if estimate.gain >= estimate.planning:  # Even if this layout never comes again.
        surplus = (estimate.gain - estimate.planning * (saved is None)) * calls
        saved = 0
    else:
        saved = estimate.gain if saved is None else saved + estimate.gain * calls
        surplus = saved - _MARGIN * estimate.planning
        if surplus < 0:
            return False, saved
        saved -= surplus
    return _save_for(missing(estimate), surplus, commit), saved


def _save_for(purchases: list[Purchase], amount: float, commit: bool) -> bool:
    """Fills the savings for each purchase in turn, and says whether all can be afforded."""
    price, total = sum([purchase.price for purchase in purchases]), 0.0
    if commit and len(_saved) > _MAX_KINDS:
        _saved.clear()
    for key, own_price, _ in purchases:
        before = _saved.get(key, 0.0)
        after = min(before + amount, _MARGIN * own_price)
        amount, total = amount - (after - before), total + after
        if commit:
            _saved[key] = after
    if total >= _MARGIN * price * 0.999:
        return True
    is_paid_by_gains = GAINS[0] >= price and total >= _DEMAND_SHARE * price
    if is_paid_by_gains and commit:
        GAINS[0] -= int(price)
    return is_paid_by_gains
