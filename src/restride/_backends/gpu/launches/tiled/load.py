"""Emits the loads of a tile into shared memory.

A thread issues a batch of loads before it stores any of them, so that their latencies overlap.
"""

from operator import add

from restride._backends.gpu.device_move import SECTOR, VECTOR
from restride._backends.gpu.source import TYPES, words_of
from restride._ir.move import SRC
from restride._support.integers import ceil_div

from .frame import TileFrame
from .layout import SEGMENT_BYTES, source_run

# More loads in flight than this would cost a thread too many registers.
MAX_LOADS = 16
MAX_SHIFTED_LOADS = 5
# Where the view's own runs are shorter, too much of a line that is fetched whole lies outside it.
MIN_RUN_FOR_LINES = 2048

_REALIGN = """\
FUNCTION u32 funnel(u32 low, u32 high, u32 bits) { return (u32)(((u64)high << 32 | low) >> bits); }
// The 16 bytes that start `shift` bytes into a pair of vectors.
FUNCTION uint4 realign(uint4 a, uint4 b, u32 shift) {
  if (shift & 8) { a = UINT4(a.z, a.w, b.x, b.y); b.x = b.z; b.y = b.w; }
  if (shift & 4) { a = UINT4(a.y, a.z, a.w, b.x); b.x = b.y; }
  shift = (shift & 3) * 8;
  return UINT4(funnel(a.x, a.y, shift), funnel(a.y, a.z, shift), funnel(a.z, a.w, shift),
               funnel(a.w, b.x, shift));
}"""


def load_tile(frame: TileFrame) -> None:
    source, layout = frame.source, frame.layout
    if not layout.src.shifted:
        _load(frame, layout.src.width, MAX_LOADS)
        return
    # Aligned vectors reach past the ends of a row. To stay inside the view, a tile at either end of
    # it is loaded one element at a time.
    move, corner = source.device_move.move, frame.corner[SRC]
    loops = [loop._replace(extent=n) for loop, n in zip(move.loops, layout.extents, strict=True)]
    margins = zip(move.reach(SRC), move._replace(loops=tuple(loops)).reach(SRC), strict=True)
    low, high = (move.origin[SRC] + whole - tile for whole, tile in margins)
    if lookup := source.device_move.lookup:
        low, high = map(add, (low, high), lookup.reach())
    inside = (
        f"{corner} >= {source.value(low + VECTOR)} && {corner} <= {source.value(high - 2 * VECTOR)}"
    )
    source.require(_REALIGN)
    with source.block(f"if ({inside})"):
        _load(frame, VECTOR, MAX_SHIFTED_LOADS, shifted=True)
    with source.block("else"):
        _load(frame, layout.src_size, 4)


def _wants_whole_lines(frame: TileFrame) -> bool:
    """Whether other tiles will want the rest of a cache line that this one reads a part of."""
    layout, loops = frame.layout, frame.source.device_move.move.loops
    run = source_run(loops, [loop.extent for loop in loops], layout.src_size, SECTOR)
    return layout.src.granule < SEGMENT_BYTES and run >= MIN_RUN_FOR_LINES


def _load(frame: TileFrame, width: int, most_in_flight: int, shifted: bool = False) -> None:
    source, layout, side = frame.source, frame.layout, frame.layout.src
    per_row = ceil_div(side.run_bytes, width)
    chunks = side.row_count * per_row
    turns = ceil_div(chunks, source.threads)
    batches = ceil_div(turns, most_in_flight)
    in_flight = ceil_div(turns, batches)
    per_batch, kind = in_flight * source.threads, TYPES[width]
    read = "*"
    if width == VECTOR and _wants_whole_lines(frame):
        source.require(source.limits.dialect.load_with_line)
        read = "load_with_line"
    with source.loop(batches, 1) as batch:
        first = f"{batch} * {per_batch}"
        source.line(f"{kind} held[{in_flight}];")
        if shifted:
            source.line(f"uint4 next[{in_flight}]; u32 shift[{in_flight}];")
        with frame.each(per_batch, in_flight, first) as (turn, item):
            if batches * per_batch > chunks:  # Loading the last chunk again needs no branch.
                item = source.let("u32", f"{item} < {chunks} ? {item} : {chunks - 1}")
            at = frame.operands(frame.corner, f"{item} / {per_row}", side.rows)
            at[SRC] += f" + (offset)({item} % {per_row} * {width}) + {layout.src_shift}"
            address = source.let("GLOBAL const u8 *", source.address(SRC, at))
            if shifted:
                source.line(f"shift[{turn}] = (u32)(size_t){address} & 15;")
                address = f"({address} - shift[{turn}])"
                source.line(f"next[{turn}] = {read}((GLOBAL const uint4 *){address} + 1);")
            source.line(f"held[{turn}] = {read}((GLOBAL const {kind} *){address});")
        with (
            frame.each(per_batch, in_flight, first) as (turn, item),
            frame.within(item, chunks, per_batch),
        ):
            value = f"held[{turn}]"
            if shifted:
                value = source.let(kind, f"realign({value}, next[{turn}], shift[{turn}])")
            offset = f"{item} * {width}"
            if per_row * width != layout.pitch:
                offset = f"{item} / {per_row} * {layout.pitch} + {item} % {per_row} * {width}"
            source.store(frame.shared_address(offset), words_of(value, width), width, "LOCAL")
