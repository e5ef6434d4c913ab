"""The types of under a byte, and how their codes lie in words."""

from typing import NamedTuple


class Code(NamedTuple):
    """A type of under a byte. A *code* is the bits of one of its values."""

    name: str
    width: int
    lowest: int
    highest: int

    @property
    def is_float(self) -> bool:
        return self.name.startswith("float")

    @property
    def is_signed_integer(self) -> bool:
        return self.name.startswith("int")

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1

    @property
    def unpacked_dtype(self) -> str:
        return "bool" if self.name == "bool" else "int8" if self.is_signed_integer else "uint8"


CODES = {
    code.name: code
    for code in (
        Code("bool", 1, 0, 1),
        Code("uint1", 1, 0, 1),
        Code("int2", 2, -2, 1),
        Code("uint2", 2, 0, 3),
        Code("int4", 4, -8, 7),
        Code("uint4", 4, 0, 15),
        Code("float4_e2m1fn", 4, -6, 6),
    )
}

FLOAT4_VALUES = tuple(sign * size for sign in (1, -1) for size in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6))
# float4 has no NaN. One becomes -0, as the usual NaN does in ml_dtypes.
FLOAT4_NAN = 8


class Group(NamedTuple):
    """The elements that share some words, which a packing move reads at each point of its loops.

    `strides` has one entry for each operand: from word to word for the packed array, from element
    to element for the other, and from entry to entry for a parameter. The two tables have one item
    for each element. In a last, partial group, some fields have no element.
    """

    words: int
    strides: tuple[int, ...]
    fields: tuple[int, ...]  # Its field, counted from the lowest of the first word.
    entries: tuple[int, ...]  # Its entry in each parameter.
