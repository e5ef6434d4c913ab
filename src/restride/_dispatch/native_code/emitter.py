"""The context, and what generated code does with Python's objects."""

from restride._backends.cpu.kernels.line_writer import copy_bytes
from restride._backends.cpu.llvm.builder import Builder, Value, ValueLike
from restride._backends.cpu.sizes import WORD_BYTES

from .context import CONTEXT
from .objects import HEADER, ArrayField, ObjectField

MAX_ARRAYS, MAX_WORDS, MAX_VALUE_BYTES = 1 << 18, 1 << 18, 4096
MAX_IN_PLACE = 4  # Parameters that are read in place.
# The most words that are written between two tests for room, and the most in a job's header.
SPARE_WORDS = MAX_VALUE_BYTES // WORD_BYTES + 256


class Emitter:
    """What both functions do with objects, and with the words at `cursor`."""

    def __init__(self, b: Builder, context: Value, cursor: ValueLike, limit: ValueLike) -> None:
        self.b, self.context = b, context
        self.cursor, self.limit = b.variable(cursor), b.variable(limit)
        self.fail = b.label()

    def __getitem__(self, name: str) -> Value:
        return self.b.field(self.context, CONTEXT[name])

    def call(self, name: str, *arguments: ValueLike) -> Value:
        return self.b.call(self[name], *arguments)

    def field(self, thing: Value, index: int) -> Value:
        return self.b.field(thing + HEADER, index)

    def small_field(self, thing: Value, index: int) -> Value:
        return self.b.load("i32", thing + (HEADER + index * WORD_BYTES)).cast("zext", "i64")

    def is_a(self, thing: Value, kind: str) -> Value:
        return self.field(thing, ObjectField.TYPE).equals(self[kind])

    def items_of(self, sequence: Value) -> Value:
        items = self.b.variable(sequence + self["tuple_items"])
        with self.b.when(self.is_a(sequence, "list")):
            items.set(self.field(sequence, ObjectField.LIST_ITEMS))
        return items.get()

    def put(self, word: ValueLike) -> None:
        self.b.set_field(self.cursor.get(), 0, word)
        self.cursor.set(self.cursor.get() + WORD_BYTES)

    def put_bytes(self, start: Value, count: Value) -> None:
        self.b.jump_if(count.compare("ugt", MAX_VALUE_BYTES), self.fail)
        self.put(count)
        last = self.cursor.get() + (count & -WORD_BYTES)
        self.b.set_field(last, 0, 0)
        copy_bytes(self.b, self.cursor.get(), start, count)
        self.cursor.set(last + WORD_BYTES)

    def put_axes(self, rank: Value, shape: Value, strides: Value) -> None:
        with self.b.loop(rank) as axis:
            self.put(self.b.field(shape, axis))
            self.put(self.b.field(strides, axis))

    def put_layout(self, array: Value) -> None:
        rank = self.small_field(array, ArrayField.RANK)
        self.put(self.field(array, ArrayField.DTYPE))
        self.put(rank)
        self.put_axes(
            rank, self.field(array, ArrayField.SHAPE), self.field(array, ArrayField.STRIDES)
        )

    def copy_words(self, place: Value, source: Value, nbytes: Value) -> None:
        with self.b.loop(nbytes, 0, WORD_BYTES) as offset:
            self.b.store(self.b.load("i64", source + offset), place + offset)

    def give_up_if(self, condition: Value) -> None:
        """For a call that has failed. Python's own path will meet the error again."""
        with self.b.when(condition):
            self.call("PyErr_Clear")
            self.b.jump(self.fail)

    def is_same(self, new_reference: Value, expected: Value) -> Value:
        """Whether a call gave `expected`. It releases what the call gave."""
        self.give_up_if(new_reference.equals(0))
        self.call("Py_DecRef", new_reference)
        return new_reference.equals(expected)

    def require_room(self) -> None:
        self.b.jump_if(self.cursor.get() > self.limit.get(), self.fail)

    def spell(self, value: Value, depth: ValueLike) -> None:
        room = self.cursor.get(), self.limit.get()
        self.cursor.set(self.call("spell", self.context, value, *room, depth))
        self.b.jump_if(self.cursor.get().equals(0), self.fail)
