"""Turns a move with a `Resample` into pairs of launches, which must run in their order.

The launch that sums depends only on the output. It is kept, since every batch has new images.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import gcd

from restride._backends.gpu.device_move import SCRATCH, Alignments, prepare, split_by_arrays
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.source import Launch
from restride._ir.clip import clip
from restride._ir.move import SRC, Move
from restride._ir.resample import Axis, Resample
from restride._support.errors import ValidationError

from .direct import direct_launch
from .taps.launch import most_images, taps_launch
from .taps.layout import Layout

# A longer axis is cut into parts, so that its taps do not take more memory than the arrays.
MAX_ENTRIES = 1 << 18


def resample_launches(
    move: Move, read: Resample, alignments: Alignments, limits: Limits
) -> Iterator[Launch]:
    if "doubles" not in limits.abilities:
        raise ValidationError(
            "resizing works out its weights in float64, but this device has no float64 arithmetic"
        )
    axes, size = len(read.images[0]), read.dtype.itemsize
    capacity = most_images(axes, limits) if len(read.images) > 1 else 1
    strides = [axis.stride for image in read.images for axis in image] if size > 1 else []
    bare = move._replace(read=read._replace(images=((Axis(1, 0, 1),) * axes,)))
    for layout, sums in _summing_launches(bare, gcd(size, *strides), capacity, alignments, limits):
        yield taps_launch(read, layout, capacity, limits)
        yield sums


@lru_cache(maxsize=64)
def _summing_launches(
    move: Move, spacing: int, capacity: int, alignments: Alignments, limits: Limits
) -> list[tuple[Layout, Launch]]:
    """`spacing` divides all the images' strides. Each image lies in an array of its own."""
    assert type(move.read) is Resample
    operands, launches = move.read.operands, []
    for short in _with_short_axes(move, operands):
        for part in split_by_arrays(short, capacity):
            (device_move,) = prepare(part, alignments)
            _, buffers, known, first_extra = device_move
            # Spare arrays let a shorter batch share the code.
            spare = (buffers[0],) * max(1 + capacity - first_extra, 0)
            device_move = device_move._replace(
                buffers=(*buffers[:first_extra], *spare, *buffers[first_extra:], SCRATCH),
                alignments=(*known[:SRC], gcd(known[SRC], spacing), *known[SRC + 1 :]),
                first_extra=first_extra + len(spare),
            )
            launches.append((Layout.of(part, operands), direct_launch(device_move, limits)))
    return launches


def _with_short_axes(move: Move, operands: int) -> list[Move]:
    parts = [move]
    for operand in range(1 - operands, 0):
        low, high = move.reach(operand)
        starts = range(low, high + 1, MAX_ENTRIES)
        parts = [part for at in starts for part in clip(parts, operand, at, at + MAX_ENTRIES)]
    return parts
