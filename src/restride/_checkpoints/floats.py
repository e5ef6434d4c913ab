"""Finds infinities and NaN by their bits, which needs no package for the narrow floats."""

from restride._ir.evaluate import as_numbers
from restride._ir.view import NDArray
from restride._support.narrow_types import RAW_TYPES

# Without its sign, every value from these bits up is infinite or NaN.
LEAST_NOT_FINITE = {
    "bfloat16": 0x7F80,
    "float16": 0x7C00,
    "float32": 0x7F80 << 16,
    "float64": 0x7FF0 << 48,
    "float8_e4m3fn": 0x7F,
    "float8_e5m2": 0x7C,
}
_COMPARED_AT_ONCE = 1 << 12


class BadValuesError(Exception):
    """Its argument says what is wrong with a block, in words that follow the tensor's name."""


def _name_of(values: NDArray) -> str:
    return (RAW_TYPES.get(values.dtype) or values.dtype).name


def is_finite(values: NDArray) -> bool:
    """The greatest signed integer finds the positive ones, and the greatest unsigned the rest."""
    least, size = LEAST_NOT_FINITE[_name_of(values)], values.itemsize
    sign = 1 << 8 * size - 1
    return bool(values.view(f"i{size}").max() < least > int(values.view(f"u{size}").max()) - sign)


def _finite_mask(values: NDArray) -> NDArray:
    magnitudes: NDArray = values.view(f"u{values.itemsize}") & (1 << 8 * values.itemsize - 1) - 1
    mask: NDArray = magnitudes < LEAST_NOT_FINITE[_name_of(values)]
    return mask


def require_no_overflow(wide: NDArray, narrow: NDArray) -> None:
    """`narrow` is the cast of `wide`."""
    for start in range(0, wide.size, _COMPARED_AT_ONCE):
        before, after = (array.flat[start : start + _COMPARED_AT_ONCE] for array in (wide, narrow))
        if (lost := _finite_mask(before) & ~_finite_mask(after)).any():
            value, name = as_numbers(before[lost])[0], _name_of(narrow)
            raise BadValuesError(f"holds {value:g}, which overflows {name}; give a wider dtype")
