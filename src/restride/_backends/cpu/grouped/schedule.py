"""Chooses the kernel of a grouped move, the loop that it vectorizes, and the size of its tasks."""

from collections.abc import Sequence
from math import gcd, inf, prod

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.schedule.strategy import stream_bytes
from restride._backends.cpu.sizes import LANE, LINE
from restride._backends.cpu.specs.grouped import (
    MAX_SEARCHED_BLOCKS,
    Access,
    AcrossKernel,
    AlongKernel,
    SearchKernel,
)
from restride._backends.cpu.threading import useful_threads
from restride._ir.calibration import simplify_search
from restride._ir.codes import Group
from restride._ir.conversion import Conversion
from restride._ir.move import DST, PARAMETERS, SRC, Loop, Move
from restride._ir.simplify import simplify
from restride._support.integers import even_share, floor_power_of_two, round_up
from restride._support.named_tuple import NamedTuple
from restride._support.thread_count import get_num_threads

from . import tuning
from .tasks import Nest, across_constants, search_constants

Kernel = AlongKernel | AcrossKernel | SearchKernel

_MAX_LANES = 64
_MAX_COMPILED_GROUP = 256


class Pass(NamedTuple):
    kernel: Kernel
    nest: Nest
    constants: Sequence[int]
    origin: tuple[int, ...]
    threads: int  # How many the work is worth.
    # It may stream in parts of this many bytes, or fewer if the output is less aligned.
    streamable: int = 0


def schedule(move: Move, cpu: Processor) -> Pass:
    assert move.conversion is not None
    if type(move.read) is not Group:
        return _search_pass(simplify_search(move), move.conversion, cpu)
    return _Grouping(simplify(move), move.conversion, move.read, cpu).best_pass()


def _closest(loops: Sequence[Loop], operand: int) -> Loop | None:
    """The loop with an operand's smallest stride. One that does not move it comes last."""
    return min(loops, key=lambda loop: abs(loop.strides[operand]) or inf, default=None)


def _others(loops: Sequence[Loop], *taken: Loop | None) -> list[Loop]:
    return [loop for loop in loops if all(loop is not one for one in taken)]


