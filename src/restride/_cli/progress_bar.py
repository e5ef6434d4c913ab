"""Shows a job's progress on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from restride._files.progress import Progress


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """Without a terminal there is no bar, and no need for the time that importing one takes."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
