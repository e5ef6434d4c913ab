"""Reuses a schedule for a move that differs only in its length.

A data loader meets thousands of image sizes, and scheduling one takes longer than moving it.
Such a move has one long loop, and short ones that fit inside a tile. Its schedule stays right when
the long loop's extent and the strides that are not compiled in are replaced.
"""

from collections.abc import Callable, Hashable, Sequence

from restride._backends.cpu.kernels.steps import Sweep, Task
from restride._backends.cpu.kernels.tile import LANE
from restride._backends.cpu.kernels.tile_kernel import TileKernel
from restride._backends.cpu.schedule.routes import fits_cache
from restride._ir.move import Move
from restride._ir.view import BUFFER

from .driver import Code, repack

# The block is not evened out again, so its overlap at the edge must be a small part.
_MIN_BLOCKS = 4
_MAX_FAMILIES = 256

FAMILIES: dict[Hashable, Code] = {}


def reuse_or(generate: Callable[[], Code], moves: Sequence[Move], shift: int) -> Code:
    """A relative's code, stretched, or else new code. The caller holds the build lock."""
    family = _family(moves[0]) if len(moves) == 1 else None
    if family is None:
        return generate()
    if relative := FAMILIES.get((family, shift)):
        task = _stretched(relative.tasks[0], moves[0])
        words = repack(relative.words, task, shift)
        return Code([task], task.blocks, words, relative.constants, relative.functions)
    code = generate()
    if len(code.tasks) == 1 and _is_stretchable(moves[0], code.tasks[0]):
        if len(FAMILIES) >= _MAX_FAMILIES:
            FAMILIES.clear()
        FAMILIES[family, shift] = code
    return code


def _family(move: Move) -> Hashable | None:
    """Equal for moves that could share a stretchable task. None for one that cannot have any."""
    if not fits_cache(move.nbytes) or not move.is_plain:
        return None
    traits: list[Hashable] = [move.itemsize, move.origin]
    for extent, strides in move.loops:
        if extent > LANE:
            traits += (-extent.bit_length(), strides)
        else:
            traits += (extent, *[None if LANE < abs(s) < BUFFER else s for s in strides])
    return tuple(traits)


def _is_stretchable(move: Move, task: Task) -> bool:
    """Whether the task's only repeats are along the move's only long loop."""
    long_loops = [loop for loop in move.loops if loop.extent > LANE]
    step = task.steps[0]
    return (
        len(task.steps) == len(task.sweeps) == len(long_loops) == 1
        and task.blocks >= _MIN_BLOCKS
        and isinstance(step.kernel, TileKernel)
        and len(step.kernel.tile.axes) == len(move.loops)
        and [loop.strides for loop in step.loops] == [long_loops[0].strides]
        and task.sweeps[0].extent == long_loops[0].extent
    )


def _stretched(task: Task, move: Move) -> Task:
    """A stretchable task, for another move of its family."""
    length = max([loop.extent for loop in move.loops])
    strides = tuple([stride for loop in reversed(move.loops) for stride in loop.strides])
    step = task.steps[0]._replace(constants=strides)
    return Task((Sweep(length, task.sweeps[0].step),), (step,))
