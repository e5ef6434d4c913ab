"""Writes a tiled launch: the frame, the loads, a barrier and the stores."""

from math import prod

from restride._backends.gpu.device_move import DeviceMove
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.source import Launch, Source

from .choice import choose_tile
from .frame import TileFrame
from .load import load_tile
from .store import TileStore

# A shifted tile of bytes takes so much indexing that each thread should have this many or more.
_MIN_SHIFTED_BYTES, _MIN_THREADS = 55, 128
# Larger elements wait for memory, and gain more from other groups than from more registers.
_RESIDENTS = 5


def tiled_launch(device_move: DeviceMove, limits: Limits) -> Launch:
    layout = choose_tile(device_move, limits)
    has_bytes = layout.src_size == 1
    is_small = prod(layout.extents) < _MIN_SHIFTED_BYTES * limits.threads
    if has_bytes and layout.dst.shifted and is_small and limits.threads > _MIN_THREADS:
        limits = limits._replace(threads=limits.threads // 2)
    source = Source(device_move, limits)
    frame, allowed = TileFrame(source, layout), source.permissions()
    load_tile(frame)
    source.line("BARRIER;")
    for condition in allowed:
        source.line(f"if (!({condition})) return;")
    TileStore(frame).emit()
    shape = " x ".join(str(extent) for extent in layout.extents if extent > 1)
    accesses = ", ".join(
        f"{'shifted ' * side.shifted}{side.width}-byte {verb}"
        for side, verb in ((layout.src, "loads"), (layout.dst, "stores"))
    )
    summary = f"tile {shape} of {layout.src_size}-byte elements, {accesses}"
    residents = 0 if has_bytes or device_move.move.conversion else _RESIDENTS
    return source.finish(frame.groups, summary, residents)
