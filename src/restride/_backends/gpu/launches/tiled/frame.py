"""The code that a tiled launch's loads and stores share: finding the tile, and indexing in it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import prod

from restride._backends.blocking import source_order
from restride._backends.gpu.device_move import INDEX, VECTOR
from restride._backends.gpu.launches.lookup import Indices
from restride._backends.gpu.points import Odometer
from restride._backends.gpu.source import Source, moved
from restride._ir.move import SRC
from restride._support.integers import ceil_div

from .layout import SEGMENT_BYTES, TileLayout

BUNDLE = 16


class TileFrame:
    """Declares the shared memory, `tile`, and finds `corner`, each operand's value at its start.

    Groups are numbered in the destination's order, so that tiles which share a cache line write it
    at about the same time. Where tiles also share the source's lines, a *bundle* of neighbours
    along the source comes first, so that memory delivers those lines once.

    At a ragged edge, a whole tile is moved back to end at the edge.
    """

    def __init__(self, source: Source, layout: TileLayout) -> None:
        self.source, self.layout = source, layout
        loops, extents = source.device_move.move.loops, layout.extents
        self.strides = [source.strides(loop) for loop in loops]
        source.shared_vectors = ceil_div(layout.shared_bytes, VECTOR)
        source.line("LOCAL u8 *tile = (LOCAL u8 *)vectors;")

        swept = [at for at, loop in enumerate(loops) if extents[at] < loop.extent]
        visits = [ceil_div(loops[at].extent - extents[at], layout.steps[at]) + 1 for at in swept]
        across, bundle = next((at for at in source_order(loops) if at in swept), None), 1
        if across is not None and across != swept[-1] and layout.src.granule < SEGMENT_BYTES:
            place = swept.index(across)
            bundle = _bundle_for(visits[place])
            visits[place] = ceil_div(visits[place], bundle)
        self.groups = prod(visits) * bundle
        kind = source.counter_type(self.groups)
        group = source.let(kind, f"({kind})a.first + GROUP")
        positions = []
        # For each loop number, the C conditions for this tile being the first and the last on it.
        self.ends: dict[int, tuple[str, str]] = {}
        indices = Odometer(source, visits, kind).indices(source.let(kind, f"{group} / {bundle}"))
        for at, visit in zip(swept, indices, strict=True):
            if at == across:
                visit = f"({visit} * {bundle} + {group} % {bundle})"
            start = source.let("offset", f"(offset){visit} * {layout.steps[at]}")
            last = source.value(loops[at].extent - extents[at])
            positions.append(source.let("offset", f"{start} < {last} ? {start} : {last}"))
            self.ends[at] = f"{start} == 0", f"{start} >= {last}"
        self.corner = source.named(
            moved(source.origin(), positions, [self.strides[at] for at in swept])
        )
        if lookup := source.device_move.lookup:  # A tile has one index.
            index = source.element(INDEX, self.corner, lookup.dtype.itemsize)
            source.line(f"{self.corner[SRC]} += {Indices(source, lookup).offset(index)};")

    def indices(self, number: str, axes: Sequence[int]) -> list[str]:
        """Returns expressions that split a number into an index on each of some tile axes."""
        indices, weight = [], prod(self.layout.extents[at] for at in axes)
        for at in axes:
            extent = self.layout.extents[at]
            weight //= extent
            indices.append(f"({number}) / {weight}" + f" % {extent}" * (at != axes[0]))
        return indices

    def operands(self, start: Sequence[str], number: str, axes: Sequence[int]) -> list[str]:
        return moved(start, self.indices(number, axes), [self.strides[at] for at in axes])

    def shared_offset(self, start: str, number: str, axes: Sequence[int]) -> str:
        """Returns the shared-memory offset of item `number`, counting along `axes` from `start`.

        It needs one quotient per axis and no remainders, because each axis adds only the difference
        between its stride and the distance that the axis inside it has covered.
        """
        layout, weight, travelled = self.layout, 1, 0
        count = prod(layout.extents[at] for at in axes)
        for at in reversed(axes):
            stride = layout.strides[at]
            start += f" + {_quotient(number, weight, count)} * (u32){stride - travelled}"
            weight, travelled = weight * layout.extents[at], stride * layout.extents[at]
        return start

    def shared_address(self, offset: str) -> str:
        name, layout = self.source.let("u32", offset), self.layout
        if not layout.period:
            return f"tile + {name}"
        return (
            f"tile + {name} + {_quotient(name, layout.period, layout.shared_bytes)} * {layout.skew}"
        )

    @contextmanager
    def each(self, count: int, unroll: int, first: str = "0") -> Iterator[tuple[str, str]]:
        """Emits a loop that shares `count` items among threads. Yields the turn and the item."""
        source = self.source
        with source.loop(ceil_div(count, source.threads), unroll) as turn:
            yield turn, source.let("u32", f"{first} + {turn} * {source.threads} + thread")

    def within(self, item: str, count: int, granule: int = 0) -> AbstractContextManager[None]:
        """Emits a guard against items past `count`, unless `count` is a multiple of `granule`."""
        ragged = count % (granule or self.source.threads)
        return self.source.block(f"if ({item} < {count})" if ragged else "")


def _bundle_for(visits: int) -> int:
    """Returns a count near `BUNDLE` that about divides `visits`. Spare groups repeat a tile."""
    counts = sorted(range(1, 2 * BUNDLE), key=lambda count: max(count / BUNDLE, BUNDLE / count))
    return next(count for count in counts if -visits % count * 100 <= visits)


def _quotient(number: str, divisor: int, limit: int) -> str:
    """Divides a number under `limit` by a constant, more cheaply than a compiler can without it."""
    shift = (limit * divisor).bit_length()
    factor = ceil_div(1 << shift, divisor)
    if divisor.bit_count() == 1 or factor * limit >= 1 << 32:
        return f"(({number}) / {divisor})"
    return f"(({number}) * {factor}u >> {shift})"
