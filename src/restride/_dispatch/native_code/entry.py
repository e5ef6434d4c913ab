"""The native entry itself: it spells a call, finds its record, and runs its plan."""

from typing import Any

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, Variable
from restride._backends.cpu.sizes import WORD_BYTES
from restride._ir.operands import REFUSED

from .arrays import NumPyReader, Reader, TensorReader
from .context import Record
from .emitter import MAX_ARRAYS, MAX_IN_PLACE, MAX_WORDS, Emitter
from .objects import BYTES_DATA, ObjectField
from .workspace import Workspace


def emit(cpu: Processor, for_tensors: bool) -> str:
    """`enter(self, arguments, count)`, where `self` is the context as bytes.

    With a seventh argument it gives the call's words and runs nothing.
    """
    b = Builder(3)
    own, given, given_count = b.arguments
    e = Emitter(b, own + BYTES_DATA, 0, 0)
    kind, arguments, x, out, dtype, parameters = (b.field(given, at) for at in range(6))
    space = Workspace(e)
    reader, done = (TensorReader if for_tensors else NumPyReader)(e, space), b.label()
    # Other threads may change the caller's list, or empty the table. These references outlast that.
    result, snapshot, held = b.variable(0), b.variable(0), b.variable(0)

    reader.begin()
    space.take()
    words = space.words
    e.limit.set(words + MAX_WORDS * WORD_BYTES)
    items, count = b.variable(given + 2 * WORD_BYTES), b.variable(1)
    is_list = e.is_a(x, "list") | e.is_a(x, "tuple")
    with b.when(is_list):
        snapshot.set(e.call("PySequence_Tuple", x))
        e.give_up_if(snapshot.get().equals(0))
        items.set(snapshot.get() + e["tuple_items"])
        count.set(e.field(snapshot.get(), ObjectField.SIZE))
        b.jump_if((count.get() > MAX_ARRAYS) | count.get().equals(0), e.fail)
    state = reader.inspect(items.get(), count.get(), out, parameters)
    e.cursor.set(words + WORD_BYTES)  # The first word will be the hash.
    e.put(kind + state)
    _spell_arguments(e, arguments, dtype)
    found, in_place = b.label(), _spell_parameters(reader, kind, parameters, count.get() + 1)
    e.put(b.select(is_list, count.get(), 0))
    with b.loop(count.get()) as index:
        reader.spell_input(items.get(), index)
    with b.when(out.differs(e["None"])):
        e.put(-1)
        reader.spell_out(out)
    reader.spell_placement(count.get(), in_place, out)
    nbytes = e.cursor.get() - words
    _write_hash(b, words, nbytes)
    with b.when(given_count > 6):
        result.set(e.call("PyBytes_FromStringAndSize", words, nbytes))
        b.jump(done)
    _look_up(e, words, nbytes, held, found)
    b.jump(e.fail)

    b.place(found)
    e.call("Py_IncRef", held.get())
    packed = b.field(held.get() + e["tuple_items"], 0) + BYTES_DATA
    record: Any = Record._make([b.field(packed, at) for at in range(len(Record._fields))])
    b.set_field(e["count"], 0, b.field(e["count"], 0) + 1)
    inputs = b.select(is_list, snapshot.get(), x)
    with b.when(record.finish.differs(0)):
        arrays = count.get() + in_place
        result.set(_finish_in_python(reader, record.finish, (inputs, out, parameters), arrays))
        b.jump(done)
    result.set(_run_inline(reader, record, out, count.get(), in_place, done))
    b.jump(done)

    b.place(e.fail)
    result.set(e["None"])
    e.call("Py_IncRef", e["None"])
    b.place(done)
    space.put_back()
    for reference in (snapshot.get(), held.get()):
        with b.when(reference.differs(0)):
            e.call("Py_DecRef", reference)
    return b.finish(result.get())


def _spell_arguments(e: Emitter, arguments: Value, dtype: Value) -> None:
    b, count = e.b, e.field(arguments, ObjectField.SIZE)
    e.put(count)
    with b.loop(count) as index:
        e.spell(b.field(arguments + e["tuple_items"], index), 1)
    is_text = e.is_a(dtype, "str")
    e.put(b.select(is_text, b.word(0), dtype))
    with b.when(is_text):
        e.spell(dtype, 0)


