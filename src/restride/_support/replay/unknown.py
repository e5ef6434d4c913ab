"""Integers that write what is done to them on a tape."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from math import inf
from typing import Any

Bounds = tuple[int, int]  # The least and the greatest value, both included.


class Tape:
    """The unknowns of one calculation, each after those that it is made from."""

    def __init__(self) -> None:
        self.steps: list[Unknown] = []
        self._by_formula: dict[tuple[Any, ...], Unknown] = {}

    def add(self, formula: str, inputs: Sequence[Any], value: Any, bounds: Bounds) -> "Unknown":
        self.steps.append(step := Unknown(self, formula, inputs, value, bounds))
        return step

    def number(self, formula: str, inputs: Sequence[Any], value: int, bounds: Bounds) -> Any:
        """An integer if the bounds leave no choice, and else the one unknown for this formula."""
        if bounds[0] == bounds[1]:
            return value
        key = formula, *[(id(n),) if type(n) is Unknown else n for n in inputs]
        if key not in self._by_formula:
            self._by_formula[key] = self.add(formula, inputs, value, bounds)
        return self._by_formula[key]


RUNNING_TAPE: ContextVar[Tape | None] = ContextVar("tape", default=None)


def _binary(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator's method and its reflection."""

    def method(own: "Unknown", other: Any) -> Any:
        return function(own, other) if _is_integer(other) else NotImplemented

    def reflected(own: "Unknown", other: Any) -> Any:
        return function(other, own) if _is_integer(other) else NotImplemented

    return method, reflected


def _is_integer(value: Any) -> bool:
    return type(value) is Unknown or isinstance(value, int)


def _read(number: Any) -> tuple[Any, int, int, int]:
    """The number (an integer, if it has been tied to one), its value, and its bounds."""
    if type(number) is not Unknown:
        return (int(number),) * 4
    if number.tape is not RUNNING_TAPE.get():
        raise RuntimeError("an unknown has outlived its tape")
    return number.value if number.low == number.high else number, number.value, *number.bounds


def _make(formula: str, first: Any, second: Any, value: int, *ends: int) -> Any:
    tape = RUNNING_TAPE.get()
    assert tape is not None
    return tape.number(formula, (first, second), value, (min(ends), max(ends)))


def _add(first: Any, second: Any) -> Any:
    (a, x, a_low, a_high), (b, y, b_low, b_high) = _read(first), _read(second)
    if a_low == a_high == 0 or b_low == b_high == 0:
        return a if b_low == b_high == 0 else b
    return _make("{} + {}", a, b, x + y, a_low + b_low, a_high + b_high)


def _subtract(first: Any, second: Any) -> Any:
    (a, x, a_low, a_high), (b, y, b_low, b_high) = _read(first), _read(second)
    if a is b or b_low == b_high == 0:
        return 0 if a is b else a
    return _make("{} - {}", a, b, x - y, a_low - b_high, a_high - b_low)


def _multiply(first: Any, second: Any) -> Any:
    (a, x, a_low, a_high), (b, y, b_low, b_high) = _read(first), _read(second)
    if a_low == a_high == 1 or b_low == b_high == 1:
        return a if b_low == b_high == 1 else b
    if id(a) > id(b):  # Both orders give the same unknown.
        a, b = b, a
    ends = a_low * b_low, a_low * b_high, a_high * b_low, a_high * b_high
    return _make("{} * {}", a, b, x * y, *ends)


