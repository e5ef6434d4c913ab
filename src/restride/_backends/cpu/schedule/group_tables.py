"""The constants that the microkernels of `kernels/grouped` read as tables."""

from collections.abc import Sequence
from math import prod

from restride._ir.codes import Group
from restride._ir.conversion import Conversion
from restride._ir.move import SRC, Loop


def across_constants(conversion: Conversion, group: Group, ahead: int) -> list[int]:
    """The distance to prefetch, a count, and a table whose rows are offsets and more numbers.

    To unpack, there is a row for each element, which goes on with its shift. To pack, each word has
    a row for each field, highest first, which goes on with the mask of the fields that have an
    element. Where fields cross words, a row has a last number. To unpack, it is the distance to the
    word with the code's high bits. To pack, it counts the code's bits that lie in an earlier word.
    """
    code, packs = conversion.code, conversion.packs
    assert code is not None
    bits = 8 * (conversion.dst if packs else conversion.src).itemsize

    def offsets(dst: int, src: int, element: int) -> list[int]:
        counts = dst, src, *[group.entries[element]] * len(conversion.parameters)
        return [count * stride for count, stride in zip(counts, group.strides, strict=True)]

    table: list[int] = []
    if not packs:
        for element, field in enumerate(group.fields):
            (word, shift), *rest = code.shifts_in_words(field, bits).items()
            table += (*offsets(element, word, element), shift)
            table += [len(rest) * group.strides[SRC]] * code.crosses_words
        return [ahead, len(group.fields), *table]
    elements = {field: element for element, field in enumerate(group.fields)}
    present = sum([code.mask << field * code.width for field in group.fields])
    for word in range(group.words):
        first, mask = word * bits // code.width, present >> word * bits & (1 << bits) - 1
        # A word that has fewer fields takes in spare ones, which are shifted out at its top.
        for field in reversed(range(first, first + code.most_fields_in(bits))):
            table += (*offsets(word, *[elements.get(field, 0)] * 2), mask - (mask >> 63 << 64))
            table += [max(word * bits - field * code.width, 0)] * code.crosses_words
    return [ahead, group.words, *table]


def search_constants(ahead: int, run: Loop, rows: Loop, outer: Sequence[Loop]) -> list[int]:
    """A block is sheets of rows of one run. `outer` has the loops from sheet to sheet."""
    sheets = prod([loop.extent for loop in outer])
    loops = [number for loop in reversed(outer) for number in (loop.extent, loop.strides[SRC])]
    inner = run.extent, run.strides[SRC], rows.extent, rows.strides[SRC]
    return [ahead, *inner, sheets, len(outer), *loops]