def _spell_parameters(reader: Reader, kind: Value, parameters: Value, first_place: Value) -> Value:
    """Gives how many are read in place."""
    e, b = reader.e, reader.b
    count, in_place = e.field(parameters, ObjectField.SIZE), b.variable(0)
    e.put(count)
    with b.loop(count) as index:
        value, spelled = b.field(parameters + e["tuple_items"], index), b.label()
        with b.when(reader.reads_in_place(kind, value)):
            b.jump_if(in_place.get() >= MAX_IN_PLACE, e.fail)
            e.put(-1)  # A value's first word is the address of an object.
            reader.spell_array(value, first_place + in_place.get())
            in_place.set(in_place.get() + 1)
            b.jump(spelled)
        e.spell(value, 1)
        b.place(spelled)
    return in_place.get()


def _write_hash(b: Builder, words: Value, nbytes: Value) -> None:
    total = b.variable(0)
    with b.loop(nbytes, WORD_BYTES, WORD_BYTES) as offset:
        total.set(total.get() * 33 + b.load("i64", words + offset))
    b.set_field(words, 0, total.get() * 0x5851_F42D_4C95_7F2D >> 32)


def _look_up(e: Emitter, words: Value, nbytes: Value, held: Variable, found: str) -> None:
    """On a hit, `held` becomes the tuple with the packed record, and it jumps to `found`."""
    b, records = e.b, e["records"]
    first = b.field(words, 0) & e.field(records, ObjectField.SIZE) - 2
    with b.loop(first + 2, first) as place:
        kept, other = b.field(e.field(records, ObjectField.LIST_ITEMS), place), b.label()
        b.jump_if(kept.equals(e["None"]), other)
        record = b.field(kept + e["tuple_items"], 0) + BYTES_DATA
        known = b.field(record, Record._fields.index("words"))
        b.jump_if(e.field(known, ObjectField.SIZE).differs(nbytes), other)
        with b.loop(nbytes, 0, WORD_BYTES) as offset:
            mine, its = (b.load("i64", start + offset) for start in (words, known + BYTES_DATA))
            b.jump_if(mine.differs(its), other)
        held.set(kept)
        b.jump(found)
        b.place(other)


def _finish_in_python(
    reader: Reader, finish: Value, given: tuple[Value, ...], count: Value
) -> Value:
    """Calls `finish(addresses, *given)`."""
    e, b, space = reader.e, reader.b, reader.space
    addresses = e.call("PyBytes_FromStringAndSize", space.addresses, (count + 1) * WORD_BYTES)
    e.give_up_if(addresses.equals(0))
    space.put_back()
    passed = b.buffer(1 + len(given))
    for at, value in enumerate((addresses, *given)):
        b.set_field(passed, at, value)
    result = e.call("PyObject_Vectorcall", finish, passed, 1 + len(given), 0)
    e.call("Py_DecRef", addresses)
    return result


def _run_inline(
    reader: Reader, record: Any, out: Value, count: Value, in_place: Value, no_memory: str
) -> Value:
    e, b = reader.e, reader.b
    addresses, result, has_out = reader.space.addresses, b.variable(out), out.differs(e["None"])
    with b.when(has_out):
        with b.loop(count + in_place + 1, 1) as index:
            distance = b.field(addresses, index) - b.field(addresses, 0)
            reach = record.reaches + BYTES_DATA + b.maximum(index - count, 0) * (2 * WORD_BYTES)
            b.jump_if((distance > b.field(reach, 0)) & (distance < b.field(reach, 1)), e.fail)
        e.call("Py_IncRef", out)
    with b.when(has_out.equals(0)):
        result.set(reader.allocate(record, no_memory))
    _place_parameters(e, record.parameters, addresses + (count + 1) * WORD_BYTES, in_place)
    header_bytes = e.field(record.header, ObjectField.SIZE)
    job = addresses - header_bytes
    e.copy_words(job, record.header + BYTES_DATA, header_bytes)
    b.call(record.function, job + record.start, reader.space.scratch)
    with b.when(b.field(addresses, 0).equals(REFUSED)):  # Python's path will raise the error.
        e.call("Py_DecRef", result.get())
        b.jump(e.fail)
    with b.when(has_out), b.when(reader.written(out)):
        e.call("Py_DecRef", out)
        result.set(b.word(0))
    return result.get()


def _place_parameters(e: Emitter, sources: Value, places: Value, in_place: Value) -> None:
    """Replaces the addresses that were read in place with those of all the plan's parameters."""
    b, given = e.b, e.b.buffer(MAX_IN_PLACE)
    e.copy_words(given, places, in_place * WORD_BYTES)
    with b.loop(e.field(sources, ObjectField.SIZE) >> 3) as slot:
        source = b.variable(b.field(sources + BYTES_DATA, slot))
        with b.when(source.get().compare("ult", in_place)):
            source.set(b.field(given, source.get()))
        b.set_field(places, slot, source.get())
