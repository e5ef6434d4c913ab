"""Chooses a call's route: the array library's own *line*, or generated code.

The time that the line has taken is its *rent*, and a share of the rent may be spent on getting
generated code. A layout's own rent pays for planning it, and its kind's rent for compiling code
that is not at hand. Both routes give the same bits, so reading a clock does no harm.

All times are in nanoseconds.
"""

import sys
from math import inf
from typing import NamedTuple

from restride._arrays.library import UNMETERED
from restride._support.budget import UNLIMITED, Budget

from .look import Sighting
from .mode import get_jit
from .state import Dispatcher, Kind, Layout

_US, _MS = 1e3, 1e6
# So a program whose generated code gains nothing takes at most 1.6 times as long.
_SHARE = 0.6


class _Prices(NamedTuple):
    start: float  # Importing the device's back end.
    compiler: str  # Its module,
    loading: float  # the price of importing that,
    compiling: float  # and of compiling what one plan needs.
    rate: float  # The line's time for a byte, where that has not been or cannot be measured.


_CPU = _Prices(7 * _MS, "llvmlite.binding", 120 * _MS, 50 * _MS, 0.15)
_GPU = _Prices(40 * _MS, "restride._backends.gpu.device.nvrtc", 200 * _MS, 100 * _MS, 0.002)
# A back end is started for a call if this many of its like would take as long as the start.
_LIKELY_REPEATS = 5
# The host cannot time a GPU's line, so there a call of this size compiles at once.
HUGE_BYTES = 128 << 20
# An unseen call pays only the host's time as rent. From this size on, a GPU takes longer than a
# look does, so none goes unseen.
_MAX_LEAST_SIZE = 64 << 20

# Planning a layout and each of its moves: from the start, and by a replay.
_PLANNING, _REPLAYING = (150 * _US, 120 * _US), (20 * _US, 40 * _US)
_READING_AN_ARRAY = 2 * _US
# However often a layout repeats, no call is held up for planning more moves than this.
_MAX_SAVED_MOVES = 256
# A shorter call's time says little about its time for a byte.
_LEAST_RATED_SIZE, _CALL_TIME = 32 << 10, 5 * _US

# A plan runs this many times before it is compared with the line. After this many runs, the line
# gets this many calls, unless it has been this many times as slow.
TRIAL_RUNS, _RUNS_BEFORE_LINE, _LINE_TRIALS, _HOPELESS = 4, 12, 3, 2.5
# Beside a shorter plan than this, the line is too cheap not to get two calls.
_SHORT_PLAN = 40 * _US
# The line must be this many times as fast to take a layout back.
_MARGIN = 1.1
# A library's threads spin after each of its own operations, and are then in the way of ours. So a
# plan that is long enough for threads must be this many times as fast as such a library's line.
_THREADS_MARGIN, _THREADED_TIME = 1.2, 25 * _US
# Finding and starting a plan from Python takes about this long. The native entry avoids that.
_PYTHON_TIME = 8 * _US
_MAX_LINE_SIZES = 64


class Route(NamedTuple):
    reason: str  # `explain.py` has each one in words.
    budget: Budget | None = None  # What planning may spend, or None for the library's line.


FOLLOWED, PLANNED = Route("followed"), Route("planned", UNLIMITED)


def choose(call: Sighting, state: Dispatcher) -> Route:
    """It changes nothing. If planning exceeds the budget, the layout notes why, and this is asked
    again.
    """
    layout, kind, mode = call.layout, call.request.kind, get_jit()
    if call.is_followed:
        return FOLLOWED
    if layout.obstacle:
        return Route(layout.obstacle)
    is_cpu = layout.device == "cpu"
    if mode == "never" and is_cpu:
        return Route("never")
    if mode == "always":
        return Route("always", UNLIMITED)
    if call.request.namespace is None:
        return Route("no line", UNLIMITED)
    if layout.device in state.without_compiler:
        return Route("no compiler")
    if not is_cpu and call.size >= HUGE_BYTES:
        return Route("captured" if call.size >= UNMETERED else "huge", UNLIMITED)
    if layout.plan is not None:
        return _after_trial(call)

    prices = _CPU if is_cpu else _GPU
    size = call.size if call.size < UNMETERED else 0
    line = layout.line_time if layout.line_time < inf else size * _rate(kind, prices)
    rent = line + (layout.rent + kind.unseen if call.is_repeat else 0)
    spare = _SHARE * rent - _READING_AN_ARRAY * call.array_count
    replays = call.class_key is not None
    price = layout.price or (not call.is_repeat and kind.price) or planning_price(1, replays)
    if spare < price:
        return Route("small")
    if price > _SHARE * line + planning_price(_MAX_SAVED_MOVES, replays):
        return Route("many parts")
    is_worth_starting = line * _LIKELY_REPEATS >= prices.start or state.rent >= 2 * prices.start
    if layout.device not in state.started and not is_worth_starting:
        return Route("not started")
    # Loading the compiler serves every kind, so all the rent counts towards it.
    loading = prices.loading * (prices.compiler not in sys.modules)
    may_compile = (
        _SHARE * (kind.rent + kind.unseen + line) >= prices.compiling
        and _SHARE * (state.rent + kind.unseen + line) >= prices.compiling + loading
    )
    if not may_compile and (layout.lacks_code or (kind.lacks_code and not call.is_repeat)):
        return Route("not at hand")
    is_due = kind.new_plans >= 16 and _is_power_of_two(kind.new_plans)
    if is_due and not call.is_repeat and not call.op.line_rate:
        return Route("trial")  # The rate may have been measured on a busy machine.
    fixed, each = _REPLAYING if replays else _PLANNING
    moves = min(spare - fixed, _SHARE * line + _MAX_SAVED_MOVES * each) / each
    return Route("paid" if may_compile else "at hand", Budget(max(moves, 1), may_compile))


