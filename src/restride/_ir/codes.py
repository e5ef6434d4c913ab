"""The types of under a byte, and how their codes lie in words."""

from math import gcd
from struct import unpack
from typing import NamedTuple

from restride._support.integers import ceil_div

CODEBOOK = "a codebook"


class Code(NamedTuple):
    """A type of under a byte. A *code* is the bits of one of its values."""

    name: str
    width: int
    lowest: int
    highest: int
    codebook: bytes = b""  # The float32 that each code stands for, if the caller gave those.

    @property
    def is_float(self) -> bool:
        """Whether its codes stand for `values`, and not for integers."""
        return bool(self.codebook) or self.name.startswith("float")

    @property
    def values(self) -> tuple[float, ...]:
        """Those of a float type, by their codes."""
        return unpack(f"<{self.mask + 1}f", self.codebook) if self.codebook else FLOAT4_VALUES

    @property
    def label(self) -> str:
        """Its name in messages."""
        return CODEBOOK if self.codebook else self.name

    @property
    def is_signed_integer(self) -> bool:
        return self.name.startswith("int")

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1

    @property
    def unpacked_dtype(self) -> str:
        return "bool" if self.name == "bool" else "int8" if self.is_signed_integer else "uint8"

    @property
    def crosses_words(self) -> bool:
        return bool(8 % self.width)

    def most_fields_in(self, word_width: int) -> int:
        """The most fields that have some of their bits in one word."""
        earlier_bits = self.width - gcd(self.width, word_width)
        return ceil_div(earlier_bits + word_width, self.width)

    def shifts_in_words(self, field: int, word_width: int) -> dict[int, int]:
        """The one or two words that hold a field, each with the place of the code's lowest bit.

        That place is negative in a second word, which holds the code's high bits.
        """
        word, shift = divmod(field * self.width, word_width)
        if shift + self.width <= word_width:
            return {word: shift}
        return {word: shift, word + 1: shift - word_width}


CODES = {
    code.name: code
    for code in (
        Code("bool", 1, 0, 1),
        Code("uint1", 1, 0, 1),
        *[Code(f"int{n}", n, -1 << n - 1, (1 << n - 1) - 1) for n in range(2, 7)],
        *[Code(f"uint{n}", n, 0, (1 << n) - 1) for n in range(2, 7)],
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
