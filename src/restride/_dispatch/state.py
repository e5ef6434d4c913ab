"""All that calls remember: one `Dispatcher`, and the records that it holds."""

from array import array
from collections import Counter
from collections.abc import Hashable
from math import inf
from typing import Any, TypeVar

from restride._arrays.library import Library, as_items
from restride._ops.operation import Operation

from .classes import LayoutClass
from .plan import Plan

Value = TypeVar("Value")

# The caches may hold this much. A unit of weight stands for about 1 KiB.
CAPACITY = 16384
_MAX_KINDS = 1024
# The first call of a kind is looked at if it has this many bytes.
_FIRST_LEAST_SIZE = 128 << 10


class Kind:
    """The calls of one operation and dtype on one type of array, whatever their layouts.

    Requests that differ only in their operation's numbers, such as the widths of `pad`, share one.
    Times are in nanoseconds.
    """

    def __init__(self, has_line: bool, rate: float = 0) -> None:
        """`rate` is the line's time for a byte, if that is known to be high."""
        # A call goes straight to the library's line if these four say so.
        self.least_size: float = _FIRST_LEAST_SIZE / max(rate, 1) if has_line else 0
        self.unseen = 0  # The line's time since the last look.
        self.planned_sizes: set[int] = set()  # As bit lengths.
        self.line_sizes: set[int] = set()  # Those of layouts on which the line has beaten a plan.

        self.rent = 0  # The line's time since this kind last needed a compiler.
        # Its time for a byte, at the last two looks.
        self.rates: tuple[float, ...] = (rate, rate) if rate else ()
        self.price: float = 0  # Of planning a new layout, once that is known.
        self.lacks_code = False  # The last layout that was planned needed a compiler.
        self.new_plans = self.requests = 0
        self.classes: dict[Hashable, LayoutClass] = {}


class Request:
    """What a call asks for, apart from its arrays: an operation and a dtype."""

    __slots__ = ("dtype", "eager", "kind", "library", "meter", "namespace", "op")

    def __init__(self, op: Operation, library: Library, x: Any, dtype: Any, kind: Kind) -> None:
        items = as_items(x)
        self.op, self.library = op, library
        self.namespace: Any = library.namespace
        self.dtype, self.kind = dtype, kind
        self.eager, self.meter = (
            library.eager_for(op, dtype, items is x),
            library.meter_for(items[0]),
        )


class Layout:
    """What is known of one request on arrays of one layout. Times are in nanoseconds."""

    plan: Plan | None = None  # It runs generated code.
    fallback: Plan | None = None  # NumPy runs its moves, since the library's line has declined.
    needs_gradient = False
    # What has stood in the way of a plan.
    obstacle = ""
    price: float = 0
    lacks_code = False

    rent: float = 0  # The line's time in all.
    # The best time of each route.
    line_time: float = inf
    plan_time: float = inf
    looks = runs = line_trials = next_offer = 0

    def __init__(self, device: str) -> None:
        self.device = device


class Dispatcher:
    """The caches are bounded by being emptied when they are full, which needs no lock.

    Whatever is still in use comes back at the price of planning it again. Mapped code is not lost.
    """

    def __init__(self) -> None:
        self.requests: dict[Hashable, Request] = {}
        self.layouts: dict[Hashable, Layout] = {}
        self.plans: dict[Hashable, Plan] = {}  # For callers that have chosen the route themselves.
        self.parameters: dict[Hashable, tuple[Any, ...]] = {}
        # A call's hash picks a pair of neighbouring places among the native entry's records.
        self.records: list[Any] = [None] * 4096
        self._weight = 0
        # A loader's layouts never come again, and keeping them would keep Python's collector busy.
        # So a key is at first noted only by its hash, with the time that its call took.
        self.seen_once: dict[int, float] = {}
        # Kinds are few and slow to learn, so they outlast the caches.
        self.kinds: dict[Hashable, Kind] = {}

        self.rent = 0  # The time of all the library's lines.
        self.arrays_found = 0  # By Python, in calls that the native entry might have served.
        self.started: set[str] = set()  # The devices whose back end has been loaded.
        self.without_compiler: set[str] = set()
        # How many calls each route has served. The native entry adds to `native_calls`.
        self.counts: Counter[str] = Counter()
        self.native_calls = array("q", [0])

    def remember(
        self, cache: dict[Hashable, Value], key: Hashable, value: Value, weight: int = 1
    ) -> Value:
        self.charge(weight)
        cache[key] = value
        return value

    def charge(self, weight: int) -> None:
        """Accounts for memory that is held. One heavy value must not always empty the caches."""
        weight = min(weight, CAPACITY // 4)
        if self._weight + weight > CAPACITY:
            self._empty()
        self._weight += weight

    def note(self, mark: int, time: float = inf) -> None:
        if len(self.seen_once) >= CAPACITY:
            self.seen_once.clear()
        self.seen_once[mark] = time

    def add_kind(self, key: Hashable, kind: Kind) -> Kind:
        if len(self.kinds) >= _MAX_KINDS:
            self.kinds.clear()
        return self.kinds.setdefault(key, kind)

    def forget(self) -> None:
        self.kinds.clear()
        self.seen_once.clear()
        self._empty()

    def _empty(self) -> None:
        for cache in (self.requests, self.layouts, self.plans, self.parameters):
            cache.clear()
        self.records[:] = [None] * len(self.records)
        self._weight = 0


STATE = Dispatcher()
