"""What happens to an element between its load and its store."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from restride._support.errors import ValidationError

from .view import DType


class Formula(Enum):
    """How a value becomes one of the destination's dtype, after the steps."""

    CAST = "cast"
    QUANTIZE = "quantize"  # Saturates, and takes NaN to the lowest integer.
    SUM = "sum"  # Adds to +0, rounding to the dtype.


class ScalarOp(NamedTuple):
    """Float32 arithmetic: `divide`, `subtract`, `multiply` or `add` by a parameter, or `rint`."""

    operation: str
    parameter: DType | None = None


class Conversion(NamedTuple):
    src: DType
    dst: DType
    formula: Formula = Formula.CAST
    scalar_ops: tuple[ScalarOp, ...] = ()

    @property
    def parameters(self) -> list[DType]:
        return [step.parameter for step in self.scalar_ops if step.parameter is not None]

    @property
    def only_swaps_bytes(self) -> bool:
        plain = self.formula is Formula.CAST and not self.scalar_ops
        return plain and self.src.newbyteorder() == self.dst and self.src.kind in "iufmM"

    @property
    def is_generated(self) -> bool:
        """Whether the code generators have it. NumPy does the others, on the CPU only."""
        if self.only_swaps_bytes:
            return self.src.itemsize <= 8
        return all(map(_is_generated, (self.src, self.dst, *self.parameters)))

    def describe(self) -> str:
        steps = "".join(f"{step.operation}, " for step in self.scalar_ops)
        return f"{self.src}, {steps}{self.formula.value} to {self.dst}"


class FloatFormat(NamedTuple):
    """A float narrower than float32. Without infinities, all ones is its only NaN."""

    exponent_bits: int
    fraction_bits: int
    largest: float
    has_infinity: bool = True


NARROW_FLOATS = {
    "float16": FloatFormat(5, 10, 65504.0),
    "bfloat16": FloatFormat(8, 7, 3.3895313892515355e38),
    "float8_e5m2": FloatFormat(5, 2, 57344.0),
    "float8_e4m3fn": FloatFormat(4, 3, 448.0, has_infinity=False),
}


def _is_generated(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.name in (*NARROW_FLOATS, "float32", "float64")


def is_complex(dtype: DType) -> bool:
    return "complex" in dtype.name


def is_number(dtype: DType) -> bool:
    """Booleans and the numbers of NumPy and ml_dtypes, those under a byte aside."""
    if dtype.type.__module__ == "ml_dtypes":
        return dtype.name.startswith(("bfloat16", "float8"))
    return dtype.kind in "biufc"


def require_real(dtype: DType, name: str) -> None:
    if not is_number(dtype) or is_complex(dtype):
        raise ValidationError(
            f"{name} is {dtype}, expected booleans or real numbers of whole bytes"
        )


def require_castable(src: DType, dst: DType) -> None:
    if src == dst or (np.can_cast(src, dst, "equiv") and not src.hasobject):
        return
    if src.kind == dst.kind and (src.kind in "SU" or (src.kind in "mM" and "[" in dst.str)):
        return  # Text changes its width, and a date or a duration its unit.
    if not is_number(src) or not is_number(dst):
        expected = (
            "booleans or numbers of whole bytes on both sides, or another width, unit or byte order"
        )
    elif is_complex(src) and not is_complex(dst):
        expected = "a complex one, as the imaginary part would be lost"
    else:
        return
    raise ValidationError(f"dtype is {dst} for an input of {src}, expected {expected}")
