"""Writes the launches that pack or unpack.

Each thread takes a few *steps*. A step is some elements of a group, for a few turns of one loop:
as many as fill a vector on the unpacked, *wide* side. Neighbouring threads have neighbouring
vectors. Where a group is longer than a vector, it is unpacked in *slices*, one for each thread.
"""

from collections.abc import Callable, Iterator, Sequence
from math import gcd
from typing import NamedTuple, cast

from restride._backends.gpu.device_move import (
    EXTRA,
    SECTOR,
    VECTOR,
    Alignments,
    DeviceMove,
    prepare,
)
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.elements import as_number, as_words
from restride._backends.gpu.points import Points, in_memory_order
from restride._backends.gpu.source import Launch, Source, Words, joined, separated
from restride._backends.low_bits import decode, encode, field_width
from restride._backends.number import Number
from restride._ir.codes import Code, Group
from restride._ir.conversion import Conversion
from restride._ir.move import DST, PARAMETERS, SRC, Loop, Move
from restride._ir.simplify import simplify
from restride._support.integers import ceil_div, floor_power_of_two

# A thread takes steps until it has this many bytes of the wide side, to keep its loads in flight.
BYTES_PER_THREAD = 64
# A packing step has at least this many elements, so that it stores more than a byte or two.
MIN_PACKED_ELEMENTS = 8
# Code is unrolled over a step's elements, so a longer group takes several launches.
MAX_STEP_ELEMENTS = 64
# Where the two sides are contiguous along different loops, neighbouring threads cover a patch that
# is a sector of words by this many turns.
PATCH_TURNS = 32

Place = tuple[int, int]  # A turn of the step, and the number of a word, an element or an entry.


class _Element(NamedTuple):
    number: int
    word: int  # That of its lowest bit.
    shift: int
    entry: int


# Emits an integer whose lowest bits are an element's code, in one turn of a step.
FieldReader = Callable[[int, _Element], Number]


class _Step(NamedTuple):
    elements: Sequence[_Element]
    words: range
    run: Loop  # Its extent is the turns of one step.
    slices: Sequence[_Element] = ()  # The first element of each, if the innermost loop counts them.


def _conversion_and_group(move: Move) -> tuple[Conversion, Group]:
    return cast(Conversion, move.conversion), cast(Group, move.read)


