"""The kernel that turns a tile in shared memory. `tile_layout.py` has the vocabulary.

A group loads its tile along the source, all of a thread's loads before its first store. After a
barrier each thread gathers chunks of the destination, element by element, and stores them whole.
A ragged edge is a whole tile, moved back to end there.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import prod

from restride._core.moves import DST, SRC

from .dialect import Target
from .source import TYPES, Kernel, Odometer, Source, Words, joined, moved, words_of
from .tile_layout import TileLayout
from .work import VECTOR, Work

# More loads in flight than this would cost a thread too many registers.
MAX_LOADS = 16
MAX_SHIFTED_LOADS = 4
STORE_UNROLL = 8
# So many neighbouring threads write one row. Eight vectors cover all banks, and one whole line.
LANES_PER_ROW = 8

_SHIFTED_LOAD = """\
// The aligned vector that holds p, or the nearest one that lies inside [low, high).
FUNCTION uint4 vector_near(GLOBAL const u8 *p, GLOBAL const u8 *low, GLOBAL const u8 *high) {
  p -= (size_t)p & 15;
  low += -(size_t)low & 15;
  high -= ((size_t)high & 15) + 16;
  return *(GLOBAL const uint4 *)(p < low ? low : p > high ? high : p);
}
FUNCTION u32 funnel(u32 low, u32 high, u32 bits) { return (u32)(((u64)high << 32 | low) >> bits); }
// The 16 bytes at p, from the two vectors around them; at the ends of the view, byte by byte.
FUNCTION uint4 realign(uint4 a, uint4 b, GLOBAL const u8 *p, GLOBAL const u8 *low,
                       GLOBAL const u8 *high) {
  u32 shift = (u32)(size_t)p & 15;
  if (p - shift < low || p - shift + 32 > high) {
    u64 first = 0, second = 0;
    #pragma unroll 1
    for (int i = 15; i >= 0; i--) {
      second = second << 8 | first >> 56;
      first = first << 8 | (p + i < high ? p[i] : 0);
    }
    return UINT4((u32)first, (u32)(first >> 32), (u32)second, (u32)(second >> 32));
  }
  if (shift & 8) { a = UINT4(a.z, a.w, b.x, b.y); b.x = b.z; b.y = b.w; }
  if (shift & 4) { a = UINT4(a.y, a.z, a.w, b.x); b.x = b.y; }
  shift = (shift & 3) * 8;
  return UINT4(funnel(a.x, a.y, shift), funnel(a.y, a.z, shift), funnel(a.z, a.w, shift),
               funnel(a.w, b.x, shift));
}"""


def tiled_kernel(work: Work, layout: TileLayout, target: Target) -> Kernel:
    return _Emitter(work, layout, target).emit()


class _Emitter:
    def __init__(self, work: Work, layout: TileLayout, target: Target) -> None:
        self._source, self._layout, self._move = Source(work, target), layout, work.move
        self._strides = [self._source.strides(loop) for loop in work.move.loops]

    def emit(self) -> Kernel:
        source, layout = self._source, self._layout
        source.line(f"SHARED uint4 vectors[{-(-layout.shared_bytes // VECTOR)}];")
        source.line("LOCAL u8 *tile = (LOCAL u8 *)vectors;")
        groups = self._find_corner()
        self._load()
        source.line("BARRIER;")
        self._store()
        if layout.dst.shifted:
            self._store_edges()
        shape = " x ".join(str(extent) for extent in layout.extents if extent > 1)
        accesses = ", ".join(
            f"{'shifted ' * side.shifted}{side.width}-byte {verb}"
            for side, verb in ((layout.src, "loads"), (layout.dst, "stores"))
        )
        return source.finish(groups, f"tile {shape} of {layout.size}-byte elements, {accesses}")

    def _find_corner(self) -> int:
        """Groups follow the destination, so that the parts of a shared line meet in the cache."""
        source, extents, loops = self._source, self._layout.extents, self._move.loops
        swept = [at for at, loop in enumerate(loops) if extents[at] < loop.extent]
        visits = [-(-loops[at].extent // extents[at]) for at in swept]
        kind = source.counter_type(prod(visits))
        group = source.let(kind, f"({kind})a.first + GROUP")
        positions = []
        for at, visit in zip(swept, Odometer(source, visits, kind).indices(group), strict=True):
            start = f"(offset){visit} * {extents[at]}"
            last = source.value(loops[at].extent - extents[at])
            positions.append(source.let("offset", f"{start} < {last} ? {start} : {last}"))
        columns = moved(source.origin(), positions, [self._strides[at] for at in swept])
        self._corner = [c if c.isdigit() else source.let("offset", c) for c in columns]
        return prod(visits)

    def _indices(self, number: str, axes: Sequence[int]) -> list[str]:
        """A number's index on each of some axes of the tile."""
        indices, weight = [], prod(self._layout.extents[at] for at in axes)
        for at in axes:
            extent = self._layout.extents[at]
            weight //= extent
            indices.append(f"({number}) / {weight}" + f" % {extent}" * (at != axes[0]))
        return indices

    def _columns(self, start: Sequence[str], number: str, axes: Sequence[int]) -> list[str]:
        return moved(start, self._indices(number, axes), [self._strides[at] for at in axes])

    def _shared_offset(self, start: str, number: str, axes: Sequence[int]) -> str:
        terms = zip(self._indices(number, axes), axes, strict=True)
        return start + "".join(f" + ({i}) * (u32){self._layout.strides[at]}" for i, at in terms)

    def _skewed(self, offset: str) -> str:
        name, layout = self._source.let("u32", offset), self._layout
        return f"({name} + {name} / {layout.period} * {layout.skew})" if layout.period else name

    @contextmanager
    def _each(self, count: int, unroll: int, first: str = "0") -> Iterator[tuple[str, str]]:
        """Shares `count` items among the threads. Gives the turn and the item's number."""
        source = self._source
        with source.loop(-(-count // source.threads), unroll) as turn:
            yield turn, source.let("u32", f"{first} + {turn} * {source.threads} + THREAD")

    def _load(self) -> None:
        source, layout, side = self._source, self._layout, self._layout.src
        per_row = layout.pitch // side.width
        chunks = side.row_count * per_row
        turns = -(-chunks // source.threads)
        batches = -(-turns // (MAX_SHIFTED_LOADS if side.shifted else MAX_LOADS))
        in_flight = -(-turns // batches)
        per_batch, kind = in_flight * source.threads, TYPES[side.width]
        if side.shifted:
            source.require(_SHIFTED_LOAD)
            least, greatest = self._move.reach(SRC)
            limits = [source.value(end) for end in (least, greatest + layout.size)]

        def place(item: str) -> tuple[str, str]:
            """The address of a chunk, and the limits of its array if they are needed."""
            if batches * per_batch > chunks:
                item = source.let("u32", f"{item} < {chunks} ? {item} : {chunks - 1}")
            at = self._columns(self._corner, f"{item} / {per_row}", side.rows)
            at[SRC] += f" + (offset)({item} % {per_row} * {side.width}) + {layout.src_shift}"
            ends = (
                [source.address(SRC, [at[DST], end, *at[2:]]) for end in limits]
                if side.shifted
                else []
            )
            return source.let("GLOBAL const u8 *", source.address(SRC, at)), ", ".join(ends)

        with source.loop(batches, 1) as batch:
            first = f"{batch} * {per_batch}"
            source.line(f"{kind} held[{in_flight}]" + f", next[{in_flight}]" * side.shifted + ";")
            with self._each(per_batch, in_flight, first) as (turn, item):
                address, ends = place(item)
                if side.shifted:
                    source.line(f"held[{turn}] = vector_near({address}, {ends});")
                    source.line(f"next[{turn}] = vector_near({address} + 15, {ends});")
                else:
                    source.line(f"held[{turn}] = *(GLOBAL const {kind} *){address};")
            with (
                self._each(per_batch, in_flight, first) as (turn, item),
                self._within(item, chunks, per_batch),
            ):
                value = f"held[{turn}]"
                if side.shifted:
                    value = source.let(
                        kind, f"realign({value}, next[{turn}], {', '.join(place(item))})"
                    )
                spot = f"tile + {self._skewed(f'{item} * {side.width}')}"
                source.store(spot, words_of(value, side.width), side.width, "LOCAL")

    def _within(self, item: str, count: int, granule: int) -> AbstractContextManager[None]:
        return self._source.block(f"if ({item} < {count})" if count % granule else "")

    def _row(self, row: str) -> tuple[list[str], str, str]:
        """A destination row's columns, its address, and its start in shared memory."""
        source, side = self._source, self._layout.dst
        columns = self._columns(self._corner, row, side.rows)
        address = source.let("GLOBAL u8 *", source.address(DST, columns))
        return (
            columns,
            address,
            source.let("u32", self._shared_offset(str(self._layout.start), row, side.rows)),
        )

    def _head(self, address: str) -> str:
        """The elements of a shifted row that come before its first aligned vector."""
        return self._source.let("u32", f"(-(u32)(size_t){address} & 15) / {self._layout.size}")

    def _gather(self, start: str, first: str, count: int) -> list[Words]:
        """Elements of a row that starts at `start` in shared memory."""
        source, layout = self._source, self._layout

        def spot(element: int) -> str:
            return self._skewed(self._shared_offset(start, f"{first} + {element}", layout.dst.run))

        pattern = layout.chunk_pattern() if count > 1 else None
        if pattern:
            leader = source.let("LOCAL u8 *", f"tile + {spot(0)}")
            places = [f"{leader} + {distance}" for distance in pattern]
        else:
            places = [f"tile + {spot(element)}" for element in range(count)]
        return [source.load(place, layout.size, "LOCAL") for place in places]

    def _store(self) -> None:
        source, layout, side = self._source, self._layout, self._layout.dst
        per_row, per_chunk = side.run_bytes // side.width, side.width // layout.size
        chunks = side.row_count * per_row
        lanes = LANES_PER_ROW * VECTOR // side.width
        lanes = lanes if per_row % lanes == 0 else per_row
        with (
            self._each(chunks, STORE_UNROLL) as (_, item),
            self._within(item, chunks, source.threads),
        ):
            row = source.let("u32", f"{item} / {lanes} % {side.row_count}")
            chunk = f"{item} / {lanes * side.row_count} * {lanes} + {item} % {lanes}"
            if side.shifted and layout.size < 4 and side.row_count % per_chunk == 0:
                # A warp's rows start at different heights, so they must not share a bank.
                shared = 4 // layout.size
                spread = f"{row} % 4 * {shared} + {row} / 4 % {shared}"
                row = source.let("u32", f"{row} / {per_chunk} * {per_chunk} + {spread}")
            _, address, start = self._row(row)
            head = self._head(address) if side.shifted else "0"
            first = source.let("u32", f"({chunk}) * {per_chunk} + {head}")
            fits = f"if ({first} + {per_chunk} <= {side.run_bytes // layout.size})"
            with source.block(fits if side.shifted else ""):
                words = joined(self._gather(start, first, per_chunk), layout.size)
                source.store(f"{address} + {first} * {layout.size}", words, side.width)

    def _store_edges(self) -> None:
        """The elements of shifted rows that lie outside their aligned vectors."""
        source, layout, side = self._source, self._layout, self._layout.dst
        length, per_chunk = side.run_bytes // layout.size, VECTOR // layout.size
        per_row = per_chunk + length % per_chunk
        items = side.row_count * per_row
        with self._each(items, 4) as (_, item), self._within(item, items, source.threads):
            _, address, start = self._row(f"{item} / {per_row}")
            head = self._head(address)
            body = f"({length} - {head}) / {per_chunk} * {per_chunk}"
            edge = source.let("u32", f"{item} % {per_row}")
            element = source.let("u32", f"{edge} < {head} ? {edge} : {edge} + {body}")
            with source.block(f"if ({element} < {length})"):
                (words,) = self._gather(start, element, 1)
                source.store(f"{address} + {element} * {layout.size}", words, layout.size)
