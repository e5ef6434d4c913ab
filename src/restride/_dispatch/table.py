"""The one table of what calls remember: requests, layouts, plans and the native entry's records.

It is bounded by being emptied when it is full. That needs no lock and no bookkeeping on a hit.
Whatever is still in use comes back at the price of planning it again; compiled code is not lost.
"""

from typing import Any, TypeVar

Value = TypeVar("Value")

TABLE: dict[Any, Any] = {}
# The native entry's part of the table. A call's hash picks a pair of neighbouring places.
RECORDS: list[Any] = [None] * 4096
# The classes of layouts (`classes.py`) are few and slow to learn, so a full table keeps them.
KINS: dict[Any, Any] = {}
# A unit of weight stands for about 1 KiB.
CAPACITY = 16384

_weight = 0
_seen: set[int] = set()


def is_first_sight(key: Any) -> bool:
    """Notes a key by its hash alone.

    A loader's layouts never come again, and keeping them would keep Python's collector busy. So
    what is cheap to make again is remembered only from its second time on.
    """
    if (mark := hash(key)) in _seen:
        return False
    if len(_seen) >= CAPACITY:
        _seen.clear()
    _seen.add(mark)
    return True


def remember(key: Any, value: Value, weight: int = 1) -> Value:
    charge(weight)
    TABLE[key] = value
    return value


def charge(weight: int) -> None:
    """Accounts for memory that the table holds. One heavy value must not always empty it."""
    global _weight
    weight = min(weight, CAPACITY // 4)
    if _weight + weight > CAPACITY:
        _empty()
    _weight += weight


def forget_all() -> None:
    KINS.clear()
    _seen.clear()
    _empty()


def _empty() -> None:
    global _weight
    TABLE.clear()
    RECORDS[:] = [None] * len(RECORDS)
    _weight = 0
