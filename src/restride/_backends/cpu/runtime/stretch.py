"""Reuses a schedule for a move that differs only in its length.

A data loader meets thousands of image sizes, and scheduling an image takes longer than moving it.
Such a move has one long loop, and short loops that fit inside a tile. Moves that differ only in the
long loop's extent, and in strides that are not compiled in, form a *family*. A schedule for one of
them is *stretched* to fit another by replacing those numbers.
"""

from collections.abc import Callable, Hashable, Sequence

from restride._backends.cpu import tuning
from restride._backends.cpu.kernels.passes import BlockedNest, TiledLoop
from restride._backends.cpu.kernels.tile_kernel import TileKernel
from restride._backends.cpu.schedule.stores import fits_cache
from restride._backends.cpu.sizes import LANE
from restride._ir.move import Move
from restride._ir.view import BUFFER

from .driver import PackedSchedule, repack

_MAX_FAMILIES = 256

FAMILIES: dict[Hashable, PackedSchedule] = {}


def reuse_or(
    generate: Callable[[], PackedSchedule], moves: Sequence[Move], shift: int
) -> PackedSchedule:
    """Stretches a cached schedule or calls `generate`. The caller must hold the build lock."""
    family = _family(moves[0]) if len(moves) == 1 else None
    if family is None:
        return generate()
    if relative := FAMILIES.get((family, shift)):
        nest = _stretched(relative.nests[0], moves[0])
        words = repack(relative.words, nest, shift)
        return PackedSchedule([nest], nest.blocks, words, relative.constants, relative.functions)
    packed = generate()
    if len(packed.nests) == 1 and _is_stretchable(moves[0], packed.nests[0]):
        if len(FAMILIES) >= _MAX_FAMILIES:
            FAMILIES.clear()
        FAMILIES[family, shift] = packed
    return packed


def _family(move: Move) -> Hashable | None:
    """Returns a key that is equal for moves that could share a nest, or None if none could."""
    if not fits_cache(move.nbytes) or not move.is_plain:
        return None
    traits: list[Hashable] = [move.itemsize, move.origin]
    for extent, strides in move.loops:
        if extent > LANE:
            traits += (-extent.bit_length(), strides)
        else:
            traits += (extent, *[None if LANE < abs(s) < BUFFER else s for s in strides])
    return tuple(traits)


def _is_stretchable(move: Move, nest: BlockedNest) -> bool:
    """Whether the nest and its only pass loop over nothing but the move's only long loop."""
    long_loops = [loop for loop in move.loops if loop.extent > LANE]
    pass_ = nest.passes[0]
    return (
        len(nest.passes) == len(nest.tiled_loops) == len(long_loops) == 1
        and nest.blocks >= tuning.MIN_STRETCHED_BLOCKS
        and isinstance(pass_.microkernel, TileKernel)
        and len(pass_.microkernel.tile.axes) == len(move.loops)
        and [loop.strides for loop in pass_.loops] == [long_loops[0].strides]
        and nest.tiled_loops[0].extent == long_loops[0].extent
    )


def _stretched(nest: BlockedNest, move: Move) -> BlockedNest:
    """Returns a stretchable nest, adapted to another move of its family."""
    length = max([loop.extent for loop in move.loops])
    strides = tuple([stride for loop in reversed(move.loops) for stride in loop.strides])
    pass_ = nest.passes[0]._replace(constants=strides)
    return BlockedNest((TiledLoop(length, nest.tiled_loops[0].step),), (pass_,))