def bits_launches(move: Move, alignments: Alignments, limits: Limits) -> Iterator[Launch]:
    move = simplify(move)
    conversion, group = _conversion_and_group(move)
    code, packs = conversion.code, conversion.packs
    assert code is not None
    wide, size = (SRC, conversion.src.itemsize) if packs else (DST, conversion.dst.itemsize)
    word_size = (conversion.dst if packs else conversion.src).itemsize
    elements = [
        _Element(number, *divmod(field * code.width, 8 * word_size), entry)
        for number, (field, entry) in enumerate(zip(group.fields, group.entries, strict=True))
    ]
    loops = in_memory_order(move.loops, wide)
    loops = _in_patches(loops, DST if packs else SRC, word_size)
    move, wanted = move._replace(loops=tuple(loops)), VECTOR // size
    idle, is_along = Loop(1, (0,) * len(move.origin)), abs(group.strides[wide]) == size
    if is_along and not packs and (slices := _slices(elements, wanted, code, group)):
        entries = [slices[1].entry * stride for stride in group.strides[PARAMETERS:]]
        loop = Loop(len(slices), (wanted * group.strides[DST], 0, *entries))
        sliced = move._replace(loops=(*move.loops, loop))
        yield _launch(sliced, _Step(elements[:wanted], range(0), idle, slices), alignments, limits)
        return

    wanted = max(wanted, MIN_PACKED_ELEMENTS) if packs and is_along else wanted
    words_at_once = max(MAX_STEP_ELEMENTS // (8 * word_size // code.width), 1)
    for first in range(0, group.words, words_at_once):
        words = range(first, min(first + words_at_once, group.words))
        own = [
            element
            for element, field in zip(elements, group.fields, strict=True)
            if element.word in words
            or (packs and first in code.shifts_in_words(field, 8 * word_size))
        ]
        most = (wanted if is_along else MAX_STEP_ELEMENTS) // max(len(own), 1)
        for part, run in _in_steps(move, max(min(most, wanted), 1)) if own or packs else ():
            yield _launch(part, _Step(own, words, run), alignments, limits)


def _in_patches(loops: list[Loop], packed: int, word_size: int) -> list[Loop]:
    """Brings a part of the words' contiguous loop next to the innermost one, if that lacks it."""
    at = next((at for at, loop in enumerate(loops) if abs(loop.strides[packed]) == word_size), None)
    if at is None or abs(loops[-1].strides[packed]) < SECTOR:
        return loops
    dense, inner = loops[at], loops[-1]
    words, turns = gcd(dense.extent, SECTOR // word_size), gcd(inner.extent, PATCH_TURNS)
    if words == 1 or turns < min(inner.extent, PATCH_TURNS // 4):
        return loops
    patched = [
        *loops[:at],
        dense.scaled(dense.extent // words, words),
        *loops[at + 1 : -1],
        inner.scaled(inner.extent // turns, turns),
        Loop(words, dense.strides),
        Loop(turns, inner.strides),
    ]
    return [loop for loop in patched if loop.extent > 1]


def _slices(
    elements: Sequence[_Element], length: int, code: Code, group: Group
) -> Sequence[_Element] | None:
    """The first element of each slice, if there are several and they are all laid out alike."""
    firsts = elements[::length]
    if len(firsts) < 2 or len(elements) % length:
        return None
    if code.crosses_words:  # A slice must be one run of bits, which fits an integer.
        is_run = group.fields == tuple(range(len(elements))) and length * code.width <= 64
        step, own = firsts[1].entry, group.entries[:length]
        entries = tuple([at * step + entry for at in range(len(firsts)) for entry in own])
        return firsts if is_run and group.entries == entries else None
    for at, element in enumerate(elements):
        first, model = firsts[at // length], elements[at % length]
        if any(a - b != c - d for a, b, c, d in zip(element, first, model, firsts[0], strict=True)):
            return None
    is_linear = all(first.entry == at * firsts[1].entry for at, first in enumerate(firsts))
    largest = max([max(first.word, first.shift) for first in firsts])
    return firsts if is_linear and len(firsts) * largest.bit_length() <= 64 else None


def _in_steps(move: Move, most: int) -> Iterator[tuple[Move, Loop]]:
    """The move with its innermost loop in whole steps, and any turns that are left over."""
    if not move.loops:
        yield move, Loop(1, (0,) * len(move.origin))
        return
    *outer, inner = move.loops
    turns = floor_power_of_two(min(most, inner.extent))
    steps, rest = divmod(inner.extent, turns)
    yield move._replace(loops=(*outer, inner.scaled(steps, turns))), Loop(turns, inner.strides)
    if rest:
        yield move.narrow(len(outer), steps * turns, inner.extent), Loop(1, inner.strides)


class _Operand:
    """Loads or stores an operand's places in a step, in the widest parts that are aligned."""

    def __init__(
        self, source: Source, array: int, size: int, strides: Place, alignment: int
    ) -> None:
        self._source, self._array, self._size = source, array, size
        self._strides, self._alignment = strides, alignment
        self._spelled = [source.number(stride) for stride in strides]

    def _offset(self, place: Place) -> int:
        return place[0] * self._strides[0] + place[1] * self._strides[1]

    def _parts(self, start: str, places: Sequence[Place]) -> Iterator[tuple[str, range, int]]:
        """Each part's address, the offsets of its elements, and its alignment."""
        by_offset, size = {self._offset(place): place for place in reversed(places)}, self._size
        left = set(by_offset)
        while left:
            first = min(left)
            alignment = gcd(self._alignment, first)
            width = max(alignment, size)
            while not left.issuperset(range(first, first + width, size)):
                width //= 2
            left -= set(offsets := range(first, first + width, size))
            terms = zip(by_offset[first], self._spelled, strict=True)
            distance = "".join(f" + (offset){n} * {stride}" for n, stride in terms if n)
            yield f"ARRAY({self._array}) + ({start}{distance})", offsets, alignment

    def load(self, start: str, places: Sequence[Place]) -> dict[Place, Number]:
        source, size, loaded = self._source, self._size, {}
        for address, offsets, alignment in self._parts(start, places):
            words = source.load(address, len(offsets) * size, alignment=alignment)
            for offset, own in zip(offsets, separated(words, size, len(offsets)), strict=True):
                loaded[offset] = as_number(source, own, size)
        return {place: loaded[self._offset(place)] for place in places}

    def store(self, start: str, values: dict[Place, Words]) -> None:
        by_offset = {self._offset(place): value for place, value in values.items()}
        for address, offsets, alignment in self._parts(start, list(values)):
            words = joined([by_offset[offset] for offset in offsets], self._size)
            self._source.store(address, words, len(offsets) * self._size, alignment=alignment)


def _looked_up(source: Source, table: Sequence[int], index: str) -> str:
    """Emits an entry of a table that is small enough to be one literal."""
    bits = max(table).bit_length()
    literal = sum([entry << at * bits for at, entry in enumerate(table)])
    spelled = f"(u64){literal}UL" if len(table) * bits > 32 else f"{literal}U"
    return source.let("u32", f"(u32)({spelled} >> {index} * {bits}) & {(1 << bits) - 1}")


class _Emitter:
    def __init__(self, source: Source, plain: DeviceMove, step: _Step) -> None:
        conversion, group = _conversion_and_group(plain.move)
        assert conversion.code is not None
        self._source, self._conversion, self._step = source, conversion, step
        self._code, self._group = conversion.code, group
        self._word_stride, self._turns = group.strides[SRC], range(step.run.extent)
        dtypes = conversion.dst, conversion.src, *conversion.parameters
        self._columns = [DST, SRC, *range(EXTRA, EXTRA + len(conversion.parameters))]
        alignments = [plain.alignment_in(column) for column in self._columns]
        moves = [(first.word - step.elements[0].word) * self._word_stride for first in step.slices]
        moves += [self._word_stride] * (bool(step.slices) and self._code.crosses_words)
        alignments[SRC] = gcd(alignments[SRC], *moves)
        self._operands = [
            _Operand(
                source,
                at,
                dtype.itemsize,
                (step.run.strides[at], group.strides[at]),
                alignments[at],
            )
            for at, dtype in enumerate(dtypes)
        ]

    def _load(self, at: int, starts: Sequence[str], numbers: Sequence[int]) -> dict[Place, Number]:
        places = [(turn, number) for turn in self._turns for number in numbers]
        return self._operands[at].load(starts[self._columns[at]], places)

    def _parameters(self, starts: Sequence[str]) -> list[dict[Place, Number]]:
        entries = [element.entry for element in self._step.elements]
        return [self._load(at, starts, entries) for at in range(PARAMETERS, len(self._operands))]

    def pack(self, starts: list[str]) -> dict[Place, Words]:
        source, step, size = self._source, self._step, self._conversion.dst.itemsize
        values = self._load(SRC, starts, [element.number for element in step.elements])
        parameters = self._parameters(starts)
        zero = as_number(source, ["0"], max(size, 4))
        words = {(turn, word): zero for turn in self._turns for word in step.words}
        for turn in self._turns:
            for number, _, _, entry in step.elements:
                own = [parameter[turn, entry] for parameter in parameters]
                code = encode(self._conversion, values[turn, number], own).resized(8 * max(size, 4))
                for word, shift in self._shifts_in_words(number, size).items():
                    if word in step.words:
                        part = code << shift if shift >= 0 else code >> -shift
                        if shift + self._code.width > 8 * size:
                            part &= (1 << 8 * size) - 1
                        words[turn, word] |= part
        return {place: as_words(word) for place, word in words.items()}

    def _shifts_in_words(self, element: int, word_size: int) -> dict[int, int]:
        return self._code.shifts_in_words(self._group.fields[element], 8 * word_size)

    def unpack(self, starts: list[str], places: Sequence[str]) -> dict[Place, Words]:
        is_run = self._step.slices and self._code.crosses_words
        field_of = (self._read_run if is_run else self._read_words)(starts, places)
        parameters, results = self._parameters(starts), {}
        for turn in self._turns:
            for element in self._step.elements:
                field = field_of(turn, element).resized(field_width(self._conversion))
                own = [parameter[turn, element.entry] for parameter in parameters]
                results[turn, element.number] = as_words(decode(self._conversion, field, own))
        return results

    def _from_word(self, starts: Sequence[str], word: str) -> list[str]:
        """The starts, with that of the source moved on by some words."""
        distance = f"{word} * {self._source.number(self._word_stride)}"
        moved = self._source.let("offset", f"{starts[SRC]} + {distance}")
        return [starts[DST], moved, *starts[SRC + 1 :]]

    def _read_words(self, starts: list[str], places: Sequence[str]) -> FieldReader:
        """Loads the words of a step, or of this thread's slice."""
        source, step, size = self._source, self._step, self._conversion.src.itemsize
        first, extra = step.elements[0], "0"
        if step.slices:
            word = _looked_up(source, [own.word for own in step.slices], places[-1])
            extra = _looked_up(source, [own.shift for own in step.slices], places[-1])
            extra += f" - {first.shift}"
            starts = self._from_word(starts, f"((offset){word} - {first.word})")
        numbers = [at for own in step.elements for at in self._shifts_in_words(own.number, size)]
        words = self._load(SRC, starts, numbers)

        def field_of(turn: int, element: _Element) -> Number:
            bits = words[turn, element.word].resized(8 * max(size, 4))
            field = bits >> Number(bits.machine, bits.kind, f"({element.shift} + {extra})")
            if element.shift + self._code.width > 8 * size:
                high = words[turn, element.word + 1].resized(8 * max(size, 4))
                field |= high << 8 * size - element.shift
            return field

        return field_of

    def _read_run(self, starts: list[str], places: Sequence[str]) -> FieldReader:
        """Joins the bits of this thread's slice, which may begin anywhere in a word."""
        source, step, bits = self._source, self._step, 8 * self._conversion.src.itemsize
        length = len(step.elements) * self._code.width
        width = 64 if max(length, bits) > 32 else 32
        start = source.let("u32", f"(u32)({places[-1]}) * {length}")

        def word(number: int) -> Number:
            """A slice that needs fewer words than another repeats the group's last one."""
            at, last = f"{start} / {bits} + {number}", self._group.words - 1
            moved = self._from_word(starts, f"(offset)({at} < {last} ? {at} : {last})")
            return self._load(SRC, moved, [0])[0, 0].resized(width)

        run = word(0)
        shift = Number(run.machine, run.kind, f"({start} % {bits})")
        run >>= shift
        for number in range(1, ceil_div(max([own.shift for own in step.slices]) + length, bits)):
            # The shift has two steps, since one by an integer's whole width is undefined.
            run |= word(number) << 1 << run.like(number * bits - 1) - shift
        return lambda _, element: run >> element.number * self._code.width

    def store(self, starts: Sequence[str], values: dict[Place, Words]) -> None:
        self._operands[DST].store(starts[DST], values)


def _launch(move: Move, step: _Step, alignments: Alignments, limits: Limits) -> Launch:
    conversion, group = _conversion_and_group(move)
    # These loops only show the emitter how far a step's offsets may reach.
    reach = step.run, Loop(max(len(group.fields), group.words), group.strides)
    (whole,) = prepare(move._replace(reduce_loops=reach), alignments)
    source, packs = Source(whole, limits), conversion.packs
    emitter = _Emitter(source, whole._replace(move=whole.move._replace(reduce_loops=())), step)
    count = len(step.elements) * step.run.extent
    step_bytes = max(count * (conversion.src if packs else conversion.dst).itemsize, VECTOR)
    steps = max(min(BYTES_PER_THREAD // step_bytes, MAX_STEP_ELEMENTS // 2 // max(count, 1)), 1)
    points = Points(source, whole.move.loops, steps * source.threads)
    results = [
        (exists, starts, emitter.pack(starts) if packs else emitter.unpack(starts, places))
        for exists, places, starts in points.of_thread()
    ]
    for exists, starts, values in results:
        with source.block(f"if ({exists})"):
            emitter.store(starts, values)
    summary = f"{'pack' if packs else 'unpack'}, {steps} steps of {count} elements a thread"
    return source.finish(points.groups, summary)
