"""From an object file to code that runs. These tests start no process, so they run on Arm too."""

import platform
from struct import pack, unpack_from

import numpy as np
import pytest

import restride as rs
from tests.support import internals

CODE, DATA, STRINGS, SYMBOLS, RELOCATIONS = 1, 2, 3, 4, 5
PLACE, DATA_START = 0x1008, 0x1040  # The relocated word is on the code's second page.


def elf(word, kind, value, addend, section=DATA):
    """An object whose one relocation, at `PLACE`, refers to the symbol at `value` in its data."""
    symbols = bytes(24) + pack("<IBBHQQ", 1, 0, 0, section, value, 0)
    # Each has a type, flags, a link, an info, an alignment and a content.
    sections = [
        (0, 0, 0, 0, 0, b""),
        (1, 6, 0, 0, 16, bytes(PLACE) + pack("<I", word)),
        (1, 2, 0, 0, 64, b"data"),
        (3, 0, 0, 0, 1, b"\0helper\0"),
        (2, 0, STRINGS, 0, 8, symbols),
        (4, 0, SYMBOLS, CODE, 8, pack("<QIIq", PLACE, kind, 1, addend)),
    ]
    body, table = b"", b""
    for own, flags, link, info, alignment, content in sections:
        place = 64 + len(body), len(content)
        table += pack("<IIQQQQIIQQ", 0, own, flags, 0, *place, link, info, alignment, 0)
        body += content
    return pack("<40xQ12xH2x", 64 + len(body), len(sections)) + body + table


def linked_word(*given):
    block = internals.link(elf(*given))
    assert (block[:PLACE], block[DATA_START:]) == (bytes(PLACE), b"data")
    return unpack_from("<I", block, PLACE)[0]


def signed(number, bits):
    return number - (number >> bits - 1 << bits)


TARGETS = [(0, 0), (0x30, 16), (0xFC0, 0), (0x7_3FA0, 0x10), (0, -0x1030)]
each_target = pytest.mark.parametrize(("value", "addend"), TARGETS)


@each_target
@pytest.mark.parametrize("kind", [2, 4, 261], ids=["PC32", "PLT32", "PREL32"])
def test_a_distance(kind, value, addend):
    assert PLACE + signed(linked_word(0, kind, value, addend), 32) == DATA_START + value + addend


@each_target
def test_the_page_of_an_adrp(value, addend):
    word = linked_word(0x9000_0008, 275, value, addend)
    pages = signed((word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3, 21)
    assert word & 0x9F00_001F == 0x9000_0008
    assert (PLACE >> 12) + pages == DATA_START + value + addend >> 12


@each_target
@pytest.mark.parametrize(
    ("kind", "instruction", "unit"),
    [
        pytest.param(277, 0x9100_0108, 1, id="add"),
        pytest.param(278, 0x3940_0108, 1, id="ldrb"),
        pytest.param(284, 0x7940_0108, 2, id="ldrh"),
        pytest.param(285, 0xB940_0108, 4, id="ldr w"),
        pytest.param(286, 0xF940_0108, 8, id="ldr x"),
        pytest.param(299, 0x3DC0_0100, 16, id="ldr q"),
    ],
)
def test_an_offset_in_a_page(kind, instruction, unit, value, addend):
    word = linked_word(instruction, kind, value, addend)
    assert word & ~(0xFFF << 10) == instruction
    assert (word >> 10 & 0xFFF) * unit == (DATA_START + value + addend) % 4096


@pytest.mark.parametrize("kind", [1, 9, 10, 257, 311])
def test_any_other_relocation_is_refused(kind):
    with pytest.raises(rs.DeviceError, match=f"relocation of the unknown type {kind}"):
        internals.link(elf(0, kind, 0, 0))


def test_a_symbol_from_outside_is_refused():
    with pytest.raises(rs.DeviceError, match="needs the helper 'helper'"):
        internals.link(elf(0, 4, 0, 0, section=0))


def run(ir, *arrays):
    code = internals.machine_code(ir, internals.host().isa.name, internals.host().is_windows)
    function = internals.loader.Function(code)
    callee = internals.loader.Callee(function, len(arrays))
    return callee.call(*[array.ctypes.data for array in arrays])


@pytest.mark.parametrize("gap", [16, 5000, 70_000])
@pytest.mark.parametrize("size", [1, 2, 4, 8, 16])
def test_compiled_code_finds_its_constants(size, gap):
    """One is read from a table, pages before the other, and LLVM puts a third in a pool."""
    kind = "<2 x i64>" if size == 16 else f"i{8 * size}"
    value = "<i64 77, i64 0>" if size == 16 else "77"
    table = ", ".join(f"i8 {n % 101}" for n in range(gap))
    ir = f"""
        @table = private constant [{gap} x i8] [{table}]
        @constant = private constant {kind} {value}, align {size}
        define i64 @function(ptr %numbers, ptr %copy) nounwind {{
          %constant = load volatile {kind}, ptr @constant
          store {kind} %constant, ptr %copy, align 1
          %index = load i32, ptr %numbers
          %old = load <4 x i32>, ptr %numbers, align 4
          %new = add <4 x i32> %old, <i32 1000003, i32 -20, i32 300, i32 4>
          store <4 x i32> %new, ptr %numbers, align 4
          %at = getelementptr i8, ptr @table, i32 %index
          %byte = load i8, ptr %at
          %result = zext i8 %byte to i64
          ret i64 %result
        }}
    """
    numbers, copy = np.int32([gap - 1, 1, 2, 3]), np.zeros(2, "i8")
    assert run(ir, numbers, copy) == (gap - 1) % 101
    assert numbers.tolist() == [gap + 1000002, -19, 302, 7]
    assert copy.tolist() == [77, 0]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="not x86")
def test_the_processor_s_features_are_those_that_llvm_finds():
    import llvmlite.binding as llvm

    theirs, (ours, known) = llvm.get_host_cpu_features(), internals.processor_features()
    assert ours == {name for name in known if theirs[name]}
    assert len(known) > 10
