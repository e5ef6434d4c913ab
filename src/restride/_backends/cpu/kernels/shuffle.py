"""Emits the loads, shuffles and stores that move one tile. `schedule/tile.py` defines its terms.

An element of the tile is named by the bits that are set in its indices, written as a mask. Some of
the bits give its position in a lane, and the others say which register holds it. After a load, the
position is made of the source's lane bits; before a store, it must be made of the destination's.
Three stages exchange them:

1. Load each lane, and shuffle it so that the bits that must leave the position are the highest.
2. For each bit that must enter the position, zip pairs of registers. A zip inserts one register bit
   into the position and pushes its highest bit out. It is `punpck` on x86 and `zip` on Arm.
3. Squeeze out the unused positions, and store.

A side that has too few bits to fill a lane borrows some from the other side. It then loads or
stores each lane in several *pieces*. A *row* is a part of the tile within which all offsets are
compiled in. A load may cover more than its piece, and so may a store if a later store overwrites
the excess, but neither goes outside its row.

Pieces with unused positions take many stores. So when each vector of the output comes from only a
few places in the source, as with three channels, it is *gathered* instead: a few 16-byte loads at
any offset are shuffled into one whole vector. `gather.py` chooses those loads.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, vector
from restride._backends.cpu.sizes import LANE
from restride._backends.cpu.specs.copying import Bit, Tile
from restride._ir.move import DST, SRC
from restride._support.integers import ceil_power_of_two, floor_power_of_two

from .gather import plan_gather

# A row of a tile, as an index on each axis. It is 0 on axes whose stride is compiled in.
Row = tuple[int, ...]
Locate = Callable[[Row], Value]
Store = Callable[[Value, Value], None]

# A gather costs a load and a shuffle for each place that it reads. Up to this many, it beats zips.
_MAX_GATHER_LOADS = 3
_LANE_TYPE = vector(LANE, "i8")


class _Access(NamedTuple):
    """One load or store of `width` bytes, at `offset` in a row."""

    row: Row
    offset: int
    width: int
    place: int  # Where the bytes start in a register, or in a series of lanes.


def row_span(tile: Tile, side: int) -> tuple[int, int]:
    """Returns the offsets of a row's first byte and of the byte after its last."""
    travels = [(axis.extent - 1) * (axis.strides[side] or 0) for axis in tile.axes]
    return sum(min(t, 0) for t in travels), sum(max(t, 0) for t in travels) + tile.itemsize


def _subsets(bits: Sequence[int]) -> list[int]:
    """Returns every combination of these bits, in counting order with the first bit lowest."""
    masks = [0]
    for bit in bits:
        masks += [mask | bit for mask in masks]
    return masks