def _nest(
    loops: Sequence[Loop], inner: Loop, step: int, most: int, turn_bytes: int, leader: int
) -> Nest:
    """Tasks of at most about `most` turns of `inner`, which follow the operand `leader`."""
    loops = _others(loops, inner)
    tile = min(round_up(even_share(inner.extent, max(most, step)), step), inner.extent)
    middle = _closest(loops, leader) or Loop(1, (0,) * len(inner.strides))
    rows = even_share(middle.extent, max(tuning.TASK_BYTES // (tile * turn_bytes), 1))
    outer = sorted(_others(loops, middle), key=lambda loop: abs(loop.strides[leader]))
    return Nest(inner, tile, middle, rows, outer)


def _ahead(stride: int) -> int:
    return tuning.PREFETCH_BYTES if stride >= 0 else -tuning.PREFETCH_BYTES


class _Grouping:
    """Schedules a move that packs or unpacks. The *wide* operand is the unpacked one."""

    def __init__(self, move: Move, conversion: Conversion, group: Group, cpu: Processor) -> None:
        assert conversion.code is not None
        self._move, self._conversion, self._group = move, conversion, group
        self._packed, self._wide = (DST, SRC) if conversion.packs else (SRC, DST)
        self._sizes = [t.itemsize for t in (conversion.dst, conversion.src, *conversion.parameters)]
        self._size = group.words * 8 * self._sizes[self._packed] // conversion.code.width
        self._step_bytes = tuning.STEP_VECTORS * cpu.isa.vector_bytes
        self._stream_bytes = stream_bytes(cpu, get_num_threads())
        self._widest = max(self._sizes[self._wide], 4 if conversion.arithmetic else 1)
        self._unit = Loop(1, (0,) * len(self._sizes))

    def best_pass(self) -> Pass:
        along, wide = self._along(), self._wide
        across = _closest(self._move.loops, wide) or self._unit
        if along and across.extent >= tuning.STRIDED_LANES:
            is_further = 0 < abs(across.strides[wide]) < abs(self._group.strides[wide])
            is_narrow = along.kernel.turns * self._size < 4
            along = None if is_further or is_narrow else along
        if along is None and across.extent < 4:
            across = max(self._move.loops, key=lambda loop: loop.extent, default=across)
        return along or self._across(across)

    def _accesses(self, strides: Sequence[int]) -> tuple[Access, ...]:
        return tuple(map(Access.of, strides, self._sizes))

    def _along(self) -> Pass | None:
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
                lanes = min(lanes, tuning.STRIDED_LANES * (size // words if at == packed else 1))
        turns = floor_power_of_two(min(max(lanes // size, 1), run.extent))
        in_step = tuple([turn * size + field for turn in range(turns) for field in fields])
        kernel = AlongKernel(self._conversion, in_step, turns, accesses)
        return self._pass(kernel, run, [_ahead(strides[SRC]), *strides], size)

    def _across(self, run: Loop) -> Pass:
        accesses = self._accesses(run.strides)
        lanes = self._step_bytes // max(self._widest, self._sizes[self._packed])
        most = tuning.STRIDED_LANES if Access.STRIDED in accesses else _MAX_LANES
        kernel = AcrossKernel(
            self._conversion, floor_power_of_two(min(lanes, most, run.extent)), accesses
        )
        constants = across_constants(self._conversion, self._group, _ahead(run.strides[SRC]))
        return self._pass(kernel, run, constants, 1)

    def _pass(self, kernel: Kernel, run: Loop, constants: list[int], per_turn: int) -> Pass:
        """`per_turn` elements of a turn are consecutive in a vector."""
        move, count, size = self._move, len(self._group.fields), self._sizes[self._wide]
        most, leader = tuning.TASK_BYTES // (count * size), self._wide
        closest = _closest(move.loops, self._packed)
        is_far = (
            abs(run.strides[self._packed]) >= LINE
            and kernel.accesses[self._packed] is Access.STRIDED
        )
        if is_far and closest is not run:
            most, leader = tuning.TRANSPOSED_TURNS, self._packed
        nest = _nest(move.loops, run, kernel.turns, most, count * size, leader)
        threads = useful_threads([move], count)
        return Pass(
            kernel, nest, constants, move.origin, threads, self._streamable(kernel, nest, per_turn)
        )

    def _streamable(self, kernel: Kernel, nest: Nest, per_turn: int) -> int:
        move, turn_bytes = self._move, per_turn * self._sizes[DST]
        if self._wide != DST or kernel.accesses[DST] is not Access.CONTIGUOUS:
            return 0
        run = nest.tile * turn_bytes
        run *= nest.rows if nest.middle.strides[DST] == run and per_turn > 1 else 1
        nbytes = move.nbytes * len(self._group.fields)
        if nbytes < self._stream_bytes or run < tuning.MIN_STREAMED_RUN:
            return 0
        turns = gcd(kernel.turns, nest.tile, nest.inner.extent)
        strides = [loop.strides[DST] for loop in (nest.middle, *nest.outer)]
        strides += [self._group.strides[DST]] * (per_turn == 1)
        part = gcd(LINE, turns * turn_bytes, *strides)
        return part if part >= LANE else 0


def _search_pass(move: Move, conversion: Conversion, cpu: Processor) -> Pass:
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
    lanes = min(lanes, tuning.STRIDED_LANES) if accesses[SRC] is Access.STRIDED else lanes
    if run is not unit:
        run_lanes, lanes = floor_power_of_two(min(lanes, run.extent)), cpu.isa.vector_bytes // 4
    kernel = SearchKernel(
        conversion, run_lanes, floor_power_of_two(min(lanes, inner.extent)), accesses
    )

    rows = terms.pop() if terms else unit
    block_bytes = size * prod([loop.extent for loop in move.reduce_loops])
    most = max(tuning.TASK_BYTES // block_bytes, tuning.SEARCHED_ROW_BYTES // (run.extent * size))
    if run_lanes and most < kernel.turns:  # A few long blocks must still be shared among threads.
        kernel = kernel._replace(turns=floor_power_of_two(max(most, 1)))
    nest = _nest(move.loops, inner, kernel.turns, min(most, MAX_SEARCHED_BLOCKS), block_bytes, SRC)
    is_in_rows = rows.strides[SRC] > max(nest.tile * run.extent * size, tuning.PREFETCH_BYTES)
    ahead = rows.strides[SRC] if is_in_rows else _ahead(inner.strides[SRC])
    constants = search_constants(ahead, run, rows, terms)
    return Pass(kernel, nest, constants, move.origin, useful_threads([move], 1))
