"""Writes the GPU function for a `Table` read. It reads the rank and every layout at run time.

A group writes a part of one input's row of the batch. Each run of that row is cut into *chunks* of
up to 16 bytes, whose edges are aligned in the output wherever the run itself starts. A thread
stores a whole chunk at once, and loads it at once if the input happens to be aligned as well. Only
at the edge of a run or of an input does it take the elements one by one.

The *table* is 64-bit words. It has a `divisor` and a stride for each of the destination's axes but
the last, and then a row for each input: its extents, its strides and any starts. It lies among the
arguments, which a graph can capture, if the device can index those. Otherwise it is array 1.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from restride._backends.gpu.device_move import VECTOR, DeviceMove
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.elements import converted
from restride._backends.gpu.source import Source, Words, joined, separated
from restride._ir.conversion import Conversion
from restride._ir.move import Move
from restride._support.integers import ceil_div

from .direct import CHUNKS_PER_THREAD


class TableKernel(NamedTuple):
    """All that is compiled in. An alignment is at most the size of an element."""

    itemsize: int
    conversion: Conversion | None
    dst_alignment: int
    src_alignment: int
    is_wide: bool  # One row of the batch has too many elements for 32-bit counters.
    has_starts: bool

    @property
    def src_itemsize(self) -> int:
        return self.conversion.src.itemsize if self.conversion else self.itemsize

    @property
    def per_chunk(self) -> int:
        return VECTOR // max(self.itemsize, self.src_itemsize)


class Values(NamedTuple):
    """The numbers of one launch. They are integers on the host, and C expressions here."""

    groups: Any  # For each input. The two numbers after a divisor are those of `divisor`.
    groups_magic: Any
    groups_shift: Any
    run_chunks: Any
    run_magic: Any
    run_shift: Any
    chunks: Any  # For each input.
    length: Any  # This and `step` describe the destination's runs.
    step: Any
    skew_mask: Any  # The bits of a run's address that say how far into a chunk it starts.
    input_pitch: Any
    dst_origin: Any
    src_origin: Any
    rank: Any
    axes: Any  # This and `rows` are indices in the table.
    rows: Any
    fill_low: Any  # The fill, repeated to 16 bytes.
    fill_high: Any


def table_room(limits: Limits) -> int:
    """Returns how many words of the table follow the values among the arguments."""
    room = limits.room(1 + limits.arrays) - len(Values._fields)
    return room if "indexed arguments" in limits.abilities else 0


@lru_cache(maxsize=256)
def table_text(kernel: TableKernel, limits: Limits) -> str:
    return _Writer(kernel, limits).text()


class _Chunk(NamedTuple):
    """The names of one chunk's variables."""

    run: str  # The number of its run, until the loop over the axes has used that up.
    place: str  # Its number within the run.
    dst: str  # The addresses of the run.
    src: str
    dst_length: str  # Both lengths are 0 for a chunk past the end of the row.
    src_length: str


