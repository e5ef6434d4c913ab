"""The `number.Machine` for the CPU, which emits conversions as LLVM vector arithmetic."""

import struct
from collections.abc import Callable, Sequence

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, lanes_of, vector
from restride._ir.codes import FLOAT4_VALUES

_NEON_TABLE_ENTRIES = 16  # One instruction picks bytes from four registers.


class VectorMachine:
    def __init__(self, b: Builder, lanes: int, cpu: Processor) -> None:
        self._b, self._lanes, self._cpu = b, lanes, cpu

    def _type(self, kind: str) -> str:
        return vector(self._lanes, kind)

    def constant(self, kind: str, number: float) -> Value:
        if kind[0] != "i":  # LLVM spells every float as the bits of a double.
            return self._b.constant("0x" + struct.pack(">d", number).hex(), self._type(kind))
        half = 1 << int(kind[1:]) - 1
        return self._b.constant((int(number) + half) % (2 * half) - half, self._type(kind))

    def binary(self, opcode: str, kind: str, left: Value, right: Value) -> Value:
        return left.apply(opcode, right)

    def compare(self, predicate: str, kind: str, left: Value, right: Value) -> Value:
        return left.compare(predicate, right)

    def select(self, kind: str, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self._b.select(condition, chosen, otherwise)

    def cast(self, opcode: str, kind: str, value: Value, new_kind: str) -> Value:
        return value.cast(opcode, self._type(new_kind))

    def instruction(self, name: str, kind: str, value: Value) -> Value | None:
        isa, lanes = self._cpu.isa, self._lanes
        if name == "swap bytes":
            return self._b.intrinsic(value.type, f"llvm.bswap.v{lanes}{kind}", value)
        if name == "rint" and isa.rounds:
            return self._b.intrinsic(
                value.type, f"llvm.roundeven.v{lanes}f{32 if kind == 'float' else 64}", value
            )
        if name == "from float16" and isa.converts_halves:
            return value.viewed(self._type("half")).cast("fpext", self._type("float"))
        if name == "to float16" and isa.converts_halves:
            return value.cast("fptrunc", self._type("half")).viewed(self._type("i16"))
        if name == "from float4" and self._cpu.is_x86 and 4 * lanes >= isa.vector_bytes >= 32:
            return self._from_float4(value)
        return None

    def look_up(self, table: Sequence[int], index: Value) -> Value | None:
        width = self._cpu.isa.vector_bytes // 4
        if len(table) <= 2:
            return None
        if self._cpu.is_x86 and width >= max(len(table), 8):
            entries = self._listed([*table] * (width // len(table)))
            return self._permuted(entries.viewed(vector(width, "float")), index).viewed(index.type)
        if not self._cpu.is_x86 and len(table) <= _NEON_TABLE_ENTRIES:
            return self._picked_bytes(table, index)
        return None

    def _listed(self, entries: Sequence[int]) -> Value:
        text = ", ".join(f"i32 {(entry ^ 1 << 31) - (1 << 31)}" for entry in entries)
        return Value(self._b, vector(len(entries), "i32"), f"<{text}>")

    def _by_register(self, emit: Callable[[Value], Value], index: Value) -> Value:
        """Emits an instruction for each register of 32-bit lanes. Too few lanes are repeated."""
        b, lanes, width = self._b, self._lanes, self._cpu.isa.vector_bytes // 4
        parts = [
            b.shuffle(index, None, [lane % lanes for lane in range(at, at + width)])
            for at in range(0, lanes, width)
        ]
        joined = b.concatenate([emit(part) for part in parts])
        return joined if lanes >= width else b.shuffle(joined, None, range(lanes))

    def _permuted(self, table: Value, index: Value) -> Value:
        """Looks up floats in one x86 register, by a permutation that ignores the high bits."""
        is_wide = lanes_of(table.type)[0] == 16
        name = "llvm.x86.avx512.permvar.sf.512" if is_wide else "llvm.x86.avx2.permps"
        return self._by_register(lambda at: self._b.intrinsic(table.type, name, table, at), index)

    def _picked_bytes(self, table: Sequence[int], index: Value) -> Value:
        """Looks up the four bytes of each entry in some NEON registers."""
        kind = vector(16, "i8")
        registers = [
            self._listed(table[at : at + 4]).viewed(kind) for at in range(0, len(table), 4)
        ]
        name = f"llvm.aarch64.neon.tbl{len(registers)}.v16i8"

        def picked(part: Value) -> Value:
            places = (part & len(table) - 1) * 0x0404_0404 + 0x0302_0100
            return self._b.intrinsic(kind, name, *registers, places.viewed(kind)).viewed(part.type)

        return self._by_register(picked, index)

    def _from_float4(self, codes: Value) -> Value:
        """A register of eight entries holds only the sizes."""
        width = self._cpu.isa.vector_bytes // 4
        entries = ", ".join(f"float {float(n)}" for n in FLOAT4_VALUES[:width])
        values = self._permuted(Value(self._b, vector(width, "float"), f"<{entries}>"), codes)
        if width == 16:
            return values
        return (values.viewed(codes.type) | codes >> 3 << 31).viewed(values.type)
