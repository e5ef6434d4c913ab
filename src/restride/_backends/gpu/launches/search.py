"""Writes the launch that calibrates.

A *team* of threads shares each block. Its members search their own terms, and then meet in shared
memory. Members are neighbours if a block is contiguous, and else neighbouring teams are.
"""

from math import prod

from restride._backends.calibration import candidates, finish, peak_count, raised
from restride._backends.gpu.device_move import VECTOR, Alignments, DeviceMove, prepare
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.elements import ScalarMachine, as_number, as_words
from restride._backends.gpu.points import Points, in_memory_order
from restride._backends.gpu.source import Launch, Source, separated
from restride._backends.number import Number
from restride._ir.calibration import simplify_search
from restride._ir.conversion import Conversion
from restride._ir.move import DST, SRC, Move, advance
from restride._support.integers import ceil_div, ceil_power_of_two, floor_power_of_two

# A member makes about this many loads at once, and a team is no larger than that allows.
LOADS_PER_THREAD = 4
# Teams that lie side by side are at least this many, so that their loads are whole sectors.
MIN_TEAMS_ACROSS = 32
# At each meeting, one member reads the peaks of this many.
MEETING = 16


def _in_vectors(device_move: DeviceMove) -> tuple[DeviceMove, int]:
    """The move with its run counted in loads, and the elements in a load."""
    move, size = device_move.move, device_move.move.src_itemsize
    if not move.reduce_loops:
        return device_move, 1
    *outer, run = move.reduce_loops
    flat = move._replace(loops=move.loops + move.reduce_loops, reduce_loops=())
    width = max(device_move._replace(move=flat).contiguous_width(SRC, size) // size, 1)
    move = move._replace(reduce_loops=(*outer, run.scaled(run.extent // width, width)))
    return device_move._replace(move=move), width


def _from_the_end(move: Move) -> Move:
    """Leaves the input's start in the cache, where the `quantize` that follows will find it."""
    if not move.loops:
        return move
    outer, *inner = move.loops
    return move._replace(
        loops=(outer.scaled(outer.extent, -1), *inner),
        origin=advance(move.origin, outer, outer.extent - 1),
    )


def search_launch(move: Move, alignments: Alignments, limits: Limits) -> Launch:
    move = simplify_search(move)
    conversion, loops = move.conversion, in_memory_order(move.loops, SRC)
    assert conversion is not None
    is_across = bool(loops) and all(
        0 < abs(loops[-1].strides[SRC]) < term.strides[SRC] for term in move.reduce_loops
    )
    (device_move,) = prepare(_from_the_end(move._replace(loops=tuple(loops))), alignments)
    device_move, width = _in_vectors(device_move)
    source, move, size = Source(device_move, limits), device_move.move, move.src_itemsize
    threads, machine = source.threads, ScalarMachine(source)

    count, loads = (prod([n for n, _ in nest]) for nest in (move.loops, move.reduce_loops))
    fewest = min(MIN_TEAMS_ACROSS, ceil_power_of_two(count), threads) if is_across else 1
    team = min(floor_power_of_two(max(loads // LOADS_PER_THREAD, 1)), threads // fewest)
    teams = threads // team
    blocks = Points(source, move.loops, teams)
    member = f"(thread / {teams})" if is_across else f"(thread % {team})"
    own_team = f"thread % {teams}" if is_across else f"thread / {team}"
    exists, _, starts = blocks.at(f"{blocks.first_of_group} + {own_team}")

    peaks = [
        Number(machine, "float", source.let("float", "0")) for _ in range(peak_count(conversion))
    ]
    names = [peak.value for peak in peaks]
    terms = Points(source, move.reduce_loops, LOADS_PER_THREAD * threads, starts)
    at_once = min(LOADS_PER_THREAD, ceil_div(loads, team))
    loop = f"{terms.kind} term = {member}; term < {terms.total}; term += {at_once * team}"
    with source.block(f"for ({loop})"):
        higher = peaks
        for load in range(at_once):  # Reading the last term again changes nothing.
            _, _, here = terms.at(f"term + {load * team}")
            for own in separated(source.element(SRC, here, width * size), size, width):
                offered = candidates(conversion, as_number(source, own, size))
                higher = raised(conversion, higher, offered)
        source.assign(names, [peak.value for peak in higher])

    _meet(source, conversion, peaks, team, member, teams if is_across else 1)
    with source.block(f"if ({exists} && {member} == 0)"):
        result, alignment = as_words(finish(conversion, peaks)), device_move.alignment_in(DST)
        source.store(source.address(DST, starts), result, move.itemsize, alignment=alignment)
    summary = f"calibrate, {team} threads a block, {width} elements a load"
    return source.finish(blocks.groups, summary)


def _meet(
    source: Source,
    conversion: Conversion,
    peaks: list[Number],
    team: int,
    member: str,
    spacing: int,
) -> None:
    """Gives the first member the peaks of the team. Members are `spacing` threads apart."""
    names, apart = [peak.value for peak in peaks], 1
    rows = [f"((LOCAL float *)vectors + {at * source.threads})" for at in range(len(peaks))]
    if team > 1:
        source.shared_vectors = ceil_div(4 * len(peaks) * source.threads, VECTOR)
    while apart < team:
        count = min(MEETING, team // apart)
        with source.block(f"if ({member} % {apart} == 0)"):
            source.assign([f"{row}[thread]" for row in rows], names)
        source.line("BARRIER;")
        with source.block(f"if ({member} % {apart * count} == 0)"):
            higher = peaks
            for other in range(1, count):
                place = f"[thread + {other * apart * spacing}]"
                offered = [source.let("float", row + place) for row in rows]
                numbers = [Number(peaks[0].machine, "float", name) for name in offered]
                higher = raised(conversion, higher, numbers)
            source.assign(names, [peak.value for peak in higher])
        apart *= count
