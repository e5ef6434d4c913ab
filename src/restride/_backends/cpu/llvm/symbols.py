"""Lists the symbols that an object file needs from elsewhere, which llvmlite does not show.

LLVM compiles for a JIT to Mach-O on macOS, and to ELF everywhere else.
"""

from struct import iter_unpack, unpack_from

import llvmlite.binding as llvm

_MACH_O = b"\xcf\xfa\xed\xfe"
_MACH_O_HEADER_BYTES, _SYMBOL_TABLE, _SYMBOL_BYTES, _TYPE_BITS = 32, 2, 16, 0x0E


def undefined_symbols(code: bytes) -> list[str]:
    names, starts = _in_mach_o(code) if code.startswith(_MACH_O) else _in_elf(code)
    return [names[start:].partition(b"\0")[0].decode() for start in starts]


def _in_elf(code: bytes) -> tuple[bytes, list[int]]:
    unit = llvm.ObjectFileRef.from_data(code)  # It must outlive the iteration over its sections.
    sections = {part.name(): part.data() for part in unit.sections() if part.size() and part.name()}
    symbols = iter_unpack("<IBBHQQ", sections[b".symtab"])
    return sections[b".strtab"], [
        name for name, _, _, section, *_ in symbols if name and not section
    ]


def _in_mach_o(code: bytes) -> tuple[bytes, list[int]]:
    at = _MACH_O_HEADER_BYTES
    while (command := unpack_from("<6I", code, at))[0] != _SYMBOL_TABLE:
        at += command[1]
    _, _, first, count, names, _ = command
    symbols = iter_unpack("<IBBHQ", code[first : first + count * _SYMBOL_BYTES])
    return code[names:], [name for name, kind, *_ in symbols if not kind & _TYPE_BITS]
