"""Arithmetic that is written once and can be emitted for any device.

A `Number` wraps a value of some `Machine`, and its operators ask that machine to emit code.
Opcodes, predicates and *kinds* (types) have LLVM's names; the kinds are `i8` to `i64`, `float` and
`double`. As in LLVM, an integer has no sign, and each operation says how to interpret it.
"""

from collections.abc import Sequence
from typing import Any, Protocol


class Machine(Protocol):
    """Emits single operations for one device. Its values are opaque to everything else."""

    def constant(self, kind: str, number: float) -> Any: ...

    def binary(self, opcode: str, kind: str, left: Any, right: Any) -> Any: ...

    def compare(self, predicate: str, kind: str, left: Any, right: Any) -> Any: ...

    def select(self, kind: str, condition: Any, chosen: Any, otherwise: Any) -> Any: ...

    def cast(self, opcode: str, kind: str, value: Any, new_kind: str) -> Any: ...

    def instruction(self, name: str, kind: str, value: Any) -> Any | None:
        """Emits an operation that only some devices have, or returns None if this one lacks it."""
        ...

    def look_up(self, table: Sequence[int], index: Any) -> Any | None:
        """Emits `Number.entry_of`, or returns None if the device has no good way for this table."""
        ...


class Number:
    def __init__(self, machine: Machine, kind: str, value: Any) -> None:
        self.machine, self.kind, self.value = machine, kind, value

    @property
    def is_float(self) -> bool:
        return self.kind[0] != "i"

    def like(self, other: "Number | float") -> "Number":
        if isinstance(other, Number):
            return other
        return Number(self.machine, self.kind, self.machine.constant(self.kind, other))

    def apply(self, opcode: str, other: "Number | float") -> "Number":
        value = self.machine.binary(opcode, self.kind, self.value, self.like(other).value)
        return Number(self.machine, self.kind, value)

    def test(self, predicate: str, other: "Number | float") -> "Number":
        value = self.machine.compare(predicate, self.kind, self.value, self.like(other).value)
        return Number(self.machine, "i1", value)

    def unless(self, condition: "Number", other: "Number | float") -> "Number":
        """Selects `other` where the condition holds, and this number elsewhere."""
        value = self.machine.select(self.kind, condition.value, self.like(other).value, self.value)
        return Number(self.machine, self.kind, value)

    def at_least(self, other: "Number | float") -> "Number":
        """The greater of two floats, or `other` if this one is NaN."""
        return self.like(other).unless(self.test("ogt", other), self)

    def at_most(self, other: "Number | float") -> "Number":
        """The lesser of two floats, or `other` if this one is NaN."""
        return self.like(other).unless(self.test("olt", other), self)

    def cast(self, opcode: str, kind: str) -> "Number":
        if kind == self.kind:
            return self
        return Number(self.machine, kind, self.machine.cast(opcode, self.kind, self.value, kind))

    def viewed(self, kind: str) -> "Number":
        return self.cast("bitcast", kind)

    def resized(self, bits: int, signed: bool = False) -> "Number":
        widening = "sext" if signed else "zext"
        return self.cast("trunc" if bits < int(self.kind[1:]) else widening, f"i{bits}")

    def by_instruction(self, name: str, kind: str) -> "Number | None":
        value = self.machine.instruction(name, self.kind, self.value)
        return None if value is None else Number(self.machine, kind, value)

    def entry_of(self, table: Sequence[int]) -> "Number":
        """The i32 that this i32's low bits pick from a table, whose length is a power of two."""
        if len(set(table)) == 1:
            return self.like(table[0])
        if (value := self.machine.look_up(table, self.value)) is not None:
            return Number(self.machine, "i32", value)
        half = len(table) // 2
        low, high = self.entry_of(table[:half]), self.entry_of(table[half:])
        return low.unless((self & half).test("ne", 0), high)

    def __add__(self, other: "Number | float") -> "Number":
        return self.apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: "Number | float") -> "Number":
        return self.apply("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: "Number | float") -> "Number":
        return self.apply("fmul" if self.is_float else "mul", other)

    def __and__(self, other: "Number | int") -> "Number":
        return self.apply("and", other)

    def __or__(self, other: "Number | int") -> "Number":
        return self.apply("or", other)

    def __xor__(self, other: "Number | int") -> "Number":
        return self.apply("xor", other)

    def __lshift__(self, bits: "Number | int") -> "Number":
        return self.apply("shl", bits)

    def __rshift__(self, bits: "Number | int") -> "Number":
        return self.apply("lshr", bits)
