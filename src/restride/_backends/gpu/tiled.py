"""The tiled launch, which transposes in shared memory. `tile_layout.py` explains the method."""

from math import prod

from .device_move import DeviceMove
from .dialect import Limits
from .source import Launch, Source
from .tile_frame import TileFrame
from .tile_layout import TileLayout
from .tile_load import load_tile
from .tile_store import TileStore

# A shifted tile of bytes takes so much indexing that each thread should have this many or more.
_MIN_SHIFTED_BYTES, _MIN_THREADS = 55, 128
# Larger elements wait for memory, and gain more from other groups than from more registers.
_RESIDENTS = 5


def tiled_launch(device_move: DeviceMove, layout: TileLayout, limits: Limits) -> Launch:
    has_bytes = layout.src_size == 1
    is_small = prod(layout.extents) < _MIN_SHIFTED_BYTES * limits.threads
    if has_bytes and layout.dst.shifted and is_small and limits.threads > _MIN_THREADS:
        limits = limits._replace(threads=limits.threads // 2)
    source = Source(device_move, limits)
    frame = TileFrame(source, layout)
    load_tile(frame)
    source.line("BARRIER;")
    TileStore(frame).emit()
    shape = " x ".join(str(extent) for extent in layout.extents if extent > 1)
    accesses = ", ".join(
        f"{'shifted ' * side.shifted}{side.width}-byte {verb}"
        for side, verb in ((layout.src, "loads"), (layout.dst, "stores"))
    )
    summary = f"tile {shape} of {layout.src_size}-byte elements, {accesses}"
    residents = 0 if has_bytes or device_move.move.conversion else _RESIDENTS
    return source.finish(frame.groups, summary, residents)
