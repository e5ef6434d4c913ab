"""The constants that the microkernels of `kernels/grouped` read as tables."""

from collections.abc import Sequence
from math import prod

from restride._ir.codes import Group
from restride._ir.conversion import Conversion
from restride._ir.move import SRC, Loop


def across_constants(conversion: Conversion, group: Group, ahead: int) -> list[int]:
    """The distance to prefetch, a count, and a table whose rows are offsets and one more number.

    To unpack, there is a row for each element, which ends with its shift. To pack, each word has a
    row for each field, highest first, which ends with the mask of the fields that have an element.
    """
    assert conversion.code is not None
    width, packs = conversion.code.width, conversion.packs
    per_word = 8 * (conversion.dst if packs else conversion.src).itemsize // width

    def offsets(dst: int, src: int, element: int) -> list[int]:
        counts = dst, src, *[group.entries[element]] * len(conversion.parameters)
        return [count * stride for count, stride in zip(counts, group.strides, strict=True)]

    table: list[int] = []
    if not packs:
        for element, field in enumerate(group.fields):
            table += (*offsets(element, field // per_word, element), field % per_word * width)
        return [ahead, len(group.fields), *table]
    elements = {field: element for element, field in enumerate(group.fields)}
    for word in range(group.words):
        fields = range(word * per_word, (word + 1) * per_word)
        mask = sum([conversion.code.mask << f % per_word * width for f in fields if f in elements])
        for field in reversed(fields):
            element = elements.get(field, 0)
            table += (*offsets(word, element, element), mask - (mask >> 63 << 64))
    return [ahead, group.words, *table]


def search_constants(ahead: int, run: Loop, rows: Loop, outer: Sequence[Loop]) -> list[int]:
    """A block is sheets of rows of one run. `outer` has the loops from sheet to sheet."""
    sheets = prod([loop.extent for loop in outer])
    loops = [number for loop in reversed(outer) for number in (loop.extent, loop.strides[SRC])]
    inner = run.extent, run.strides[SRC], rows.extent, rows.strides[SRC]
    return [ahead, *inner, sheets, len(outer), *loops]
