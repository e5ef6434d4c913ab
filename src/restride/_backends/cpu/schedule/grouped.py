"""Chooses the microkernel of a grouped move, the loop that it vectorizes, and its blocks."""

from collections.abc import Sequence
from math import gcd, inf, prod

from restride._backends.cpu import tuning
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.sizes import LANE, LINE
from restride._backends.cpu.specs.converting import Access
from restride._backends.cpu.specs.grouped import (
    MAX_SEARCHED_BLOCKS,
    AcrossKernel,
    AlongKernel,
    SearchKernel,
)
from restride._ir.calibration import simplify_search
from restride._ir.codes import Group
from restride._ir.conversion import Conversion
from restride._ir.move import DST, PARAMETERS, SRC, Loop, Move
from restride._ir.simplify import simplify
from restride._support.integers import even_share, floor_power_of_two, round_up
from restride._support.named_tuple import NamedTuple

from .block import cut_at
from .group_tables import across_constants, search_constants
from .passes import BlockedNest, MemoryUse, Microkernel, Pass

_MAX_LANES = 64
_MAX_COMPILED_GROUP = 256


class _Nest(NamedTuple):
    """A block has `tile` turns of `inner` for each of `rows` turns of `middle`."""

    inner: Loop
    tile: int
    middle: Loop
    rows: int
    outer: Sequence[Loop]

    def blocked(self, kernel: Microkernel, move: Move, constants: Sequence[int]) -> BlockedNest:
        inner, tile, middle, rows, outer = self
        nested = move._replace(loops=(*outer, middle, inner))
        tiled_loops, block = cut_at(nested, [*[1] * len(outer), rows, tile])
        constants = (tile, *inner.strides, *constants)
        pass_ = Pass(kernel, block.cursors(), (middle.scaled(rows, 1),), (1,), constants, 1)
        return BlockedNest(tiled_loops, (pass_,))


def grouped_nest(move: Move, memory_use: MemoryUse, offset: int) -> BlockedNest:
    """The output starts at `offset` in its cache line."""
    assert move.conversion is not None
    if type(move.read) is not Group:
        return _search_nest(simplify_search(move), move.conversion, memory_use.cpu)
    return _Grouping(simplify(move), move.conversion, move.read, memory_use, offset).best_nest()


def _closest(loops: Sequence[Loop], operand: int) -> Loop | None:
    """The loop with an operand's smallest stride. One that does not move it comes last."""
    return min(loops, key=lambda loop: abs(loop.strides[operand]) or inf, default=None)


def _others(loops: Sequence[Loop], *taken: Loop | None) -> list[Loop]:
    return [loop for loop in loops if all(loop is not one for one in taken)]


