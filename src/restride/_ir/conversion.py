"""What happens to an element between its load and its store."""

from typing import NamedTuple

import numpy as np

from restride._support.errors import ValidationError
from restride._support.narrow_types import raw_dtype

from .codes import Code
from .view import DType

FLOAT32 = np.dtype(np.float32)
MAX_PARAMETERS, _MAX_STEPS = 12, 32  # Of one conversion.


class Arithmetic(NamedTuple):
    """Casts the value and any parameter to `dtype`, applies `operation`, and rounds to `dtype`.

    With a parameter, the operation is `add`, `subtract`, `multiply`, `divide`, `subtract from`,
    `divide into`, `minimum` or `maximum`. Without one, it is `rint`; `round_away`, which takes a
    float32's ties away from zero; `negative`; or `sum`, which adds the terms of a move's reduce
    loops to +0. Integers wrap.
    """

    operation: str
    dtype: DType = FLOAT32
    parameter: DType | None = None  # The dtype in which the parameter is stored.
    # The zero that `minimum` and `maximum` give for +0 and -0: that of the "value", that of the
    # "parameter", or the one that is right by its "sign".
    tie: str = "value"

    def describe(self) -> str:
        return self.operation + f" in {self.dtype}" * (self.dtype != FLOAT32)


class Cast(NamedTuple):
    dtype: DType
    saturates: bool = False  # NaN gives the lowest integer, and a float8 does not overflow.

    def describe(self) -> str:
        return f"{'quantize' if self.saturates else 'cast'} to {self.dtype}"


class Field(NamedTuple):
    """Takes a code from a word of the source, or gives one for a word of the destination."""

    operation: str  # "unpack" is a first step. "pack" is a last one, and quantizes after others.
    code: Code

    def describe(self) -> str:
        return f"{self.operation} {self.code.name}" + " by a codebook" * bool(self.code.codebook)


class Calibration(NamedTuple):
    """How a block's extremes give its parameters. The extremes always include 0."""

    gives: str  # "scale", "zero_point", or "extremes": the least and the greatest, as two float32.
    is_symmetric: bool = False
    top: float = 1  # The scale takes the greatest size, or else the whole range, to this.
    lowest: int = 0  # The code from which `top` counts: the middle one, or else the lowest.
    scale_dtype: str = "float32"
    keeps_nan: bool = False  # A block that holds NaN gets a NaN scale, and the lowest zero point.

    def describe(self) -> str:
        return f"calibrate the {self.gives}"


Step = Arithmetic | Cast | Field | Calibration


class Conversion(NamedTuple):
    """The steps are a straight line. What the last one gives is cast to `dst`."""

    src: DType
    dst: DType
    steps: tuple[Step, ...] = ()

    @property
    def arithmetic(self) -> list[Arithmetic | Cast]:
        """The steps that take one number to another."""
        return [step for step in self.steps if isinstance(step, (Arithmetic, Cast))]

    @property
    def parameters(self) -> list[DType]:
        return [
            s.parameter for s in self.steps if type(s) is Arithmetic and s.parameter is not None
        ]

    @property
    def code(self) -> Code | None:
        return next((step.code for step in self.steps if type(step) is Field), None)

    @property
    def packs(self) -> bool:
        return any(type(step) is Field and step.operation == "pack" for step in self.steps)

    @property
    def sums(self) -> bool:
        return any(type(step) is Arithmetic and step.operation == "sum" for step in self.steps)

    @property
    def calibration(self) -> Calibration | None:
        return next((step for step in self.steps if type(step) is Calibration), None)

    def then(self, later: "Conversion") -> "Conversion":
        """One conversion that does both. A cast that the next step does anyway is left out."""
        between = self.dst if self.dst.isnative else self.dst.newbyteorder()
        held = self.arithmetic[-1].dtype if self.arithmetic else self.src
        wanted = later.arithmetic[0] if later.arithmetic else None
        is_implied = held == between or (type(wanted) is Arithmetic and wanted.dtype == between)
        casts = () if is_implied or self.only_swaps_bytes else (Cast(between),)
        return Conversion(self.src, later.dst, (*self.steps, *casts, *later.steps))

    @property
    def is_short(self) -> bool:
        """Whether one move can do it."""
        return len(self.steps) <= _MAX_STEPS and len(self.parameters) <= MAX_PARAMETERS

    @property
    def only_swaps_bytes(self) -> bool:
        plain = not self.steps and self.src != self.dst
        return plain and self.src.kind in "iufmM" and self.src.newbyteorder() == self.dst

    @property
    def is_generated(self) -> bool:
        """Whether the code generators have it. NumPy does the others, on the CPU only."""
        if self.only_swaps_bytes:
            return self.src.itemsize <= 8
        if not all(is_generated_dtype(t) or t.name in PARAMETER_FLOATS for t in self.parameters):
            return False
        if not all(is_generated_dtype(step.dtype) for step in self.arithmetic):
            return False
        return is_generated_dtype(self.src) and (
            is_generated_dtype(self.dst) or bool(self.calibration)
        )

    def __repr__(self) -> str:
        """It tells all conversions apart, though ml_dtypes prints both byte orders alike."""
        orders = [dtype.isnative for dtype in (self.src, self.dst, *self.parameters)]
        return f"Conversion{(*self, orders)}"

    def describe(self) -> str:
        steps = [step.describe() for step in self.steps]
        if not self.steps or type(self.steps[-1]) is not Cast or self.steps[-1].dtype != self.dst:
            steps.append(f"cast to {self.dst}")
        return ", ".join([str(self.src), *steps])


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


def is_generated_dtype(dtype: DType) -> bool:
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
