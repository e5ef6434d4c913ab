"""Looks for an index that is out of range, before a move in raise mode writes a caller's array."""

from collections.abc import Sequence

from restride._backends.cpu import tuning
from restride._backends.cpu.code.processor import host
from restride._backends.cpu.schedule.passes import Schedule
from restride._backends.cpu.schedule.picking import check_nest
from restride._ir.indexed import first_out_of_range, indices_of
from restride._ir.move import Lookup, Move
from restride._ir.operands import Arrays
from restride._support.lock import BUILD_LOCK
from restride._support.thread_count import get_num_threads

from .driver import Job, PackedSchedule, join
from .jobs import generate


class IndexCheck:
    """Its code is found at the first use, since a move into a new array needs no check."""

    def __init__(self, move: Move, lookup: Lookup, shift: int) -> None:
        self._move, self._lookup, self._shift = move, lookup, shift
        self._packed: PackedSchedule | None = None
        self._joined: PackedSchedule | None = None

    def packed(self) -> PackedSchedule:
        if self._packed is None:
            with BUILD_LOCK:
                scheduled = Schedule([check_nest(self._move, self._lookup, host())], b"")
                self._packed = self._packed or generate(scheduled, self._shift)
        return self._packed

    def before(self, move: PackedSchedule) -> PackedSchedule:
        """Returns the check and then the move, for one thread. The result lives as long as this."""
        with BUILD_LOCK:
            self._joined = self._joined or join([self.packed(), move])
        return self._joined

    def run(self, operands: Sequence[Arrays]) -> None:
        packed = self.packed()
        worth = packed.blocks * tuning.CHECKED_BLOCK.least // tuning.BYTES_PER_THREAD
        threads = 1 if worth < 2 else min(worth, packed.blocks, get_num_threads())
        if Job(packed, self._shift, threads, threads).run(operands):
            raise self.error(operands)

    def error(self, operands: Sequence[Arrays]) -> Exception:
        return first_out_of_range(indices_of(self._move, operands), self._lookup.extent)
