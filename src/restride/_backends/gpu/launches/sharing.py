"""Makes small launches the *parts* of one, since launching is most of a small call.

The groups, the arrays and the values of the parts follow each other. The values begin with an
*entry* for each part, from which a group finds its part's first group, body, arrays and values.
Parts with the same body share its code if the device can index its arguments. The text then
depends little on their number, and not on their order.
"""

from collections.abc import Iterator, Sequence
from textwrap import indent

from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.source import Body, Launch
from restride._support.integers import ceil_power_of_two, round_up

# A larger launch hides its own cost, and should not have to fit another body's registers.
MAX_SHARING_GROUPS = 4096
MAX_BODIES = 8  # More would be slow to compile.
# The arguments are padded to multiples of these, so that lists of about one length share code.
_ARRAY_STEP, _VALUE_STEP = 4, 16
_FIND_ENTRY = """
  u32 part = 0;
  for (u32 step = {half}; step; step /= 2) part += group >= (u32)a.v[part + step] ? step : 0;
  u64 entry = a.v[part];
  u32 start = entry, body = entry >> 32 & 255, arrays = entry >> 40 & 4095, row = entry >> 52;"""


def shared_launches(launches: Sequence[Launch], limits: Limits) -> Iterator[Launch]:
    waiting: dict[int, list[Launch]] = {}
    for launch in launches:
        barred = launch.body.shared_vectors and "barriers in branches" not in limits.abilities
        if barred or launch.groups > MAX_SHARING_GROUPS:
            yield launch
            continue
        parts = waiting.setdefault(launch.threads, [])
        if parts and not _fit([*parts, launch], limits):
            yield _joined(parts, limits)
            parts.clear()
        parts.append(launch)
    yield from (_joined(parts, limits) for parts in waiting.values())


def _sizes(parts: Sequence[Launch]) -> tuple[int, int, int]:
    """Returns how many entries, arrays and values there are, with their padding."""
    entries = ceil_power_of_two(len(parts))
    arrays, values = sum([len(p.buffers) for p in parts]), sum([len(p.values) for p in parts])
    return entries, round_up(arrays, _ARRAY_STEP), round_up(entries + values, _VALUE_STEP)


def _fit(parts: Sequence[Launch], limits: Limits) -> bool:
    _, arrays, values = _sizes(parts)
    bodies = {part.body for part in parts} if "indexed arguments" in limits.abilities else parts
    return len(bodies) <= MAX_BODIES and values <= limits.room(arrays)


def _joined(parts: Sequence[Launch], limits: Limits) -> Launch:
    if len(parts) == 1:
        return parts[0]
    (entries, array_count, value_count), bodies = _sizes(parts), sorted({p.body for p in parts})
    values, buffers, groups, branches = [(1 << 32) - 1] * entries, list[int](), 0, []
    for at, part in enumerate(parts):
        start, arrays, row = f"(u32)a.v[{at}]", len(buffers), len(values)
        values[at] = groups | bodies.index(part.body) << 32 | arrays << 40 | row << 52
        branches.append((f"group >= {start}", part.body, start, str(arrays), str(row)))
        values += part.values
        buffers += part.buffers
        groups += part.groups
    head = "  u32 group = (u32)a.first + GROUP;"
    if "indexed arguments" in limits.abilities:
        head += _FIND_ENTRY.format(half=entries // 2)
        branches = [
            (f"body == {n}", body, "start", "arrays", "row") for n, body in enumerate(bodies)
        ]
    whole = Body(
        f"{head}\n  {' else '.join([_branch(*branch) for branch in reversed(branches)])}",
        tuple(dict.fromkeys(function for body in bodies for function in body.functions)),
        shared_vectors=max(body.shared_vectors for body in bodies),
        residents=min(body.residents for body in bodies),
    )
    return Launch(
        whole.text(limits._replace(threads=parts[0].threads), array_count, value_count),
        (*values, *[0] * (value_count - len(values))),
        groups,
        parts[0].threads,
        (*buffers, *[0] * (array_count - len(buffers))),
        f"{len(parts)} parts: " + "; ".join(dict.fromkeys(part.summary for part in parts)),
    )


def _branch(condition: str, body: Body, start: str, arrays: str, row: str) -> str:
    """Redirects a body's uses of the arguments to those of its part."""
    text = body.statements.replace("a.v[", f"a.v[{row} + ").replace("ARRAY(", f"ARRAY({arrays} + ")
    text = indent(body.offset_types, "  ") + "\n" + text.replace("a.first", f"(a.first - {start})")
    return f"if ({condition}) {{\n{indent(text, '  ')}\n  }}"
