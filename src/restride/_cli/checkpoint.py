"""The commands that convert and list a checkpoint."""

import json
import os
import re
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

from restride._checkpoints.changes import Changed
from restride._checkpoints.convert import convert
from restride._checkpoints.entries import Entry
from restride._checkpoints.options import Options
from restride._checkpoints.sources import open_checkpoint
from restride._checkpoints.tensors import Stored
from restride._support.errors import Naming

from .progress_bar import progress_bar

_NAMES_WIDTH = 44


def run(arguments: Namespace) -> None:
    with Naming("checkpoint"), progress_bar() as report:
        given = vars(arguments) | {"overwrite": arguments.force, "progress": report}
        options = Options(*(given[name] for name in Options._fields))
        result = convert(arguments.src, arguments.dst, options, measures=True)
    _print_table(list(_summary(result)), right=range(1, 5))


def _print_table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = enumerate(zip(map(_printable, row), widths, strict=True))
        line = [text.rjust(n) if at in right else text.ljust(n) for at, (text, n) in cells]
        print("  ".join(line).rstrip())


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _summary(result: Changed) -> Iterator[list[str]]:
    """A row for each thing that was done, and one for all."""
    everything, by_action = [e for part in result.parts for e in part], defaultdict(list)
    for entry in everything:
        by_action[entry.action].append(entry)

    def figures(entries: list[Entry]) -> list[str]:
        names = {entry.name for entry in entries}
        before, after = sum(result.sizes[n] for n in names), sum(e.nbytes for e in entries)
        return [f"{len(names):,}", _size(before), _size(after)]

    yield ["action", "tensors", "before", "after", "error", "names"]
    for action, entries in by_action.items():
        yield [action, *figures(entries), _error(entries), _names(entries)]
    yield ["all", *figures(everything), "", ""]


def _size(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:.1f} {' kMGT'[power]}B" if power else f"{count} B"


def _error(entries: list[Entry]) -> str:
    """Relative, by root mean square."""
    if not (squares := [pair for entry in entries for pair in entry.squares]):
        return ""
    error, size = map(sum, zip(*squares, strict=True))
    return f"{(error / (size or 1)) ** 0.5:.2%}"


def _names(entries: list[Entry]) -> str:
    """The last word of each module's name, for as many as fit."""
    stems = (re.sub(r"\.(weight|bias)$", "", entry.name) for entry in entries)
    words = list(dict.fromkeys(stem.rpartition(".")[2] for stem in stems))
    shown = words[:1]
    while len(shown) < len(words) and len(", ".join(words[: len(shown) + 1])) <= _NAMES_WIDTH:
        shown.append(words[len(shown)])
    return ", ".join(shown) + f" and {len(words) - len(shown)} more" * (shown != words)


def show(path: str, as_json: bool) -> None:
    source, arrays, size = open_checkpoint(path), [], 0
    for name, found in sorted(source.tensors.items()):
        tensor: Any = found
        is_plain = isinstance(found, Stored)
        dtype, file = tensor.dtype.name if is_plain else tensor.kind.name, source.files[name]
        size += (tensor if is_plain else tensor.stored).nbytes
        arrays.append(
            {"name": name, "shape": tensor.shape, "dtype": dtype, "file": os.path.basename(file)}
        )
    method = source.settings.get("quant_method")
    if as_json:
        print(json.dumps({"arrays": arrays, "quantization": method}))
        return
    _print_table([list(arrays[0]), *([str(cell) for cell in own.values()] for own in arrays)])
    count = sum(prod(tensor.shape) for tensor in source.tensors.values())
    quantized = f", quantized by {_printable(str(method))}" if method else ""
    print(f"{len(arrays):,} tensors, {count:,} elements, {_size(size)}{quantized}")
