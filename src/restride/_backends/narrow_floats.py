"""Converts between float32 and narrower floats, with integer arithmetic if no instruction does.

LLVM's own conversions would call helper functions that are not linked into the process.
"""

from restride._ir.conversion import FLOAT_FORMATS, NARROW_FLOATS, POWER_OF_TWO

from .number import Number

_MAGNITUDE = 0x7FFF_FFFF
_INFINITY = 0x7F80_0000
_FRACTION_BITS = 23
_BIAS = 127


def widen(bits: Number, name: str) -> Number:
    exponent_bits, fraction_bits, _, has_infinity, own_bias = FLOAT_FORMATS[name]
    if name == "bfloat16":
        return (bits.resized(32) << 16).viewed("float")
    if name == POWER_OF_TWO:  # Setting one bit makes its least code 2^-127, and its greatest NaN.
        bits = bits.resized(32)
        power, is_plain = bits << _FRACTION_BITS, (bits + 1 & 0xFE).test("ne", 0)
        return (power | 1 << _FRACTION_BITS - 1).unless(is_plain, power).viewed("float")
    if name == "float8_e5m2":  # It is the high byte of a half.
        return widen(bits.resized(16) << 8, "float16")
    if done := bits.by_instruction(f"from {name}", "float"):
        return done
    width, bias = exponent_bits + fraction_bits, own_bias or (1 << exponent_bits - 1) - 1
    bits = bits.resized(32)
    magnitude = bits & (1 << width) - 1
    normal = (magnitude << _FRACTION_BITS - fraction_bits) + (_BIAS - bias << _FRACTION_BITS)
    special = (1 << width) - (1 << fraction_bits if has_infinity else 1)
    if own_bias is None:
        normal = normal.unless(magnitude.test("sge", special), normal | _INFINITY)
    subnormal = magnitude.cast("sitofp", "float") * 2.0 ** (1 - bias - fraction_bits)
    unsigned = normal.unless(magnitude.test("slt", 1 << fraction_bits), subnormal.viewed("i32"))
    if own_bias is not None:
        unsigned = bits.like(_MAGNITUDE).unless(bits.test("ne", 1 << width), unsigned)
    return (unsigned | bits >> width << 31).viewed("float")


def narrow(value: Number, name: str) -> Number:
    """Rounds to nearest, ties to even. Overflow gives infinity, or NaN if the format has none."""
    exponent_bits, fraction_bits, _, has_infinity, _ = NARROW_FLOATS[name]
    width, bias = exponent_bits + fraction_bits, (1 << exponent_bits - 1) - 1
    if done := value.by_instruction(f"to {name}", f"i{width + 1}"):
        return done
    bits, dropped = value.viewed("i32"), _FRACTION_BITS - fraction_bits
    # The NaN that NumPy and ml_dtypes give for an ordinary one.
    nan = (1 << width) - (1 << fraction_bits - 1 if has_infinity else 1)

    def rounded(bits: Number, exponent_shift: int) -> Number:
        """The result is still `dropped` bits too far left."""
        half = (1 << dropped - 1) - 1
        return bits + (half - (exponent_shift << _FRACTION_BITS)) + (bits >> dropped & 1)

    if name == "bfloat16":
        signed_nan = bits & 1 << 31 | nan << dropped
        return (rounded(bits, 0).unless(value.test("uno", value), signed_nan) >> 16).resized(16)
    magnitude = bits & _MAGNITUDE
    # Add a float whose last bit is worth the smallest subnormal, so that the hardware rounds.
    anchor = _BIAS - bias + dropped + 1 << _FRACTION_BITS
    subnormal = (magnitude.viewed("float") + bits.like(anchor).viewed("float")).viewed(
        "i32"
    ) - anchor
    is_subnormal = magnitude.test("slt", _BIAS - bias + 1 << _FRACTION_BITS)
    result = (rounded(magnitude, _BIAS - bias) >> dropped).unless(is_subnormal, subnormal)
    overflow = (1 << width) - (1 << fraction_bits) if has_infinity else nan
    result = result.unless(result.test("sgt", overflow), overflow)
    if has_infinity:
        result = result.unless(magnitude.test("sgt", _INFINITY), nan)
    return (result | bits >> 31 << width).resized(width + 1)


def double_to_odd_float(value: Number) -> Number:
    """Rounds a double to odd, so that rounding again to a narrower float is correctly rounded."""
    nearest = value.cast("fptrunc", "float")
    back, bits = nearest.cast("fpext", "double"), nearest.viewed("i32")
    sizes = [(number.viewed("i64") & (1 << 63) - 1).viewed("double") for number in (back, value)]
    toward_zero = bits.unless(sizes[0].test("ogt", sizes[1]), bits - 1)
    return bits.unless(back.test("one", value), toward_zero | 1).viewed("float")


def integer_to_odd_float(value: Number, signed: bool) -> Number:
    """Rounds an integer to odd: low bits that a float32 cannot hold become one sticky bit."""
    size = value.unless(value.test("slt", 0), value.like(0) - value) if signed else value
    kept = value
    for dropped in range(12, int(value.kind[1:]) - 12, 12):
        low = (1 << dropped) - 1
        sticky = (value | (value & low) + low) & ~low
        kept = kept.unless(size.test("uge", 1 << dropped + 12), sticky)
    return kept.cast("sitofp" if signed else "uitofp", "float")
