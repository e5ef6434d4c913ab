"""The `Scheduler` for grouped moves."""

from collections.abc import Sequence

from restride._backends.gpu.device_move import Alignments
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.source import Launch
from restride._ir.move import Move

from .packing import packing_launches
from .search import search_launch


def grouped_launches(moves: Sequence[Move], alignments: Alignments, limits: Limits) -> list[Launch]:
    launches: list[Launch] = []
    for move in moves:
        if move.read:
            launches += packing_launches(move, alignments, limits)
        else:
            launches.append(search_launch(move, alignments, limits))
    return launches
