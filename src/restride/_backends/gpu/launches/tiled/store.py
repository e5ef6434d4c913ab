"""Emits the stores of a tile: it gathers each chunk from shared memory and stores it whole.

A shifted row is written in whole aligned sectors, because the memory must read a sector before it
can write a part of it. Neighbouring tiles overlap by a sector, so partial sectors remain only at
the ends of the view's own rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

from restride._backends.gpu.device_move import SECTOR, VECTOR
from restride._backends.gpu.elements import converted
from restride._backends.gpu.source import Words, joined
from restride._ir.move import DST
from restride._support.integers import ceil_div

from .frame import TileFrame
from .layout import SEGMENT_BYTES

STORE_UNROLL = 8
# The most elements to unroll when each is located by a division. More only slow the compiler.
UNROLLED_ELEMENTS = 16


class _Row(NamedTuple):
    operands: list[str]
    address: str
    start: str  # The row's offset in shared memory.
    head: str  # The number of elements before the first whole sector, if the row is shifted.


class TileStore:
    def __init__(self, frame: TileFrame) -> None:
        self._frame, self._source, self._layout = frame, frame.source, frame.layout
        layout, side = frame.layout, frame.layout.dst
        self._size = layout.dst_size
        self._length = side.run_bytes // self._size
        self._per_chunk, self._per_sector = side.width // self._size, SECTOR // self._size
        self._per_row = side.run_bytes // side.width
        if side.shifted:
            own_bytes = side.run_bytes // layout.extents[side.run[0]] * layout.steps[side.run[0]]
            self._sectors = min(ceil_div(own_bytes, SECTOR), side.run_bytes // SECTOR)
            self._per_row = self._sectors * SECTOR // VECTOR
        self._pattern = layout.chunk_pattern()
        lanes = SEGMENT_BYTES // side.width
        self._lanes = lanes if self._per_row % lanes == 0 else self._per_row

    def emit(self) -> None:
        if self._is_shifted_matrix():
            self._store_shifted_matrix()
        else:
            self._store_chunks()
        if self._layout.dst.shifted:
            self._store_ends()

    def _row(self, number: str) -> _Row:
        frame, source, side = self._frame, self._source, self._layout.dst
        operands = frame.operands(frame.corner, number, side.rows)
        address = source.let("GLOBAL u8 *", source.address(DST, operands))
        start = source.let("u32", frame.shared_offset(str(self._layout.start), number, side.rows))
        head = f"(-(u32)(size_t){address} & {SECTOR - 1}) / {self._size}" if side.shifted else "0"
        return _Row(operands, address, start, source.let("u32", head))

    def _place(self, item: str) -> tuple[str, str]:
        """Returns a chunk's row, and its first element's index, counted after the row's head."""
        source, side, lanes = self._source, self._layout.dst, self._lanes
        row = source.let("u32", f"{item} / {lanes} % {side.row_count}")
        chunk = f"{item} / {lanes * side.row_count} * {lanes} + {item} % {lanes}"
        if (
            side.shifted
            and self._size == self._layout.src_size < 4
            and side.row_count % self._per_chunk == 0
        ):
            # The rows in a warp have different heads, so give them different words of shared
            # memory, or they would compete for a bank.
            per_word = 4 // self._size
            spread = f"{row} % 4 * {per_word} + {row} / 4 % {per_word}"
            row = source.let("u32", f"{row} / {self._per_chunk} * {self._per_chunk} + {spread}")
        return row, source.let("u32", f"({chunk}) * {self._per_chunk}")

    def _spots(self, row: _Row, first: str, count: int) -> list[str]:
        """Returns the shared-memory addresses of `count` consecutive elements of a row."""
        frame, run = self._frame, self._layout.dst.run

        def spot(element: int) -> str:
            offset = frame.shared_offset(row.start, f"{first} + {element}", run)
            return self._source.let("LOCAL u8 *", frame.shared_address(offset))

        if self._pattern and count > 1:
            leader = spot(0)
            return [f"{leader} + {distance}" for distance in self._pattern]
        return [spot(element) for element in range(count)]

    def _elements(self, row: _Row, first: str, spots: Sequence[str]) -> list[Words]:
        source, sizes, elements = self._source, self._source.device_move.parameter_sizes, []
        for at, spot in enumerate(spots):
            operands = self._frame.operands(row.operands, f"{first} + {at}", self._layout.dst.run)
            loaded = source.load(spot, self._layout.src_size, "LOCAL")
            parameters = [source.element(operand, operands, size) for operand, size in sizes]
            elements.append(converted(source, loaded, parameters))
        return elements

    def _write(self, row: _Row, first: str, spots: Sequence[str]) -> None:
        words, size = joined(self._elements(row, first, spots), self._size), self._size
        self._source.store(f"{row.address} + ({first}) * {size}", words, size * len(spots))

    def _body(self, row: _Row) -> str:
        """Returns how many elements of a shifted row this tile writes as whole sectors."""
        whole = f"({self._length} - {row.head}) / {self._per_sector}"
        return f"({whole} < {self._sectors} ? {whole} : {self._sectors}) * {self._per_sector}"

    def _store_chunks(self) -> None:
        frame, side = self._frame, self._layout.dst
        chunks = side.row_count * self._per_row
        unroll = STORE_UNROLL if self._pattern else UNROLLED_ELEMENTS // self._per_chunk
        with frame.each(chunks, min(unroll, STORE_UNROLL)) as (_, item), frame.within(item, chunks):
            number, start = self._place(item)
            row = self._row(number)
            first = self._source.let("u32", f"{start} + {row.head}")
            with self._source.block(f"if ({start} < {self._body(row)})" if side.shifted else ""):
                self._write(row, first, self._spots(row, first, self._per_chunk))

    def _is_shifted_matrix(self) -> bool:
        """Whether all of a thread's rows have the same head, and its chunks are evenly spaced."""
        src, dst = self._layout.src, self._layout.dst
        rows_per_turn, spare = divmod(self._source.threads, self._lanes)
        return (
            dst.shifted
            and len(dst.rows) == len(dst.run) == 1
            and (dst.rows, dst.run) == (src.run, src.rows)
            and self._length >= (self._sectors + 1) * self._per_sector
            and not (spare or rows_per_turn % self._per_sector or dst.row_count % rows_per_turn)
            and not self._source.device_move.spans_arrays(DST)
        )

    def _store_shifted_matrix(self) -> None:
        """Locates a thread's elements once for all chunks, as indexing limits 1-byte elements."""
        source, layout = self._source, self._layout
        (across,), (along,) = layout.dst.rows, layout.dst.run
        rows_per_turn, per_segment = source.threads // self._lanes, self._lanes * self._per_chunk
        number, start = self._place("thread")
        top = self._row(number)
        first = source.let("u32", f"{start} + {top.head}")
        spots = self._spots(top, first, self._per_chunk)
        with (
            source.loop(layout.dst.row_count // rows_per_turn, STORE_UNROLL) as band,
            source.loop(self._per_row // self._lanes, STORE_UNROLL) as segment,
        ):
            row = self._row(f"{number} + {band} * {rows_per_turn}")
            distance = (
                f"(int){band} * {rows_per_turn * layout.strides[across]}"
                f" + (int){segment} * {layout.skewed(per_segment * layout.strides[along])}"
            )
            further = [f"{spot} + ({distance})" for spot in spots]
            self._write(row, f"{first} + {segment} * {per_segment}", further)

    def _store_ends(self) -> None:
        """Writes the elements before and after a row's whole sectors, as parts of vectors."""
        frame, source, side = self._frame, self._source, self._layout.dst
        is_first, is_last = frame.ends.get(side.run[0], ("1", "1"))
        count, before = self._per_chunk, SECTOR // VECTOR
        after = max(before, ceil_div(self._length - self._sectors * self._per_sector, count))
        items = side.row_count * (before + after)
        with (
            source.block(f"if (({is_first}) | ({is_last}))"),
            frame.each(items, 1) as (_, item),
            frame.within(item, items),
        ):
            row = self._row(f"{item} / {before + after}")
            chunk = source.let("int", f"(int)({item} % {before + after}) - {before}")
            past = f"({chunk} < 0 ? 0 : {self._body(row)})"
            first = source.let("int", f"(int)({row.head} + {past}) + {chunk} * {count}")
            inside = f"{first} > -{count} && {first} < {self._length}"
            with source.block(f"if (({chunk} < 0 ? {is_first} : {is_last}) && {inside})"):
                self._write_part(row, first)

    def _write_part(self, row: _Row, first: str) -> None:
        """Writes those elements of a chunk that lie inside the row, with the widest stores."""
        source, size, length = self._source, self._size, self._length
        elements = []
        for at in range(self._per_chunk):
            wanted = f"(u32)({first} + {at})"
            element = source.let("u32", f"{wanted} < {length} ? {wanted} : 0")
            elements += self._elements(row, element, self._spots(row, element, 1))

        def write(start: int, count: int) -> None:
            address = f"{row.address} + ({first} + {start}) * {size}"
            with source.block(f"if ((u32)({first} + {start}) <= {length - count})"):
                source.store(address, joined(elements[start:][:count], size), size * count)
            if count > 1:
                part = max(4 // size, 1) if count * size > 4 else 1
                with source.block("else"):
                    for at in range(start, start + count, part):
                        write(at, part)

        write(0, self._per_chunk)
