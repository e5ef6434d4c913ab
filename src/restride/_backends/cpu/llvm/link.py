"""Turns an ELF object with one function into a block of code that runs at the start of any page."""

from struct import iter_unpack, pack_into, unpack_from
from typing import NamedTuple

from restride._support.errors import DeviceError

_PROGRAM, _SYMBOLS, _RELOCATIONS = 1, 2, 4  # Types of section.
_IS_LOADED, _IS_CODE = 2, 4  # Their flags.
_PAGE = 4096
# Types of relocation. x86 and Arm number theirs apart.
_DISTANCE = (2, 4, 261)
_ARM_PAGE = 275
# These put the low bits of an address into an instruction, which scales them by this power of two.
_ARM_OFFSETS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int  # For symbols, the section of their names.
    info: int  # For relocations, the section that they apply to.
    alignment: int
    entry_size: int


def link(elf: bytes) -> bytes:
    (table,), (count,) = unpack_from("<Q", elf, 0x28), unpack_from("<H", elf, 0x3C)
    sections = [_Section(*unpack_from("<IIQQQQIIQQ", elf, table + 64 * n)) for n in range(count)]
    contents = [elf[part.offset : part.offset + part.size] for part in sections]

    block, starts = bytearray(), {}
    for number, part in sorted(enumerate(sections), key=lambda pair: not pair[1].flags & _IS_CODE):
        if part.kind == _PROGRAM and part.flags & _IS_LOADED:
            block += bytes(-len(block) % max(part.alignment, 1))
            starts[number] = len(block)
            block += contents[number]

    (listed,) = [number for number, part in enumerate(sections) if part.kind == _SYMBOLS]
    symbols = list(iter_unpack("<IBBHQQ", contents[listed]))
    for part, content in zip(sections, contents, strict=True):
        if part.kind == _RELOCATIONS and part.info in starts:
            for offset, kind, symbol, addend in iter_unpack("<QIIq", content):
                name, _, _, section, value, _ = symbols[symbol]
                if section not in starts:  # LLVM calls a helper where an instruction is missing.
                    helper = contents[sections[listed].link][name:].partition(b"\0")[0].decode()
                    raise DeviceError(
                        f"the generated code needs the helper {helper!r} on this processor"
                    )
                _relocate(block, kind, starts[part.info] + offset, starts[section] + value + addend)
    return bytes(block)


def _relocate(block: bytearray, kind: int, place: int, target: int) -> None:
    (word,) = unpack_from("<I", block, place)
    if kind in _DISTANCE:
        word = target - place
    elif kind == _ARM_PAGE:
        pages = target // _PAGE - place // _PAGE
        word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in _ARM_OFFSETS:
        word |= target % _PAGE >> _ARM_OFFSETS[kind] << 10
    else:
        raise DeviceError(f"the generated code has a relocation of the unknown type {kind}")
    pack_into("<I", block, place, word & 0xFFFF_FFFF)
