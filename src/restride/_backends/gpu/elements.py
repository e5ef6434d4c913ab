"""Emits the conversion of one element as C expressions, through a `number.Machine`.

An integer of fewer than 32 bits is held in a `u32` whose high bits are zero.
"""

from collections.abc import Sequence
from hashlib import sha256

from restride._backends.convert import convert
from restride._backends.number import Number
from restride._support.errors import ValidationError

from .source import Source, Words

_TYPES = {"i64": "u64", "float": "float", "double": "double"}
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "lshr": ">>",
}
_RELATIONS = {"ne": "!=", "lt": "<", "gt": ">", "ge": ">=", "le": "<=", "eq": "=="}
_BITCASTS = {"float": "AS_FLOAT", "i32": "FLOAT_BITS", "double": "AS_DOUBLE", "i64": "DOUBLE_BITS"}
_MAX_SELECTED_ENTRIES = 4  # A table this short takes a few selections, and no load.


def _type(kind: str) -> str:
    return _TYPES.get(kind, "u32")


def _signed(kind: str, value: str) -> str:
    return f"({ {'i8': 'signed char', 'i16': 'short', 'i32': 'int', 'i64': 'i64'}[kind] })({value})"


class ScalarMachine:
    def __init__(self, source: Source) -> None:
        self._source, self._limits = source, source.limits

    def _let(self, kind: str, expression: str) -> str:
        if kind == "double":
            self._need("doubles", "has no float64 arithmetic")
            self._source.require(self._limits.dialect.doubles)
        if kind in ("i8", "i16"):
            expression = f"({expression}) & {(1 << int(kind[1:])) - 1}"
        return self._source.let(_type(kind), expression)

    def _need(self, ability: str, lack: str) -> None:
        if ability not in self._limits.abilities:
            conversion = self._source.device_move.move.conversion
            assert conversion is not None
            raise ValidationError(
                f"the conversion is {conversion.describe()}, but this device {lack}"
            )

    def constant(self, kind: str, number: float) -> str:
        if kind[0] != "i":
            return f"({float(number).hex()}{'f' * (kind == 'float')})"
        return (
            f"({_type(kind)}){int(number) % (1 << int(kind[1:]))}{'UL' if kind == 'i64' else 'U'}"
        )

    def binary(self, opcode: str, kind: str, left: str, right: str) -> str:
        if opcode == "fdiv" and kind == "float":
            self._need("exact division", "cannot divide with correct rounding")
        return self._let(kind, f"{left} {_OPERATORS[opcode.removeprefix('f')]} {right}")

    def compare(self, predicate: str, kind: str, left: str, right: str) -> str:
        if predicate == "uno":
            return self._let("i1", f"{left} != {left} || {right} != {right}")
        if predicate == "one":
            return self._let("i1", f"{left} < {right} || {left} > {right}")
        if predicate[0] == "s":
            left, right = _signed(kind, left), _signed(kind, right)
        return self._let("i1", f"{left} {_RELATIONS[predicate[-2:]]} {right}")

    def select(self, kind: str, condition: str, chosen: str, otherwise: str) -> str:
        return self._let(kind, f"{condition} ? {chosen} : {otherwise}")

    def cast(self, opcode: str, kind: str, value: str, new_kind: str) -> str:
        if opcode == "bitcast":
            return self._let(new_kind, f"{_BITCASTS[new_kind]}({value})")
        if opcode in ("sext", "sitofp"):
            value = _signed(kind, value)
        elif opcode == "fptosi":
            value = _signed(new_kind, value)
        return self._let(new_kind, f"({_type(new_kind)})({value})")

    def instruction(self, name: str, kind: str, value: str) -> str | None:
        if name == "rint" and kind == "float":
            return self._let("float", f"RINT({value})")
        if name == "swap bytes":
            size = int(kind[1:]) // 8
            moved = (
                f"(({value} >> {8 * at} & 255) << {8 * (size - 1 - at)})" for at in range(size)
            )
            return self._let(kind, " | ".join(moved))
        function = self._limits.dialect.instructions.get(name)
        needs = {ability for ability in ("float8", "bfloat16") if ability in name}
        if function is None or not needs <= self._limits.abilities:
            return None
        callee = name.replace(" ", "_")
        result, argument = ("float", "u32") if name.startswith("from") else ("u32", "float")
        self._source.require(f"FUNCTION {result} {callee}({argument} x) {{ {function} }}")
        return self._source.let(result, f"{callee}({value})")

    def look_up(self, table: Sequence[int], index: str) -> str | None:
        if len(table) <= _MAX_SELECTED_ENTRIES:
            return None
        entries = ", ".join(f"{entry}U" for entry in table)
        name = f"table_{sha256(entries.encode()).hexdigest()[:16]}"
        self._source.require(f"{self._limits.dialect.constant_table} u32 {name}[] = {{{entries}}};")
        return self._let("i32", f"{name}[{index} & {len(table) - 1}]")


def as_number(source: Source, words: Words, size: int) -> Number:
    bits = f"(u64)({words[1]}) << 32 | ({words[0]})" if len(words) > 1 else words[0]
    kind = f"i{8 * size}"
    return Number(ScalarMachine(source), kind, source.let(_type(kind), bits))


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
