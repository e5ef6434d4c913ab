"""Floats of any device, with the operators and functions that `_ir/filters.py` takes from NumPy."""

from .convert import rint
from .number import Number


class Real:
    def __init__(self, number: Number) -> None:
        self.number = number

    def _with(self, opcode: str, other: "Real | float", is_reflected: bool = False) -> "Real":
        first, second = (self.number, self._own(other))[:: -1 if is_reflected else 1]
        return Real(first.apply(opcode, second))

    def _own(self, other: "Real | float") -> Number:
        return other.number if isinstance(other, Real) else self.number.like(float(other))

    def __add__(self, other: "Real | float") -> "Real":
        return self._with("fadd", other)

    def __mul__(self, other: "Real | float") -> "Real":
        return self._with("fmul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: "Real | float") -> "Real":
        return self._with("fsub", other)

    def __rsub__(self, other: float) -> "Real":
        return self._with("fsub", other, True)

    def __truediv__(self, other: "Real | float") -> "Real":
        return self._with("fdiv", other)

    def __rtruediv__(self, other: float) -> "Real":
        return self._with("fdiv", other, True)

    def __lt__(self, other: "Real | float") -> Number:
        return self.number.test("olt", self._own(other))

    def __gt__(self, other: "Real | float") -> Number:
        return self.number.test("ogt", self._own(other))


class Functions:
    """Stands in for NumPy. It makes constants like `like`."""

    def __init__(self, like: Real) -> None:
        self._like = like

    def where(self, condition: Number, chosen: Real | float, otherwise: Real | float) -> Real:
        return Real(self._like._own(otherwise).unless(condition, self._like._own(chosen)))

    def maximum(self, first: Real, second: Real | float) -> Real:
        return self.where(first > second, first, second)

    def minimum(self, first: Real, second: Real | float) -> Real:
        return self.where(first < second, first, second)

    def abs(self, x: Real) -> Real:
        return self.maximum(x, 0.0 - x)

    def floor(self, x: Real) -> Real:
        nearest = Real(rint(x.number))
        return self.where(nearest > x, nearest - 1.0, nearest)
