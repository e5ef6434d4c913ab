"""Writes the source text of one launch, and collects the numbers that it takes at run time.

Data is held in 32-bit *words*, and an element of 1 or 2 bytes is the low part of a word. Moving
data thus needs only integer types, so float16 and float64 need no OpenCL extension. Throughout the
emitters, `operands` is a list of C expressions: the current value of each operand of the move.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from restride._ir.move import DST, SRC, Loop

from .device_move import ARRAY, EXTRA, FLAG, VECTOR, DeviceMove, digits_of
from .dialect import Limits

Words = list[str]

TYPES = {1: "u8", 2: "u16", 4: "u32", 8: "uint2", 16: "uint4"}
_INT_LIMIT = 1 << 31
# Extents and strides up to this are compiled in. Larger ones are arguments, so sizes share code.
_SMALL = 16


class Body(NamedTuple):
    """The statements of a GPU function, and what must be declared before them."""

    statements: str
    functions: tuple[str, ...] = ()
    is_wide: bool = False  # Whether offsets have 64 bits.
    shared_vectors: int = 0  # The length of `vectors`, which is the group's shared memory.
    residents: int = 0

    @property
    def offset_types(self) -> str:
        signed, unsigned = ("i64", "u64") if self.is_wide else ("int", "u32")
        return f"typedef {signed} offset;\ntypedef {unsigned} uoffset;"

    def text(self, limits: Limits, arrays: int, values: int) -> str:
        lines = [
            "typedef unsigned char u8;\ntypedef unsigned short u16;\ntypedef unsigned int u32;",
            limits.dialect.prelude,
            self.offset_types,
            f"typedef struct {{ PLACE at[{arrays}]; i64 first; i64 v[{values}]; }} Arguments;",
            *self.functions,
            limits.dialect.signature(arrays, limits.threads, self.residents) + " {",
            # The mask tells the compiler the range, so that it can simplify divisions.
            f"  u32 thread = THREAD & {limits.threads - 1};",
            *[f"  SHARED uint4 vectors[{self.shared_vectors}];"] * bool(self.shared_vectors),
        ]
        return "\n".join([*lines, self.statements, "}\n"])


class Launch(NamedTuple):
    """The text of one GPU function, and the grid and numbers to run it with.

    The function's argument is a struct of the location of each array in `buffers`, the number of
    the first group, and `values`.
    """

    text: str
    values: tuple[int, ...]
    groups: int
    threads: int
    buffers: tuple[int, ...]
    summary: str
    body: Body = Body("")  # It lets the launch become a part of another.
    table: bytes = b""  # The contents of buffer `TABLE`.
    scratch_bytes: int = 0  # How much of buffer `SCRATCH` it writes.


class Source:
    def __init__(self, device_move: DeviceMove, limits: Limits) -> None:
        self.device_move, self.threads, self.limits = device_move, limits.threads, limits
        self.shared_vectors, self._room = 0, limits.room(len(device_move.buffers))
        self._lines: list[str] = []
        self._functions: dict[str, None] = {}
        self._values: list[int] = []
        self._depth, self._names = 1, 0
        move = device_move.move
        move = move._replace(loops=move.loops + move.reduce_loops)
        extremes = [end for operand in range(len(move.origin)) for end in move.reach(operand)]
        extremes += move.limits
        span = sum(abs(digit.stride) * digit.extent for digit in digits_of(move))
        # A partial sum within an offset may be twice as large as the offset itself.
        self.wide = 2 * (max(map(abs, extremes)) + span + VECTOR) >= _INT_LIMIT

    def finish(self, groups: int, summary: str, residents: int = 0) -> Launch:
        statements, functions = "\n".join(self._lines), tuple(self._functions)
        body = Body(statements, functions, self.wide, self.shared_vectors, residents)
        values, buffers = (*self._values, 0), self.device_move.buffers
        text = body.text(self.limits, len(buffers), len(values))
        summary += f", {self.threads} threads, {64 if self.wide else 32}-bit offsets"
        return Launch(text, values, groups, self.threads, buffers, summary, body)

    # Statements

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def name(self) -> str:
        self._names += 1
        return f"t{self._names}"

    def let(self, kind: str, expression: str) -> str:
        name = self.name()
        self.line(f"{kind} {name} = {expression};")
        return name

    def assign(self, names: Words, values: Words) -> None:
        for name, value in zip(names, values, strict=True):
            self.line(f"{name} = {value};")

    def named(self, operands: Sequence[str]) -> list[str]:
        return [
            operand if operand.isdigit() else self.let("offset", operand) for operand in operands
        ]

    def require(self, function: str) -> None:
        self._functions[function] = None

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loop(self, count: int, unroll: int) -> Iterator[str]:
        name = self.name()
        self.line(f"#pragma unroll {min(unroll, count)}")
        with self.block(f"for (u32 {name} = 0; {name} < {count}; {name}++)"):
            yield name

    # Numbers

    def value(self, number: int, kind: str = "offset") -> str:
        """Returns an expression for a number that is passed at run time, if there is room."""
        if len(self._values) >= self._room:
            return f"({kind}){number}"
        self._values.append(number)
        return f"({kind})a.v[{len(self._values) - 1}]"

    def number(self, number: int, kind: str = "offset") -> str:
        """Returns a literal for a small number, and a run-time value for a large one."""
        return str(number) if abs(number) <= _SMALL else self.value(number, kind)

    def counter_type(self, count: int) -> str:
        return "u32" if count < _INT_LIMIT else "u64"

    def origin(self) -> list[str]:
        """Returns each operand's first value. The numbers of the first arrays are compiled in."""
        origin = self.device_move.move.origin
        fixed = (ARRAY + DST, ARRAY + SRC)
        return [str(at) if n in fixed else self.value(at) for n, at in enumerate(origin)]

    def strides(self, loop: Loop) -> list[str]:
        return [self.number(stride) for stride in loop.strides]

    # Memory

    def address(self, operand: int, operands: Sequence[str]) -> str:
        extra = self.device_move.first_extra + operand % len(operands) - EXTRA
        array = operands[ARRAY + operand] if operand in (DST, SRC) else extra
        return f"(ARRAY({array}) + ({operands[operand]}))"

    def element(self, operand: int, operands: Sequence[str], size: int) -> Words:
        alignment = self.device_move.alignment_in(operand)
        return self.load(self.address(operand, operands), size, alignment=alignment)

    def permissions(self) -> list[str]:
        """Emits the conditions for writing anything: that a check has not set the flag."""
        *others, last = self.device_move.buffers
        return [f"!{self.load(f'ARRAY({len(others)})', 4)[0]}"] if last == FLAG else []

    def load(
        self, address: str, width: int, space: str = "GLOBAL", alignment: int = VECTOR
    ) -> Words:
        if alignment < width:
            return joined(
                [
                    self.load(f"{address} + {at}", alignment, space)
                    for at in range(0, width, alignment)
                ],
                alignment,
            )
        kind = TYPES[width]
        name = self.let(kind if width > 4 else "u32", f"*({space} const {kind} *)({address})")
        return words_of(name, width)

    def store(
        self, address: str, words: Words, width: int, space: str = "GLOBAL", alignment: int = VECTOR
    ) -> None:
        if alignment < width:
            for at, part in enumerate(separated(words, alignment, width // alignment)):
                self.store(f"{address} + {at * alignment}", part, alignment, space)
            return
        kind = TYPES[width]
        value = f"UINT{len(words)}({', '.join(words)})" if width > 4 else f"({kind})({words[0]})"
        self.line(f"*({space} {kind} *)({address}) = {value};")


def words_of(name: str, width: int) -> Words:
    return [f"{name}.{part}" for part in "xyzw"[: width // 4]] if width > 4 else [name]


def moved(
    start: Sequence[str], indices: Sequence[str], strides: Sequence[Sequence[str]]
) -> list[str]:
    """Returns an expression for each operand's value at some indices from `start`."""
    operands = list(start)
    for index, row in zip(indices, strides, strict=True):
        for operand, stride in enumerate(row):
            if stride != "0" and index != "0":
                operands[operand] += f" + (offset)({index}) * {stride}"
    return operands


def joined(elements: Sequence[Words], size: int) -> Words:
    """Packs consecutive elements of `size` bytes into words."""
    if size >= 4:
        return [word for element in elements for word in element]
    per_word = 4 // size
    return [
        " | ".join(
            f"({word}) << {8 * size * at}" for at, (word,) in enumerate(elements[first:][:per_word])
        )
        for first in range(0, len(elements), per_word)
    ]


def separated(words: Words, size: int, count: int) -> list[Words]:
    """Unpacks `count` elements of `size` bytes from words."""
    if size >= 4:
        return [words[at * size // 4 :][: size // 4] for at in range(count)]
    mask = (1 << 8 * size) - 1
    return [[f"(({words[at * size // 4]}) >> {at * size % 4 * 8} & {mask})"] for at in range(count)]
