"""The tiled launch, which transposes in shared memory. `tile_layout.py` explains the method."""

from .device_move import DeviceMove
from .dialect import Limits
from .source import Launch, Source
from .tile_frame import TileFrame
from .tile_layout import TileLayout
from .tile_load import load_tile
from .tile_store import TileStore


def tiled_launch(device_move: DeviceMove, layout: TileLayout, limits: Limits) -> Launch:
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
    return source.finish(
        frame.groups, f"tile {shape} of {layout.src_size}-byte elements, {accesses}"
    )
