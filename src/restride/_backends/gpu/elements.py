"""Emits the conversion of one element, for every kind of launch."""

from collections.abc import Sequence

from restride._backends.convert import convert
from restride._backends.number import Number

from .scalar_machine import ScalarMachine
from .source import Source, Words, as_integer


def as_number(source: Source, words: Words, size: int) -> Number:
    bits = source.let("u64" if size == 8 else "u32", as_integer(words))
    return Number(ScalarMachine(source), f"i{8 * size}", bits)


def as_words(number: Number) -> Words:
    bits = number.value
    return [f"(u32)({bits})", f"(u32)({bits} >> 32)"] if number.kind == "i64" else [bits]


def converted(source: Source, words: Words, parameters: Sequence[Words] = ()) -> Words:
    """Emits the conversion of a loaded element, with its loaded parameters."""
    if (conversion := source.device_move.move.conversion) is None:
        return words
    loaded = zip((words, *parameters), (conversion.src, *conversion.parameters), strict=True)
    value, *others = [as_number(source, bits, dtype.itemsize) for bits, dtype in loaded]
    return as_words(convert(conversion, value, others))