class TileEmitter:
    def __init__(self, b: Builder, tile: Tile, cpu: Processor, store: Store) -> None:
        self._b, self._tile, self._write = b, tile, store
        self._gather_loaded = self._gather if cpu.is_x86 else self._look_up
        self._position_bytes = ceil_power_of_two(tile.itemsize)
        bits = [
            Bit(number, 1 << digit)
            for number, axis in enumerate(tile.axes)
            for digit in range((axis.extent - 1).bit_length())
        ]
        masks = {bit: 1 << number for number, bit in enumerate(bits)}
        self._all_bits = list(masks.values())
        self._own = [[masks[bit] for bit in side] for side in tile.lane_bits]
        self._lanes = _subsets([masks[bit] for bit in tile.wide_bits])
        room = (LANE // self._position_bytes).bit_length() - 1
        self._borrowed = [
            [bit for bit in other if bit not in own][: room - len(own)]
            for own, other in (self._own, self._own[::-1])
        ]
        self._places = [self._locate_elements(bits, side) for side in (DST, SRC)]

    def rows(self, side: int) -> list[Row]:
        return list(dict.fromkeys(row for row, _ in self._places[side].values()))

    def _locate_elements(self, bits: list[Bit], side: int) -> dict[int, tuple[Row, int]]:
        """Maps each element's mask to its row and offset on one side. Padding is left out."""
        axes = self._tile.axes
        found = {0: ((0,) * len(axes), (0,) * len(axes), 0)}
        for number, (at, weight) in enumerate(bits):
            stride = axes[at].strides[side]
            for mask, (index, row, offset) in list(found.items()):
                if index[at] + weight < axes[at].extent:
                    index = (*index[:at], index[at] + weight, *index[at + 1 :])
                    if stride is None:
                        row = (*row[:at], index[at], *row[at + 1 :])
                    found[mask | 1 << number] = index, row, offset + weight * (stride or 0)
        return {mask: (row, offset) for mask, (_, row, offset) in found.items()}

    def emit(self, locate_dst: Locate, locate_src: Locate) -> None:
        if not self._emit_gathered(locate_dst, locate_src):
            self._emit_zipped(locate_dst, locate_src)

    def _emit_gathered(self, locate_dst: Locate, locate_src: Locate) -> bool:
        """Emits the tile as gathers if that is better than zips, and returns whether it did."""
        size, width = self._tile.itemsize, LANE * len(self._lanes)
        start, end = row_span(self._tile, SRC)
        length = row_span(self._tile, DST)[1]
        own = _subsets(self._own[DST])
        piece = size * sum(element in self._places[DST] for element in own)
        if piece == LANE or length < width or end - start < LANE:
            return False
        sources: dict[Row, list[tuple[Row, int]]] = {}
        for element, (row, _) in sorted(self._places[DST].items(), key=lambda item: item[1]):
            src_row, offset = self._places[SRC][element]
            sources.setdefault(row, []).extend((src_row, offset + byte) for byte in range(size))
        plans = [
            (row, offset, plan_gather(wanted[offset : offset + width], start, end))
            for row, wanted in sources.items()
            for offset in [*range(0, length - width, width), length - width]
        ]
        if max(len(plan.loads) for _, _, plan in plans) > _MAX_GATHER_LOADS:
            return False
        for row, offset, (loads, picks) in plans:
            raw = [
                self._load_lanes([[_Access(*load, LANE, 0)] for load in lanes], locate_src)
                for lanes in loads
            ]
            self._write(self._gather_loaded(raw, picks), locate_dst(row) + offset)
        return True

    def _emit_zipped(self, locate_dst: Locate, locate_src: Locate) -> None:
        stored, loaded = (self._own[side] + self._borrowed[side] for side in (DST, SRC))
        leaving = [bit for bit in loaded if bit not in stored]
        layout = [bit for bit in stored if bit in loaded] + leaving
        outside = [bit for bit in self._all_bits if bit not in loaded and bit not in self._lanes]
        registers = {
            first: self._load(first, layout, locate_src)
            for first in _subsets(outside)
            if first in self._places[SRC]
        }
        for level, bit in enumerate(stored):
            if bit not in loaded:
                registers = self._zip(registers, bit, level, leaving.pop())
        self._store(registers, locate_dst)

    def _load(self, first: int, layout: list[int], locate: Locate) -> Value:
        """Loads the register that starts with element `first`. `layout` has its position bits."""
        plans = [self._plan_loads(first | lane) for lane in self._lanes]
        lane_count = plans[0][0][-1].place // LANE + 1
        raw = [
            self._load_lanes(
                [[a for a in loads if a.place // LANE == n] for loads, _ in plans], locate
            )
            for n in range(lane_count)
        ]
        picks: list[tuple[int, int] | None] = [None] * (LANE * len(self._lanes))
        for number, (lane, (_, found)) in enumerate(zip(self._lanes, plans, strict=True)):
            for position, element in enumerate(_subsets(layout)):
                for byte, place in enumerate(found.get(first | lane | element, ())):
                    source = place // LANE, number * LANE + place % LANE
                    picks[number * LANE + position * self._position_bytes + byte] = source
        return self._gather(raw, picks)

    def _plan_loads(self, first: int) -> tuple[list[_Access], dict[int, list[int]]]:
        """Returns one lane's loads, and where each element's bytes land in the loaded data."""
        places, size = self._places[SRC], self._tile.itemsize
        row_start, row_end = row_span(self._tile, SRC)
        loads: list[_Access] = []
        found = {}
        for piece in _subsets(self._borrowed[SRC]):
            members = [first | piece | element for element in _subsets(self._own[SRC])]
            offsets = {member: places[member][1] for member in members if member in places}
            if not offsets:
                continue
            low, high = min(offsets.values()), max(offsets.values()) + size
            width = ceil_power_of_two(high - low)
            if width <= row_end - row_start:
                starts = [min(low, row_end - width)]
            else:
                width //= 2
                starts = [low, high - width]
            place_of = {}
            for start in starts:
                place = loads[-1].place + loads[-1].width if loads else 0
                place += -place % width
                loads.append(_Access(places[members[0]][0], start, width, place))
                place_of.update({start + byte: place + byte for byte in range(width)})
            for member, offset in offsets.items():
                found[member] = [place_of[offset + byte] for byte in range(size)]
        return loads, found

    def _load_lanes(self, lanes: list[list[_Access]], locate: Locate) -> Value:
        b, first = self._b, lanes[0][0]
        if all(
            loads[0][:3] == (first.row, first.offset + n * LANE, LANE)
            for n, loads in enumerate(lanes)
        ):
            return b.load(vector(LANE * len(lanes), "i8"), locate(first.row) + first.offset)
        if first.width == LANE and all(loads == [first] for loads in lanes):
            lane = b.load(_LANE_TYPE, locate(first.row) + first.offset)
            return b.shuffle(lane, None, [*range(LANE)] * len(lanes))
        values = []
        for loads in lanes:
            value = b.undefined(_LANE_TYPE)
            for row, offset, width, place in loads:
                if width == LANE:
                    value = b.load(_LANE_TYPE, locate(row) + offset)
                else:
                    part = b.load(f"i{8 * width}", locate(row) + offset)
                    parts = value.viewed(vector(LANE // width, part.type))
                    value = b.insert(parts, part, place % LANE // width).viewed(_LANE_TYPE)
            values.append(value)
        return b.concatenate(values)

    def _gather(self, sources: list[Value], picks: Sequence[tuple[int, int] | None]) -> Value:
        """Emits a register whose byte `i` is byte `picks[i][1]` of source `picks[i][0]`."""
        width = len(picks)
        value = sources[0]
        held = [pick[1] if pick and pick[0] == 0 else None for pick in picks]
        for number, source in enumerate(sources[1:], 1):
            mask = [
                width + pick[1] if pick and pick[0] == number else byte
                for pick, byte in zip(picks, held, strict=True)
            ]
            value = self._b.shuffle(value, source, mask)
            held = [None if byte is None else at for at, byte in enumerate(mask)]
        if all(byte in (at, None) for at, byte in enumerate(held)):
            return value
        return self._b.shuffle(value, None, held)

    def _look_up(self, sources: list[Value], picks: Sequence[tuple[int, int] | None]) -> Value:
        """Emits `_gather` as one NEON `tbl`. Given shuffles, LLVM moves 4-byte elements singly."""
        if len(sources) == 1:
            return self._gather(sources, picks)
        places = ", ".join(f"i8 {pick[0] * LANE + pick[1] if pick else 0}" for pick in picks)
        name = f"llvm.aarch64.neon.tbl{len(sources)}.v16i8"
        indices = Value(self._b, _LANE_TYPE, f"<{places}>")
        return self._b.intrinsic(_LANE_TYPE, name, *sources, indices)

    def _zip(
        self, registers: dict[int, Value], bit: int, level: int, leaving: int
    ) -> dict[int, Value]:
        """Zips the registers that differ in `bit`. It enters at `level`, and `leaving` goes out."""
        b, width, run = self._b, LANE * len(self._lanes), self._position_bytes << level
        low_halves = [
            lane + start + byte + second
            for lane in range(0, width, LANE)
            for start in range(0, LANE // 2, run)
            for second in (0, width)
            for byte in range(run)
        ]
        zipped = {}
        for first, value in registers.items():
            if not first & bit:
                # If the partner is padding, zip the register with itself. An undefined partner
                # would let LLVM choose a slower shuffle.
                partner = registers.get(first | bit, value)
                zipped[first] = b.shuffle(value, partner, low_halves)
                if first | leaving in self._places[DST]:
                    high_halves = [byte + LANE // 2 for byte in low_halves]
                    zipped[first | leaving] = b.shuffle(value, partner, high_halves)
        return zipped

    def _store(self, registers: dict[int, Value], locate: Locate) -> None:
        stores = []
        for first, value in registers.items():
            accesses, picks = self._plan_stores(first)
            squeezed = self._gather([value], picks)
            stores += [(access, squeezed) for access in accesses]
        b = self._b
        for (row, offset, width, place), value in sorted(stores, key=lambda store: store[0]):
            if width >= LANE:
                part = b.shuffle(value, None, range(place, place + width))
            else:
                parts = vector(LANE * len(self._lanes) // width, f"i{8 * width}")
                part = b.extract(value.viewed(parts), place // width)
            self._write(part, locate(row) + offset)

    def _plan_stores(self, first: int) -> tuple[list[_Access], list[tuple[int, int] | None]]:
        """Returns one register's stores, and the shuffle that makes each piece contiguous."""
        places, size = self._places[DST], self._tile.itemsize
        row_end = row_span(self._tile, DST)[1]
        own = _subsets(self._own[DST])
        stores: list[_Access] = []
        picks: list[tuple[int, int] | None] = [None] * (LANE * len(self._lanes))
        for lane_number, lane in enumerate(self._lanes):
            for number, piece in enumerate(_subsets(self._borrowed[DST])):
                leader = first | lane | piece
                if leader not in places:
                    continue
                row, offset = places[leader]
                place = lane_number * LANE + number * len(own) * self._position_bytes
                positions = [
                    position for position, element in enumerate(own) if leader | element in places
                ]
                length = len(positions) * size
                picks[place : place + length] = [
                    (0, place + position * self._position_bytes + byte)
                    for position in positions
                    for byte in range(size)
                ]
                if offset + ceil_power_of_two(length) <= row_end:
                    length = ceil_power_of_two(length)
                while length:
                    width = floor_power_of_two(length)
                    stores.append(_Access(row, offset, width, place))
                    offset, place, length = offset + width, place + width, length - width
        return _merge_lanes(stores), picks


def _merge_lanes(stores: list[_Access]) -> list[_Access]:
    """Merges the stores of lanes that are adjacent both in the register and in memory."""
    merged: list[_Access] = []
    for store in stores:
        while merged and store.width >= LANE and store.place // store.width % 2:
            row, offset, width, place = store
            if merged[-1] != (row, offset - width, width, place - width):
                break
            store = merged.pop()._replace(width=2 * width)
        merged.append(store)
    return merged
