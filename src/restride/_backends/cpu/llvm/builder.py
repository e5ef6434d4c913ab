"""Writes LLVM IR through Python operators and `with` blocks, so emitters read like their output.

It writes text rather than `llvmlite.ir` objects, which take far longer to build. Addresses are
plain `i64` values.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from restride._backends.cpu.sizes import WORD_BYTES

WORD = "i64"


def vector(count: int, element: str) -> str:
    return f"<{count} x {element}>"


def lanes_of(kind: str) -> tuple[int, str]:
    """Returns the element count and the element type of a vector type."""
    count, element = kind[1:-1].split(" x ")
    return int(count), element


class Value:
    """An SSA value. Operators work element by element; `//`, `%` and `>>` are unsigned."""

    __slots__ = ("builder", "name", "type")

    def __init__(self, builder: "Builder", kind: str, name: str) -> None:
        self.builder, self.type, self.name = builder, kind, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_float(self) -> bool:
        return "float" in self.type or "double" in self.type

    def like(self, other: "ValueLike") -> "Value":
        return other if isinstance(other, Value) else self.builder.constant(other, self.type)

    def apply(self, opcode: str, other: "ValueLike") -> "Value":
        return self.builder.emit(self.type, f"{opcode} {self}, {self.like(other).name}")

    def compare(self, predicate: str, other: "ValueLike") -> "Value":
        kind = vector(lanes_of(self.type)[0], "i1") if self.type[0] == "<" else "i1"
        opcode = "fcmp" if self.is_float else "icmp"
        return self.builder.emit(kind, f"{opcode} {predicate} {self}, {self.like(other).name}")

    def __add__(self, other: "ValueLike") -> "Value":
        return self.apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: "ValueLike") -> "Value":
        return self.apply("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: "ValueLike") -> "Value":
        return self.apply("fmul" if self.is_float else "mul", other)

    def __floordiv__(self, other: "ValueLike") -> "Value":
        return self.apply("udiv", other)

    def __mod__(self, other: "ValueLike") -> "Value":
        return self.apply("urem", other)

    def __and__(self, other: "ValueLike") -> "Value":
        return self.apply("and", other)

    def __or__(self, other: "ValueLike") -> "Value":
        return self.apply("or", other)

    def __lshift__(self, other: "ValueLike") -> "Value":
        return self.apply("shl", other)

    def __rshift__(self, other: "ValueLike") -> "Value":
        return self.apply("lshr", other)

    def __neg__(self) -> "Value":
        return self.like(0) - self

    def __lt__(self, other: "ValueLike") -> "Value":
        return self.compare("olt" if self.is_float else "slt", other)

    def __ge__(self, other: "ValueLike") -> "Value":
        return self.compare("oge" if self.is_float else "sge", other)

    def __gt__(self, other: "ValueLike") -> "Value":
        return self.compare("ogt" if self.is_float else "sgt", other)

    def equals(self, other: "ValueLike") -> "Value":
        return self.compare("eq", other)

    def differs(self, other: "ValueLike") -> "Value":
        return self.compare("ne", other)

    def cast(self, opcode: str, kind: str) -> "Value":
        return self if kind == self.type else self.builder.emit(kind, f"{opcode} {self} to {kind}")

    def viewed(self, kind: str) -> "Value":
        return self.cast("bitcast", kind)


# An integer stands for a constant of whichever type is needed.
ValueLike = Value | int


class Variable:
    """A mutable local. The compiler's SROA pass turns it into registers."""

    def __init__(self, builder: "Builder", initial: Value) -> None:
        self._builder, self._type = builder, initial.type
        self._place = builder.reserve(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self._builder.emit(self._type, f"load {self._type}, {self._place}")

    def set(self, value: Value) -> None:
        self._builder.line(f"store {value}, {self._place}")


class Builder:
    """Builds one function that takes `i64` arguments and returns an `i64`."""

    def __init__(self, argument_count: int) -> None:
        self.arguments = [Value(self, WORD, f"%a{index}") for index in range(argument_count)]
        self.attributes = ""
        self._reserved: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._names = 0

    def finish(self, result: ValueLike = 0) -> str:
        arguments = ", ".join(map(str, self.arguments))
        return "\n".join(
            [
                f"define i64 @function({arguments}) nounwind {self.attributes} {{",
                *self._reserved,
                *self._lines,
                f"ret {self.word(result)}",
                "}",
                *self._declarations,
                "!0 = !{i32 1}",
            ]
        )

    def _fresh_name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, kind: str, instruction: str) -> Value:
        name = "%" + self._fresh_name()
        self._lines.append(f"{name} = {instruction}")
        return Value(self, kind, name)

    def constant(self, number: int | str, kind: str = WORD) -> Value:
        if kind[0] != "<":
            return Value(self, kind, str(number))
        count, element = lanes_of(kind)
        return Value(self, kind, f"<{', '.join([f'{element} {number}'] * count)}>")

    def undefined(self, kind: str) -> Value:
        return Value(self, kind, "undef")

    def word(self, number: ValueLike) -> Value:
        return number if isinstance(number, Value) else self.constant(number)

    def select(self, condition: Value, chosen: Value, otherwise: ValueLike) -> Value:
        return self.emit(chosen.type, f"select {condition}, {chosen}, {chosen.like(otherwise)}")

    def minimum(self, first: Value, second: ValueLike) -> Value:
        return self.select(first < second, first, second)

    def maximum(self, first: Value, second: ValueLike) -> Value:
        return self.select(first > second, first, second)

    # Memory

    def reserve(self, kind: str) -> Value:
        name = "%" + self._fresh_name()
        self._reserved.append(f"{name} = alloca {kind}")
        return Value(self, "ptr", name)

    def variable(self, initial: ValueLike) -> Variable:
        return Variable(self, self.word(initial))

    def buffer(self, words: int) -> Value:
        """Reserves this many words on the stack, and returns their address."""
        return self.reserve(f"[{words} x i64]").cast("ptrtoint", WORD)

    def pointer(self, address: Value) -> Value:
        return address.cast("inttoptr", "ptr")

    def load(self, kind: str, address: Value) -> Value:
        return self.emit(kind, f"load {kind}, {self.pointer(address)}, align 1")

    def store(self, value: Value, address: Value) -> None:
        self.line(f"store {value}, {self.pointer(address)}, align 1")

    def stream(self, value: Value, address: Value) -> None:
        """Stores a vector past the cache. It must be aligned to its size.

        Partial lines are slow, so stream the pieces of a line one right after another.
        """
        count, element = lanes_of(value.type)
        size = count * int(element[1:]) // 8
        words = value.viewed(vector(size // WORD_BYTES, WORD))
        self.line(f"store {words}, {self.pointer(address)}, align {size}, !nontemporal !0")

    def prefetch(self, address: Value, *, write: bool = False, level: int = 1) -> None:
        """Asks for a line in the cache of this level. The second has more requests under way."""
        options = [self.constant(option, "i32") for option in (int(write), 4 - level, 1)]
        self.intrinsic("void", "llvm.prefetch.p0", self.pointer(address), *options)

    def field(self, record: Value, index: ValueLike) -> Value:
        """Loads word number `index` of the record at address `record`."""
        return self.load(WORD, record + index * WORD_BYTES)

    def set_field(self, record: Value, index: ValueLike, value: ValueLike) -> None:
        self.store(self.word(value), record + index * WORD_BYTES)

    # Atomic words

    def atomic_load(self, address: Value) -> Value:
        return self.emit(WORD, f"load atomic i64, {self.pointer(address)} seq_cst, align 8")

    def atomic(self, operation: str, address: Value, amount: ValueLike) -> Value:
        """Applies `add` or `xchg` atomically, and returns the old value."""
        place = self.pointer(address)
        return self.emit(WORD, f"atomicrmw {operation} {place}, {self.word(amount)} seq_cst")

    def compare_and_swap(self, address: Value, old: int, new: int) -> Value:
        place = self.pointer(address)
        pair = self.emit("{i64, i1}", f"cmpxchg {place}, i64 {old}, i64 {new} seq_cst seq_cst")
        return self.emit("i1", f"extractvalue {pair}, 1")

    # Vectors

    def shuffle(self, first: Value, second: Value | None, picks: Sequence[int | None]) -> Value:
        """Element `i` is element `picks[i]` of `first` followed by `second`. None means any."""
        mask = ", ".join("i32 undef" if pick is None else f"i32 {pick}" for pick in picks)
        other = second or self.undefined(first.type)
        return self.emit(
            vector(len(picks), lanes_of(first.type)[1]),
            f"shufflevector {first}, {other}, {vector(len(picks), 'i32')} <{mask}>",
        )

    def insert(self, into: Value, element: Value, lane: int) -> Value:
        return self.emit(into.type, f"insertelement {into}, {element}, i32 {lane}")

    def extract(self, source: Value, lane: int) -> Value:
        return self.emit(lanes_of(source.type)[1], f"extractelement {source}, i32 {lane}")

    def splat(self, element: Value, count: int) -> Value:
        single = self.insert(self.undefined(vector(1, element.type)), element, 0)
        return self.shuffle(single, None, [0] * count)

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """Joins vectors of one type. Their number must be a power of two."""
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        low, high = self.concatenate(parts[:half]), self.concatenate(parts[half:])
        return self.shuffle(low, high, range(2 * lanes_of(low.type)[0]))

    # Calls

    def intrinsic(self, kind: str, name: str, *arguments: Value) -> Value:
        signature = ", ".join(argument.type for argument in arguments)
        self._declarations[f"declare {kind} @{name}({signature})"] = None
        return self._call(kind, f"@{name}", arguments)

    def call(self, address: Value, *arguments: ValueLike) -> Value:
        """Calls native code whose arguments all fit integer registers."""
        return self._call(WORD, self.pointer(address).name, [self.word(a) for a in arguments])

    def _call(self, kind: str, callee: str, arguments: Sequence[Value]) -> Value:
        instruction = f"call {kind} {callee}({', '.join(map(str, arguments))})"
        if kind != "void":
            return self.emit(kind, instruction)
        self.line(instruction)
        return self.undefined(kind)

    # Control flow

    def label(self) -> str:
        return self._fresh_name()

    def place(self, label: str) -> None:
        self.line(f"br label %{label}\n{label}:")

    def jump(self, label: str) -> None:
        self.line(f"br label %{label}\n{self._fresh_name()}:")

    def jump_if(self, condition: Value, label: str) -> None:
        onward = self._fresh_name()
        self.line(f"br {condition}, label %{label}, label %{onward}\n{onward}:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, end = self.label(), self.label()
        self.line(f"br {condition}, label %{body}, label %{end}\n{body}:")
        yield
        self.place(end)

    @contextmanager
    def repeat(self) -> Iterator[str]:
        """Loops until the body jumps to the label that this yields."""
        top, end = self.label(), self.label()
        self.place(top)
        yield end
        self.line(f"br label %{top}\n{end}:")

    @contextmanager
    def loop(self, stop: ValueLike, start: ValueLike = 0, step: ValueLike = 1) -> Iterator[Value]:
        counter = self.variable(start)
        with self.when(self.word(start) < stop), self.repeat() as end:
            index = counter.get()
            yield index
            following = index + step
            counter.set(following)
            self.jump_if(following >= stop, end)
