"""Writes one argument of a call as words."""

import numpy as np

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder
from restride._backends.cpu.sizes import WORD_BYTES

from .emitter import Emitter
from .objects import (
    C_CONTIGUOUS,
    HEADER,
    HOLDS_OBJECTS,
    SCALARS,
    ArrayField,
    DTypeField,
    ObjectField,
)

_MAX_DEPTH = 5


def emit(cpu: Processor) -> str:
    """`spell(context, value, cursor, limit, depth)` gives the new cursor, or 0 on failure.

    It takes only a few exact types, and writes their whole content.
    """
    b = Builder(5)
    context, value, start, limit, depth = b.arguments
    e, done, spare = Emitter(b, context, start, limit), b.label(), b.buffer(3)
    e.require_room()
    b.jump_if(depth > _MAX_DEPTH, e.fail)
    with b.when(value.equals(e["None"]) | e.is_a(value, "bool")):
        e.put(value)
        b.jump(done)
    e.put(e.field(value, ObjectField.TYPE))
    with b.when(e.is_a(value, "int")):
        e.put(e.call("PyLong_AsLongLongAndOverflow", value, spare))
        b.jump_if(b.load("i32", spare).differs(0), e.fail)
        b.jump(done)
    with b.when(e.is_a(value, "tuple") | e.is_a(value, "list")):
        count, items = e.field(value, ObjectField.SIZE), e.items_of(value)
        e.put(count)
        with b.loop(count) as index:
            e.spell(b.field(items, index), depth + 1)
        b.jump(done)
    with b.when(e.is_a(value, "str")):
        text = e.call("PyUnicode_AsUTF8AndSize", value, spare)
        e.give_up_if(text.equals(0))
        e.put_bytes(text, b.field(spare, 0))
        b.jump(done)
    with b.when(e.is_a(value, "dict")):
        b.set_field(spare, 0, 0)
        with b.repeat() as finished:
            found = e.call("PyDict_Next", value, spare, spare + WORD_BYTES, spare + 2 * WORD_BYTES)
            b.jump_if((found & 1).equals(0), finished)
            e.spell(b.field(spare, 1), depth + 1)
            e.spell(b.field(spare, 2), depth + 1)
        e.put(0)
        b.jump(done)
    for kind in SCALARS:
        with b.when(e.is_a(value, kind.__name__)):
            e.put(b.load(f"i{8 * np.dtype(kind).itemsize}", value + HEADER).cast("zext", "i64"))
            b.jump(done)
    with b.when(e.is_a(value, "ndarray")):
        dtype = e.field(value, ArrayField.DTYPE)
        b.jump_if((e.field(dtype, DTypeField.FLAGS) & HOLDS_OBJECTS).differs(0), e.fail)
        b.jump_if((e.small_field(value, ArrayField.FLAGS) & C_CONTIGUOUS).equals(0), e.fail)
        e.put_layout(value)
        nbytes = b.variable(e.field(dtype, DTypeField.ITEMSIZE))
        with b.loop(e.small_field(value, ArrayField.RANK)) as axis:
            nbytes.set(nbytes.get() * b.field(e.field(value, ArrayField.SHAPE), axis))
        e.put_bytes(e.field(value, ArrayField.DATA), nbytes.get())
        b.jump(done)
    b.place(e.fail)
    e.cursor.set(b.word(0))
    b.place(done)
    return b.finish(e.cursor.get())
