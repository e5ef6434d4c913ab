"""The description of how elements of under a byte are stored."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import gcd
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import numpy as np

from restride._ir.codes import CODES, Code
from restride._ir.conversion import FLOAT32, is_complex, is_number
from restride._ir.view import DType, Shape
from restride._support.arguments import as_dtype, as_integer, as_integers, resolve_axis, shown
from restride._support.errors import Naming, mismatch
from restride._support.quiet import quietly

_WORD_WIDTHS = {f"{sign}int{width}": width for sign in ("", "u") for width in (8, 16, 32, 64)}
_MAX_GROUP = 4096  # A plan has tables of this length.


@dataclass(frozen=True, init=False)
class Bits:
    """How elements of under a byte are stored in words of an integer dtype.

    `dtype` is bool, uint1 to uint6, int2 to int6, or float4_e2m1fn. Neighbours along `axis` share a
    `word`, which is filled from its lowest bits, and a field may continue in the next word.
    `order[k]` is the element, within each group of `len(order)`, that lies in the group's k-th
    lowest field. A group is whole words. With `values`, an unsigned type is a codebook: code k
    stands for `values[k]`.

    >>> rs.Bits("uint4", axis=0, word="int32")
    Bits(dtype='uint4', axis=0, word='int32', order=None, values=None)
    """

    dtype: str
    axis: int
    word: str
    order: tuple[int, ...] | None
    values: tuple[float, ...] | None = None
    # The bytes of the values, in hexadecimal. Unlike the floats, it tells -0 from 0 in a key.
    _codebook: str = field(default="", init=False, repr=False)

    def __init__(
        self,
        dtype: Any,
        *,
        axis: SupportsIndex = -1,
        word: Any = "uint8",
        order: Iterable[SupportsIndex] | None = None,
        values: Iterable[SupportsFloat] | None = None,
    ) -> None:
        with Naming("Bits"):
            code, word = code_named(dtype), _word_name(word)
            if code is None:
                raise mismatch("dtype", shown(dtype), f"one of {', '.join(CODES)}")
            if order is not None:
                order = _checked_order(order, _least_group(code, word))
            codebook = b""
            if values is not None:
                codebook = _checked_codebook(values, code)
                values = code._replace(codebook=codebook).values
            given = code.name, as_integer(axis, "axis"), word, order, values, codebook.hex()
        names = "dtype", "axis", "word", "order", "values", "_codebook"
        for name, value in zip(names, given, strict=True):
            object.__setattr__(self, name, value)


def code_named(dtype: Any) -> Code | None:
    """The type of under a byte for a name, or for a NumPy, ml_dtypes or PyTorch dtype."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    return CODES.get(name.lower().replace("fp4", "float4"))


def _word_name(word: Any) -> str:
    if isinstance(word, str) and word in _WORD_WIDTHS:
        return word
    dtype = as_dtype(word, "word")
    if dtype.kind not in "iu" or not dtype.isnative:
        raise mismatch("word", dtype, "an integer of 8, 16, 32 or 64 bits, in native byte order")
    return dtype.name


def _least_group(code: Code, word: str) -> int:
    """The fewest elements that fill whole words."""
    return _WORD_WIDTHS[word] // gcd(_WORD_WIDTHS[word], code.width)


def _checked_order(given: Any, least: int) -> Shape:
    order = as_integers(given, "order")
    if not order or len(order) % least or len(order) > _MAX_GROUP:
        expected = f"a multiple of {least} that is at most {_MAX_GROUP}, to fill whole words"
        raise mismatch("the length of order", len(order), expected)
    if sorted(order) != list(range(len(order))):
        raise mismatch("order", shown(order), f"a permutation of 0 to {len(order) - 1}")
    return order


def _checked_codebook(values: Any, code: Code) -> bytes:
    if not code.name.startswith("uint"):
        raise mismatch("dtype", code.name, f"uint{code.width}, as `values` makes it a codebook")
    try:
        numbers = np.asarray(values.tolist() if hasattr(values, "tolist") else values)
    except (TypeError, ValueError):
        numbers = np.array(None)
    if numbers.ndim != 1 or not is_number(numbers.dtype) or is_complex(numbers.dtype):
        raise mismatch("values", shown(values), "a sequence of real numbers")
    if len(numbers) != code.mask + 1:
        expected = f"{code.mask + 1}, one for each code of {code.name}"
        raise mismatch("the length of values", len(numbers), expected)
    rounded = quietly(numbers.astype, FLOAT32.newbyteorder("<"))
    if not np.isfinite(rounded).all():
        raise mismatch("values", shown(values), "numbers that are finite in float32")
    return bytes(rounded.tobytes())


def codebook_of(dtype: Any) -> str:
    """The values of a `Bits` as text for `with_codebook`, or else empty text."""
    return dtype._codebook if isinstance(dtype, Bits) else ""


def with_codebook(code: Code, codebook: str = "") -> Code:
    return code._replace(codebook=bytes.fromhex(codebook)) if codebook else code


def spelling_of(bits: Any, function: str) -> tuple[Any, ...]:
    """A `Bits` as plain values, which a cache key and a traced graph can hold."""
    if not isinstance(bits, Bits):
        with Naming(function):
            raise mismatch("bits", shown(bits), 'a Bits, such as rs.Bits("int4")')
    return bits.dtype, bits.axis, bits.word, bits.order, bits._codebook


def refuse_count(count: Any) -> None:
    with Naming("dequantize"):
        raise mismatch("count", shown(count), "none, as no `bits` is given")


class Packing(NamedTuple):
    """A `Bits` with its defaults filled in."""

    code: Code
    axis: int
    word: str
    order: Shape

    @staticmethod
    def of(spelling: Iterable[Any]) -> "Packing":
        name, axis, word, order, *codebook = spelling  # A saved graph may lack the last.
        code = with_codebook(CODES[name], *codebook)
        return Packing(code, axis, word, tuple(order or range(_least_group(code, word))))

    @property
    def word_width(self) -> int:
        return _WORD_WIDTHS[self.word]

    @property
    def least_group(self) -> tuple[int, int]:
        """The fewest fields that fill whole words, and the number of those words."""
        fields = _least_group(self.code, self.word)
        return fields, fields * self.code.width // self.word_width

    @property
    def words(self) -> int:
        """In a group."""
        return len(self.order) * self.code.width // self.word_width

    @property
    def fields(self) -> Shape:
        """The field of each element of a group."""
        return tuple(sorted(range(len(self.order)), key=self.order.__getitem__))

    def axis_in(self, shape: Shape) -> int:
        return resolve_axis(self.axis, len(shape), "bits")

    def packed_shape(self, shape: Shape) -> Shape:
        axis, size = self.axis_in(shape), len(self.order)
        return (*shape[:axis], (shape[axis] + size - 1) // size * self.words, *shape[axis + 1 :])

    def unpacked_shape(self, shape: Shape, count: int | None) -> Shape:
        axis = self.axis_in(shape)
        if shape[axis] % self.words:
            expected = f"whole groups of {self.words} words along axis {axis}"
            raise mismatch("the shape of x", tuple(shape), expected)
        capacity = shape[axis] // self.words * len(self.order)
        if count is not None and count > capacity:
            expected = f"at most {capacity}, which the {shape[axis]} words along axis {axis} hold"
            raise mismatch("count", count, expected)
        return (*shape[:axis], capacity if count is None else count, *shape[axis + 1 :])

    def require_word(self, dtype: DType, name: str) -> None:
        if dtype != self.word:
            raise mismatch(f"the dtype of {name}", dtype, f"{self.word}, the word of its Bits")
