"""One call of `rs.checkpoints.convert`: check everything, then fill a draft of the result."""

from typing import Any

from restride._files.progress import Tally
from restride._support.errors import mismatch

from .changes import Changed, changed
from .destination import open_destination
from .filling import divide, fill
from .options import Options, as_path, checked
from .sources import open_checkpoint


def convert(src: Any, dst: Any, given: Options, measures: bool = False) -> Changed:
    """With `measures`, the entries that are quantized record their error."""
    paths = [as_path(own, "src") for own in (src if isinstance(src, (list, tuple)) else [src])]
    if not paths:
        raise mismatch("src", "empty", "a path, or a list of them")
    options, dst = checked(given, len(paths)), as_path(dst, "dst")
    sources = [open_checkpoint(path) for path in paths]
    result = changed(sources, options, measures)
    entries = [entry for part in result.parts for entry in part]
    shares = divide(options.memory, entries)
    with open_destination(dst, sources, result, options) as places:
        fill(places, shares, Tally(options.progress, sum(entry.nbytes for entry in entries), 1))
    return result
