"""The command that lists a file's arrays."""

from restride._files.sources import contents


def show(path: str) -> None:
    """A line for each array, never cut or wrapped, so that a name can be copied from it."""
    rows = [["name", "shape", "dtype", "chunks"]]
    for name, found in contents(path):
        shown = (name if name.isprintable() else repr(name)) or "-"
        if isinstance(found, Exception):
            rows.append([shown, str(found)])
        else:
            array = found.array
            rows.append([shown, str(array.shape), str(array.dtype), str(array.chunks or "-")])
    widths = [max(len(row[at]) for row in rows if at < len(row) - 1) for at in range(3)]
    for *cells, last in rows:
        print(*map(str.ljust, cells, widths), last, sep="  ")
