"""The `number.Machine` for the CPU, which emits conversions as LLVM vector arithmetic."""

import struct

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, vector
from restride._ir.codes import FLOAT4_VALUES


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

    def _from_float4(self, codes: Value) -> Value:
        """Looks up the values in a register, by a permutation that ignores the codes' high bits."""
        b, width = self._b, self._cpu.isa.vector_bytes // 4
        kind = vector(width, "float")
        table = Value(b, kind, f"<{', '.join(f'float {float(n)}' for n in FLOAT4_VALUES[:width])}>")
        name = "llvm.x86.avx512.permvar.sf.512" if width == 16 else "llvm.x86.avx2.permps"
        parts = [
            b.shuffle(codes, None, range(at, at + width)) for at in range(0, self._lanes, width)
        ]
        values = b.concatenate([b.intrinsic(kind, name, table, part) for part in parts])
        if width == 16:
            return values
        return (values.viewed(codes.type) | codes >> 3 << 31).viewed(values.type)
