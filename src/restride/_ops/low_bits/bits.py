"""The description of how elements of under a byte are stored."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex

from restride._ir.codes import CODES, Code
from restride._ir.view import DType, Shape
from restride._support.arguments import as_dtype, as_integer, as_integers, resolve_axis, shown
from restride._support.errors import Naming, mismatch

_WORD_WIDTHS = {f"{sign}int{width}": width for sign in ("", "u") for width in (8, 16, 32, 64)}
_MAX_GROUP = 4096  # A plan has tables of this length.


@dataclass(frozen=True, init=False)
class Bits:
    """How elements of under a byte are stored in words of an integer dtype.

    `dtype` is bool, uint1, int2, uint2, int4, uint4 or float4_e2m1fn. Neighbours along `axis` share
    a `word`, which is filled from its lowest bits. `order[k]` is the element, within each group of
    `len(order)`, that lies in the group's k-th lowest field. A group is whole words.

    >>> rs.Bits("uint4", axis=0, word="int32")
    Bits(dtype='uint4', axis=0, word='int32', order=None)
    """

    dtype: str
    axis: int
    word: str
    order: tuple[int, ...] | None

    def __init__(
        self,
        dtype: Any,
        *,
        axis: SupportsIndex = -1,
        word: Any = "uint8",
        order: Iterable[SupportsIndex] | None = None,
    ) -> None:
        with Naming("Bits"):
            code, word = code_named(dtype), _word_name(word)
            if code is None:
                raise mismatch("dtype", shown(dtype), f"one of {', '.join(CODES)}")
            if order is not None:
                order = _checked_order(order, _WORD_WIDTHS[word] // code.width)
            spelling = code.name, as_integer(axis, "axis"), word, order
        for name, value in zip(("dtype", "axis", "word", "order"), spelling, strict=True):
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


def _checked_order(given: Any, per_word: int) -> Shape:
    order = as_integers(given, "order")
    if not order or len(order) % per_word or len(order) > _MAX_GROUP:
        expected = f"a multiple of {per_word} that is at most {_MAX_GROUP}, to fill whole words"
        raise mismatch("the length of order", len(order), expected)
    if sorted(order) != list(range(len(order))):
        raise mismatch("order", shown(order), f"a permutation of 0 to {len(order) - 1}")
    return order


def spelling_of(bits: Any, function: str) -> tuple[Any, ...]:
    """A `Bits` as plain values, which a cache key and a traced graph can hold."""
    if not isinstance(bits, Bits):
        with Naming(function):
            raise mismatch("bits", shown(bits), 'a Bits, such as rs.Bits("int4")')
    return bits.dtype, bits.axis, bits.word, bits.order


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
        name, axis, word, order = spelling
        code = CODES[name]
        return Packing(code, axis, word, tuple(order or range(_WORD_WIDTHS[word] // code.width)))

    @property
    def per_word(self) -> int:
        return _WORD_WIDTHS[self.word] // self.code.width

    @property
    def words(self) -> int:
        """In a group."""
        return len(self.order) // self.per_word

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
        capacity = shape[axis] * self.per_word
        if count is not None and count > capacity:
            expected = f"at most {capacity}, which the {shape[axis]} words along axis {axis} hold"
            raise mismatch("count", count, expected)
        return (*shape[:axis], capacity if count is None else count, *shape[axis + 1 :])

    def require_word(self, dtype: DType, name: str) -> None:
        if dtype != self.word:
            raise mismatch(f"the dtype of {name}", dtype, f"{self.word}, the word of its Bits")
