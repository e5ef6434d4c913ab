"""Emits the conversion or the sum of one element, for both direct and tiled launches."""

from collections.abc import Sequence

from restride._backends.convert import add_term, convert
from restride._backends.number import Number

from .device_move import EXTRA
from .scalar_machine import ScalarMachine
from .source import Source, Words


def as_number(source: Source, words: Words, size: int) -> Number:
    bits = f"(u64)({words[1]}) << 32 | ({words[0]})" if size == 8 else words[0]
    return Number(
        ScalarMachine(source), f"i{8 * size}", source.let("u64" if size == 8 else "u32", bits)
    )


def as_words(number: Number) -> Words:
    bits = number.value
    return [f"(u32)({bits})", f"(u32)({bits} >> 32)"] if number.kind == "i64" else [bits]


def converted(source: Source, words: Words, operands: Sequence[str]) -> Words:
    """Emits the conversion of a loaded element. `operands` holds the offsets of its parameters."""
    device_move = source.device_move
    conversion = device_move.move.conversion
    if conversion is None:
        return words
    parameters = []
    first_array = len(device_move.buffers) - len(conversion.parameters)
    for at, dtype in enumerate(conversion.parameters):
        address = f"ARRAY({first_array + at}) + ({operands[EXTRA + at]})"
        loaded = source.load(
            address, dtype.itemsize, alignment=device_move.alignment_in(EXTRA + at)
        )
        parameters.append(as_number(source, loaded, dtype.itemsize))
    return as_words(
        convert(conversion, as_number(source, words, conversion.src.itemsize), parameters)
    )


def summed(source: Source, total: Words, term: Words) -> Words:
    conversion, size = source.device_move.move.conversion, source.device_move.move.itemsize
    assert conversion is not None
    return as_words(
        add_term(conversion.dst, as_number(source, total, size), as_number(source, term, size))
    )