class _Writer:
    def __init__(self, kernel: TableKernel, limits: Limits) -> None:
        self._kernel, room = kernel, table_room(limits)
        self._first_input = 1 if room else 2
        self._word = "a.v[{}]" if room else "((GLOBAL const i64 *)ARRAY(1))[{}]"
        # A source takes only the conversion and the number of arrays from its move.
        element = Move((), (0,), kernel.itemsize, conversion=kernel.conversion)
        buffers = tuple(range(self._first_input + limits.arrays))
        self._source = source = Source(DeviceMove(element, buffers), limits)
        source.wide = kernel.is_wide
        reserved = [source.value(0, "i64") for _ in range(len(Values._fields) + room)]
        self._values = Values(*reserved[: len(Values._fields)])

    def text(self) -> str:
        source, v, let = self._source, self._values, self._source.let
        group = let("uoffset", "(uoffset)a.first + GROUP")
        number, part = self._divided(group, v.groups, v.groups_magic, v.groups_shift)
        number, rank = let("u32", f"(u32){number}"), let("u32", f"(u32){v.rank}")
        columns = 2 + self._kernel.has_starts
        row = let("u32", f"(u32){v.rows} + {number} * {columns} * {rank}")
        dst = let("GLOBAL u8 *", f"ARRAY(0) + {v.dst_origin} + {number} * {v.input_pitch}")
        src = let("GLOBAL u8 *", f"ARRAY({self._first_input} + {number}) + {v.src_origin}")
        extent = let("uoffset", "(uoffset)" + self._word.format(f"{row} + {rank} - 1"))
        self._src_step = let("i64", self._word.format(f"{row} + 2 * {rank} - 1"))
        self._src_start = self._start(row, rank, f"{rank} - 1")
        self._fill = [
            let("u32", f"(u32)((u64){half} >> {shift})")
            for half in (v.fill_low, v.fill_high)
            for shift in (0, 32)
        ]
        chunks = []
        for turn in range(CHUNKS_PER_THREAD):
            step = f"{part} * {CHUNKS_PER_THREAD} + {turn}"
            at = let("uoffset", f"({step}) * {source.threads} + thread")
            run, index = let("uoffset", "0"), let("uoffset", at)
            with source.block(f"if ({rank} > 1)"):
                found = self._divided(at, v.run_chunks, v.run_magic, v.run_shift)
                source.assign([run, index], list(found))
            lengths = [
                let("uoffset", f"{at} < (uoffset){v.chunks} ? (uoffset){length} : 0")
                for length in (v.length, extent)
            ]
            places = let("GLOBAL u8 *", dst), let("GLOBAL u8 *", src)
            chunks.append(_Chunk(run, index, *places, *lengths))
        self._find_runs(chunks, row, rank)
        # All the loads come before any store, so that they are in flight together.
        for chunk, first, words in [(chunk, *self._load(chunk)) for chunk in chunks]:
            dst_first = let("offset", f"{first} + (offset){self._src_start}")
            self._store(chunk, dst_first, self._converted(chunk, first, words))
        return source.finish(0, "").text

    def _start(self, row: str, rank: str, axis: str) -> str:
        """Emits the index at which the input begins on an axis."""
        word = self._word.format(f"{row} + 2 * {rank} + {axis}")
        return self._source.let("uoffset", f"(uoffset){word}" if self._kernel.has_starts else "0")

    def _divided(self, number: str, extent: str, magic: str, shift: str) -> tuple[str, str]:
        """Emits a quotient and a remainder."""
        let = self._source.let
        if self._kernel.is_wide:
            quotient = let("uoffset", f"{number} / (uoffset){extent}")
        else:
            quotient = let("u32", f"(MUL_HIGH({number}, (u32){magic}) + {number}) >> (u32){shift}")
        return quotient, let("uoffset", f"{number} - {quotient} * (uoffset){extent}")

    def _find_runs(self, chunks: list[_Chunk], row: str, rank: str) -> None:
        source, word = self._source, self._word.format
        source.line("#pragma unroll 1")
        with source.block(f"for (u32 axis = {rank} - 1; axis-- > 0;)"):
            start = source.let("u32", f"(u32){self._values.axes} + axis * 4")
            *divisor, pitch = [source.let("i64", word(f"{start} + {at}")) for at in range(4)]
            extent = source.let("uoffset", "(uoffset)" + word(f"{row} + axis"))
            stride = source.let("i64", word(f"{row} + {rank} + axis"))
            begins = self._start(row, rank, "axis")
            for chunk in chunks:
                rest, index = self._divided(chunk.run, *divisor)
                source.line(f"{chunk.run} = {rest};")
                source.line(f"{chunk.dst} += (i64){index} * {pitch};")
                # Before the input begins, this wraps to a number past its extent.
                index = source.let("uoffset", f"{index} - {begins}")
                source.line(f"{chunk.src} += (i64){index} * {stride};")
                source.line(f"if ({index} >= {extent}) {chunk.src_length} = 0;")

    def _is_whole(self, first: str, length: str, margin: int = 0) -> str:
        stop = f"{first} + {self._kernel.per_chunk + margin}"
        return f"{first} >= {margin} && {stop} <= (offset){length}"

    def _load(self, chunk: _Chunk) -> tuple[str, Words]:
        """Emits the index of the chunk's first element in the input's run, and its source bits."""
        source, kernel, step = self._source, self._kernel, self._src_step
        size, count = kernel.src_itemsize, kernel.per_chunk
        width = size * count
        skew = f"({_low_bits(chunk.dst)} & (u32){self._values.skew_mask}) / {kernel.itemsize}"
        before = f"(offset)({skew}) + (offset){self._src_start}"
        first = source.let("offset", f"(offset){chunk.place} * {count} - ({before})")
        start = source.let("GLOBAL u8 *", f"{chunk.src} + {first} * {step}")
        # A copy starts as the fill. A conversion gets that afterwards, in the result's dtype.
        blank = ["0"] * 4 if kernel.conversion else self._fill
        words = [source.let("u32", word) for word in blank[: ceil_div(width, 4)]]
        is_aligned = f"{step} == {size} && {_low_bits(start)} % {width} == 0"
        with source.block(f"if ({self._is_whole(first, chunk.src_length)} && {is_aligned})"):
            source.assign(words, source.load(start, width))
        if size < 4 <= width:
            # Aligned words that cover the chunk reach up to 4 bytes beyond it, on either side.
            is_inside = self._is_whole(first, chunk.src_length, 4 // size)
            with source.block(f"else if ({is_inside} && {step} == {size})"):
                offset = source.let("u32", f"{_low_bits(start)} & 3")
                covering = source.load(f"{start} - {offset}", width + 4, alignment=4)
                shifted = [
                    f"(u32)(((u64){high} << 32 | {low}) >> 8 * {offset})"
                    for low, high in pairwise(covering)
                ]
                source.assign(words, shifted)
        with source.block(f"else if ({first} < (offset){chunk.src_length})"):
            elements = []
            for at, default in enumerate(separated(blank, size, count)):
                elements.append([source.let("u32", word) for word in default])
                with source.block(f"if ((uoffset)({first} + {at}) < {chunk.src_length})"):
                    address = f"{start} + {at} * {step}"
                    loaded = source.load(address, size, alignment=kernel.src_alignment)
                    source.assign(elements[-1], loaded)
            source.assign(words, joined(elements, size))
        return first, words

    def _converted(self, chunk: _Chunk, first: str, words: Words) -> Words:
        source, kernel = self._source, self._kernel
        if kernel.conversion is None:
            return words
        (fill,), elements = separated(self._fill, kernel.itemsize, 1), []
        for at, bits in enumerate(separated(words, kernel.src_itemsize, kernel.per_chunk)):
            is_inside = f"(uoffset)({first} + {at}) < {chunk.src_length}"
            pairs = zip(converted(source, bits), fill, strict=True)
            elements.append([source.let("u32", f"{is_inside} ? {a} : {b}") for a, b in pairs])
        return joined(elements, kernel.itemsize)

    def _store(self, chunk: _Chunk, first: str, words: Words) -> None:
        source, kernel, step = self._source, self._kernel, self._values.step
        size, count = kernel.itemsize, kernel.per_chunk
        start = source.let("GLOBAL u8 *", f"{chunk.dst} + {first} * {step}")
        is_aligned = f"{step} == {size} && {_low_bits(start)} % {size * count} == 0"
        with source.block(f"if ({self._is_whole(first, chunk.dst_length)} && {is_aligned})"):
            source.store(start, words, size * count)
        with source.block("else"):
            for at, element in enumerate(separated(words, size, count)):
                with source.block(f"if ((uoffset)({first} + {at}) < {chunk.dst_length})"):
                    address = f"{start} + {at} * {step}"
                    source.store(address, element, size, alignment=kernel.dst_alignment)


def _low_bits(address: str) -> str:
    return f"(u32)(size_t)({address})"
