"""What happens to an element between its load and its store."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from restride._support.errors import ValidationError
from restride._support.narrow_types import raw_dtype

from .codes import Code
from .view import DType


class Formula(Enum):
    """How a value becomes one of the destination's dtype, after the steps."""

    CAST = "cast"
    QUANTIZE = "quantize"  # Saturates, and takes NaN to the lowest integer.
    SUM = "sum"  # Adds to +0, rounding to the dtype.
    PACK = "pack"  # Gives a code for a word of `dst`. It quantizes if there are steps.
    UNPACK = "unpack"  # Takes a code from a word of `src`, and casts its value.
    CALIBRATE = "calibrate"  # Finds the extremes of many values, and gives what follows from them.


class ScalarOp(NamedTuple):
    """Float32 arithmetic: `divide`, `subtract`, `multiply` or `add` by a parameter, or `rint`."""

    operation: str
    parameter: DType | None = None


class Calibration(NamedTuple):
    """How a block's extremes give its parameters. The extremes always include 0."""

    gives: str  # "scale", "zero_point", or "extremes": the least and the greatest, as two float32.
    is_symmetric: bool = False
    top: float = 1  # The scale takes the greatest size, or else the whole range, to this.
    lowest: int = 0  # The code from which `top` counts: the middle one, or else the lowest.
    scale_dtype: str = "float32"
    keeps_nan: bool = False  # A block that holds NaN gets a NaN scale, and the lowest zero point.


class Conversion(NamedTuple):
    src: DType
    dst: DType
    formula: Formula = Formula.CAST
    scalar_ops: tuple[ScalarOp, ...] = ()
    code: Code | None = None  # For `PACK` and `UNPACK`.
    calibration: Calibration | None = None

    @property
    def parameters(self) -> list[DType]:
        return [step.parameter for step in self.scalar_ops if step.parameter is not None]

    @property
    def only_swaps_bytes(self) -> bool:
        plain = self.formula is Formula.CAST and not self.scalar_ops and self.src != self.dst
        return plain and self.src.kind in "iufmM" and self.src.newbyteorder() == self.dst

    @property
    def is_generated(self) -> bool:
        """Whether the code generators have it. NumPy does the others, on the CPU only."""
        if self.only_swaps_bytes:
            return self.src.itemsize <= 8
        if not all(_is_generated(t) or t.name in PARAMETER_FLOATS for t in self.parameters):
            return False
        return _is_generated(self.src) and (_is_generated(self.dst) or bool(self.calibration))

    def __repr__(self) -> str:
        """It tells all conversions apart, though ml_dtypes prints both byte orders alike."""
        orders = [dtype.isnative for dtype in (self.src, self.dst, *self.parameters)]
        return f"Conversion{(*self, orders)}"

    def describe(self) -> str:
        steps = "".join(f"{step.operation}, " for step in self.scalar_ops)
        verb = self.formula.value + (f" {self.code.name}" if self.code else "")
        if self.calibration:
            verb += f" the {self.calibration.gives}"
        return f"{self.src}, {steps}{verb} to {self.dst}"


class FloatFormat(NamedTuple):
    """A float narrower than float32. Without infinities, all ones is its only NaN."""

    exponent_bits: int
    fraction_bits: int
    largest: float
    has_infinity: bool = True
    # With a bias of its own, a format has no -0, and that code is its only NaN.
    bias: int | None = None


NARROW_FLOATS = {
    "float16": FloatFormat(5, 10, 65504.0),
    "bfloat16": FloatFormat(8, 7, 3.3895313892515355e38),
    "float8_e5m2": FloatFormat(5, 2, 57344.0),
    "float8_e4m3fn": FloatFormat(4, 3, 448.0, has_infinity=False),
}
POWER_OF_TWO = "float8_e8m0fnu"
# Generated code reads these as parameters, and does not convert arrays of them.
PARAMETER_FLOATS = {
    POWER_OF_TWO: FloatFormat(8, 0, 2.0**127, has_infinity=False),
    "float8_e3m4": FloatFormat(3, 4, 15.5),
    "float8_e4m3": FloatFormat(4, 3, 240.0),
    "float8_e4m3fnuz": FloatFormat(4, 3, 240.0, has_infinity=False, bias=8),
    "float8_e4m3b11fnuz": FloatFormat(4, 3, 30.0, has_infinity=False, bias=11),
    "float8_e5m2fnuz": FloatFormat(5, 2, 57344.0, has_infinity=False, bias=16),
    "float8_e5m3fnu": FloatFormat(5, 3, 114688.0, has_infinity=False),
}
FLOAT_FORMATS = NARROW_FLOATS | PARAMETER_FLOATS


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
    if src == dst or (is_number(src) and is_number(dst) and not is_complex(src)):
        return
    if np.can_cast(raw_dtype(src), raw_dtype(dst), "equiv") and not src.hasobject:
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