def _nest(
    loops: Sequence[Loop], inner: Loop, step: int, most: int, turn_bytes: int, leader: int
) -> _Nest:
    """Blocks of at most about `most` turns of `inner`, which follow the operand `leader`."""
    loops = _others(loops, inner)
    tile = min(round_up(even_share(inner.extent, max(most, step)), step), inner.extent)
    middle = _closest(loops, leader) or Loop(1, (0,) * len(inner.strides))
    rows = even_share(middle.extent, max(tuning.GROUPED_BLOCK_BYTES // (tile * turn_bytes), 1))
    outer = sorted(_others(loops, middle), key=lambda loop: -abs(loop.strides[leader]))
    return _Nest(inner, tile, middle, rows, outer)


def _ahead(stride: int) -> int:
    return tuning.GROUPED_PREFETCH_BYTES if stride >= 0 else -tuning.GROUPED_PREFETCH_BYTES


class _Grouping:
    """Schedules a move that packs or unpacks. The *wide* operand is the unpacked one."""

    def __init__(
        self, move: Move, conversion: Conversion, group: Group, memory_use: MemoryUse, offset: int
    ) -> None:
        assert conversion.code is not None
        self._move, self._conversion, self._group = move, conversion, group
        self._packed, self._wide = (DST, SRC) if conversion.packs else (SRC, DST)
        self._sizes = [t.itemsize for t in (conversion.dst, conversion.src, *conversion.parameters)]
        self._size = group.words * 8 * self._sizes[self._packed] // conversion.code.width
        self._step_bytes = tuning.STEP_VECTORS * memory_use.cpu.isa.vector_bytes
        self._stream, self._offset = memory_use.stream, offset
        self._widest = max(self._sizes[self._wide], 4 if conversion.arithmetic else 1)
        self._unit = Loop(1, (0,) * len(self._sizes))

    def best_nest(self) -> BlockedNest:
        along, wide = self._along(), self._wide
        across = _closest(self._move.loops, wide) or self._unit
        if along and across.extent >= tuning.GROUPED_STRIDED_LANES:
            is_further = 0 < abs(across.strides[wide]) < abs(self._group.strides[wide])
            is_narrow = along[0].turns * self._size < 4
            along = None if is_further or is_narrow else along
        if along is None and across.extent < 4:
            across = max(self._move.loops, key=lambda loop: loop.extent, default=across)
        return self._blocked(*along, self._size) if along else self._across(across)

    def _accesses(self, strides: Sequence[int]) -> tuple[Access, ...]:
        return tuple(map(Access.of, strides, self._sizes))

    def _along(self) -> tuple[AlongKernel, Loop, list[int]] | None:
        """None unless the group is whole, and each parameter is constant or linear over it."""
        (words, own, fields, entries), size, packed = self._group, self._size, self._packed
        is_regular = len(fields) == size <= _MAX_COMPILED_GROUP and not size & size - 1
        if not is_regular or (entries[-1] and entries != tuple(range(size))):
            return None
        strides = [*own[:PARAMETERS], *[stride * bool(entries[-1]) for stride in own[PARAMETERS:]]]
        run = self._unit
        for loop in self._move.loops:
            # The next group's word may be anywhere, if a group has only one.
            wanted = [size * stride for stride in strides]
            wanted[packed] = loop.strides[packed] if words == 1 else words * strides[packed]
            if list(loop.strides) == wanted:
                run, strides[packed] = loop, wanted[packed] // words
                break
        accesses, lanes = self._accesses(strides), min(self._step_bytes // self._widest, _MAX_LANES)
        for at, access in enumerate(accesses):
            if access is Access.STRIDED:
                lanes = min(
                    lanes, tuning.GROUPED_STRIDED_LANES * (size // words if at == packed else 1)
                )
        turns = floor_power_of_two(min(max(lanes // size, 1), run.extent))
        in_step = tuple([turn * size + field for turn in range(turns) for field in fields])
        kernel = AlongKernel(self._conversion, in_step, turns, accesses)
        return kernel, run, [_ahead(strides[SRC]), *strides]

    def _across(self, run: Loop) -> BlockedNest:
        accesses = self._accesses(run.strides)
        lanes = self._step_bytes // max(self._widest, self._sizes[self._packed])
        most = tuning.GROUPED_STRIDED_LANES if Access.STRIDED in accesses else _MAX_LANES
        kernel = AcrossKernel(
            self._conversion, floor_power_of_two(min(lanes, most, run.extent)), accesses
        )
        constants = across_constants(self._conversion, self._group, _ahead(run.strides[SRC]))
        return self._blocked(kernel, run, constants, 1)

    def _blocked(
        self, kernel: AlongKernel | AcrossKernel, run: Loop, constants: list[int], per_turn: int
    ) -> BlockedNest:
        """`per_turn` elements of a turn are consecutive in a vector."""
        move, count, size = self._move, len(self._group.fields), self._sizes[self._wide]
        most, leader = tuning.GROUPED_BLOCK_BYTES // (count * size), self._wide
        closest = _closest(move.loops, self._packed)
        is_far = (
            abs(run.strides[self._packed]) >= LINE
            and kernel.accesses[self._packed] is Access.STRIDED
        )
        if is_far and closest is not run:
            most, leader = tuning.TRANSPOSED_TURNS, self._packed
        nest = _nest(move.loops, run, kernel.turns, most, count * size, leader)
        if self._stream and self._wide == DST and kernel.accesses[DST] is Access.CONTIGUOUS:
            kernel = kernel._replace(streamed=self._streamed(kernel.turns, nest, per_turn))
        return nest.blocked(kernel, move, constants)

    def _streamed(self, step_turns: int, nest: _Nest, per_turn: int) -> int:
        """Returns the size of the aligned parts in which a vector is streamed, or 0."""
        move, turn_bytes = self._move, per_turn * self._sizes[DST]
        run = nest.tile * turn_bytes
        run *= nest.rows if nest.middle.strides[DST] == run and per_turn > 1 else 1
        if run < tuning.MIN_STREAMED_UNPACKED_RUN:
            return 0
        turns = gcd(step_turns, nest.tile, nest.inner.extent)
        strides = [loop.strides[DST] for loop in (nest.middle, *nest.outer)]
        strides += [self._group.strides[DST]] * (per_turn == 1)
        part = gcd(LINE, self._offset + move.origin[DST], turns * turn_bytes, *strides)
        return part if part >= LANE else 0


def _search_nest(move: Move, conversion: Conversion, cpu: Processor) -> BlockedNest:
    size, unit, terms = conversion.src.itemsize, Loop(1, (0, 0)), list(move.reduce_loops)
    inner, run, run_lanes = _closest(move.loops, SRC) or unit, unit, 0
    is_across = inner.extent > 1 and (
        not terms or 0 < abs(inner.strides[SRC]) < terms[-1].strides[SRC]
    )
    if terms and not is_across:
        run = terms.pop()
    accesses = (
        Access.of(inner.strides[DST], move.itemsize),
        Access.of((inner if run is unit else run).strides[SRC], size),
    )
    lanes = tuning.PEAK_VECTORS * cpu.isa.vector_bytes // 4
    lanes = min(lanes, tuning.GROUPED_STRIDED_LANES) if accesses[SRC] is Access.STRIDED else lanes
    if run is not unit:
        run_lanes, lanes = floor_power_of_two(min(lanes, run.extent)), cpu.isa.vector_bytes // 4
    kernel = SearchKernel(
        conversion, run_lanes, floor_power_of_two(min(lanes, inner.extent)), accesses
    )

    rows = terms.pop() if terms else unit
    block_bytes = size * prod([loop.extent for loop in move.reduce_loops])
    most = max(
        tuning.GROUPED_BLOCK_BYTES // block_bytes, tuning.SEARCHED_ROW_BYTES // (run.extent * size)
    )
    if run_lanes and most < kernel.turns:  # A few long blocks must still be shared among threads.
        kernel = kernel._replace(turns=floor_power_of_two(max(most, 1)))
    nest = _nest(move.loops, inner, kernel.turns, min(most, MAX_SEARCHED_BLOCKS), block_bytes, SRC)
    is_in_rows = rows.strides[SRC] > max(
        nest.tile * run.extent * size, tuning.GROUPED_PREFETCH_BYTES
    )
    ahead = rows.strides[SRC] if is_in_rows else _ahead(inner.strides[SRC])
    constants = search_constants(ahead, run, rows, terms)
    return nest.blocked(kernel, move, constants)