def _after_trial(call: Sighting) -> Route:
    """The library's own kernel may be as good as a generated one, as `torch.cat` is."""
    layout = call.layout
    if layout.runs >= _RUNS_BEFORE_LINE and _awaits_line(layout):
        return Route("trial")
    is_native = not (layout.needs_gradient or call.request.op.gives_list)
    to_beat = layout.plan_time + (-_PYTHON_TIME if is_native else _PYTHON_TIME)
    has_threads = call.request.library.has_threads and layout.plan_time > _THREADED_TIME
    to_beat *= _THREADS_MARGIN if has_threads else 1 / _MARGIN
    # The plan gets ever rarer chances to show that it was only unlucky.
    has_chance = _is_power_of_two(layout.looks + 1)  # This look has yet to be counted.
    if layout.runs < TRIAL_RUNS or layout.line_time >= to_beat or has_chance:
        return PLANNED
    return Route("line is faster")


def is_on_trial(layout: Layout) -> bool:
    """Until the trial has ended, the native entry must not take the calls away from Python."""
    is_compared = layout.runs < TRIAL_RUNS or _is_power_of_two(layout.looks)
    return (layout.line_time < inf and is_compared) or _awaits_line(layout)


def _awaits_line(layout: Layout) -> bool:
    """The line's first calls were cold, so it is timed again if it may be as good."""
    if layout.line_trials >= _LINE_TRIALS or layout.plan is None:
        return False
    if layout.plan_time < _SHORT_PLAN and layout.line_trials < 2:
        return True
    if layout.line_time == inf:
        return layout.device != "cpu" or layout.plan.copies_rows()
    return layout.line_time < _HOPELESS * (layout.plan_time + _PYTHON_TIME)


def planning_price(moves: int, replays: bool) -> float:
    fixed, each = _REPLAYING if replays else _PLANNING
    return fixed + each * moves


def note_line(call: Sighting, state: Dispatcher, time: float) -> None:
    """Accounts for a call that was looked at, and that the library's line has served."""
    layout, kind, size = call.layout, call.request.kind, call.size
    prices = _CPU if layout.device == "cpu" else _GPU
    if layout.plan is not None:
        layout.line_trials += 1
        if layout.line_trials > _LINE_TRIALS and len(kind.line_sizes) < _MAX_LINE_SIZES:
            kind.line_sizes.add(size)
    if size >= UNMETERED:
        return
    if call.request.library.is_asynchronous or prices is _GPU:
        time = max(time, size * prices.rate)
    layout.rent, layout.line_time = layout.rent + time, min(layout.line_time, time)
    kind.rent, state.rent = kind.rent + int(time), state.rent + int(time)
    if size >= _LEAST_RATED_SIZE:
        kind.rates = (*kind.rates[-1:], max(time - _CALL_TIME, 1) / size)
    kind.new_plans += not call.is_repeat and _is_power_of_two(kind.new_plans)
    _set_least_size(call, state, prices)


def note_planning(call: Sighting, state: Dispatcher, time: float) -> None:
    """Accounts for a new layout's planning. The price follows slowly, as a recording is rare."""
    kind = call.request.kind
    kind.price += (min(time, 4 * kind.price) - kind.price) / 64
    kind.new_plans += 1
    _set_least_size(call, state, _CPU if call.layout.device == "cpu" else _GPU)


def _set_least_size(call: Sighting, state: Dispatcher, prices: _Prices) -> None:
    """From this size on, a call may pay for planning even if its layout never comes again."""
    kind = call.request.kind
    if kind.least_size:
        time = (kind.price or planning_price(1, True)) / _SHARE
        if call.layout.device not in state.started or kind.lacks_code:
            time = max(time, prices.start / _LIKELY_REPEATS)
        # The highest rate counts, so that a slow call's next one is looked at.
        rate = max(kind.rates, default=prices.rate)
        kind.least_size = min(max(time / rate, _LEAST_RATED_SIZE), _MAX_LEAST_SIZE)


def _rate(kind: Kind, prices: _Prices) -> float:
    """One measurement alone may hold a page fault or an import, so it can only lower the rate."""
    return min(kind.rates) if len(kind.rates) > 1 else min((prices.rate, *kind.rates))


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1