def _divide(first: Any, second: Any) -> Any:
    if second < 1:
        second = int(second)
    (a, x, a_low, a_high), (b, y, b_low, b_high) = _read(first), _read(second)
    if a is b or b_low == b_high == 1:
        return 1 if a is b else a
    ends = a_low // b_low, a_low // b_high, a_high // b_low, a_high // b_high
    return _make("{} // {}", a, b, x // y, *ends)


def _remainder(first: Any, second: Any) -> Any:
    if second < 1:
        return int(first) % int(second)
    (a, x, a_low, a_high), (b, y, b_low, b_high) = _read(first), _read(second)
    return a if a_low >= 0 and a_high < b_low else _make("{} % {}", a, b, x % y, 0, b_high - 1)


def _is_less(first: Any, second: Any) -> bool:
    (a, x, a_low, a_high), (b, y, b_low, b_high) = _read(first), _read(second)
    if a is b or a_high < b_low or a_low >= b_high:
        return x < y
    if type(b) is int:
        a.narrow(*((a_low, b - 1) if x < y else (b, a_high)))
    elif type(a) is int:
        b.narrow(*((a + 1, b_high) if x < y else (b_low, a)))
    else:
        return bool(int(_make("{} < {}", a, b, int(x < y), 0, 1)))
    return x < y


def _is_equal(first: Any, second: Any) -> bool:
    (a, x, a_low, a_high), (b, y, b_low, b_high) = _read(first), _read(second)
    if a is b or a_high < b_low or b_high < a_low or type(a) is type(b) is int:
        return x == y
    if type(a) is int:
        a, x, b, y = b, y, a, x
    if type(b) is int and (x == y or y in a.bounds):
        a.narrow(*((y, y) if x == y else (a.low + (y == a.low), a.high - (y == a.high))))
        return x == y
    return bool(int(_make("{} == {}", a, b, int(x == y), 0, 1)))


def _comparison(test: Callable[[Any, Any], bool], with_infinity: bool) -> Any:
    def method(own: "Unknown", other: Any) -> Any:
        if _is_integer(other):
            return test(own, other)
        if isinstance(other, (str, tuple, list, type(None))):
            return NotImplemented
        if other != inf:  # Python would go on to call two different objects unequal.
            raise TypeError(f"an unknown cannot be compared with a {type(other).__name__}")
        return with_infinity

    return method


class Unknown:
    """One step of a tape: `formula` applied to `inputs`, which has `value` in this run."""

    __slots__ = ("formula", "given_bounds", "high", "inputs", "low", "tape", "value")
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, tape: Tape, formula: str, inputs: Sequence[Any], value: Any, bounds: Bounds
    ) -> None:
        self.tape, self.formula, self.inputs, self.value = tape, formula, inputs, value
        self.given_bounds = bounds  # These follow from the inputs, so a script need not check them.
        self.low, self.high = bounds

    @property
    def bounds(self) -> Bounds:
        return self.low, self.high

    def narrow(self, low: int, high: int) -> None:
        self.low, self.high = max(self.low, low), min(self.high, high)

    __add__, __radd__ = _binary(_add)
    __sub__, __rsub__ = _binary(_subtract)
    __mul__, __rmul__ = _binary(_multiply)
    __floordiv__, __rfloordiv__ = _binary(_divide)
    __mod__, __rmod__ = _binary(_remainder)
    __divmod__, __rdivmod__ = _binary(lambda a, b: (_divide(a, b), _remainder(a, b)))
    __lshift__, __rlshift__ = _binary(lambda a, b: a * (1 << int(b)))
    __lt__ = _comparison(_is_less, True)
    __le__ = _comparison(lambda a, b: not _is_less(b, a), True)
    __gt__ = _comparison(lambda a, b: _is_less(b, a), False)
    __ge__ = _comparison(lambda a, b: not _is_less(a, b), False)
    __eq__ = _comparison(_is_equal, False)

    def __neg__(self) -> Any:
        return _subtract(0, self)

    def __abs__(self) -> Any:
        return -self if _is_less(self, 0) else self

    def __bool__(self) -> bool:
        return not _is_equal(self, 0)

    def __index__(self) -> int:
        value = _read(self)[1]
        self.narrow(value, value)
        return value

    def bit_length(self) -> int:
        number, value, *_ = _read(abs(self))
        if type(number) is Unknown:
            number.narrow(1 << value.bit_length() >> 1, (1 << value.bit_length()) - 1)
        return value.bit_length()


def smaller(first: int, second: int) -> int:
    """`min` of two integers."""
    if type(first) is type(second) is int:
        return first if first < second else second
    (a, x, a_low, a_high), (b, y, b_low, b_high) = _read(first), _read(second)
    if a is b or a_high <= b_low or b_high <= a_low:
        return a if a is b or a_high <= b_low else b  # type: ignore[no-any-return]
    ends = min(a_low, b_low), min(a_high, b_high)
    return _make("{0} if {0} < {1} else {1}", a, b, min(x, y), *ends)  # type: ignore[no-any-return]


def larger(first: int, second: int) -> int:
    """`max` of two integers."""
    if type(first) is type(second) is int:
        return first if first > second else second
    (a, x, a_low, a_high), (b, y, b_low, b_high) = _read(first), _read(second)
    if a is b or a_low >= b_high or b_low >= a_high:
        return a if a is b or a_low >= b_high else b  # type: ignore[no-any-return]
    ends = max(a_low, b_low), max(a_high, b_high)
    return _make("{0} if {0} > {1} else {1}", a, b, max(x, y), *ends)  # type: ignore[no-any-return]
