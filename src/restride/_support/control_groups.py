"""Finds this process's Linux control groups, through which a container sets its limits."""

import io
import os
from collections.abc import Iterator

MOUNT, MEMBERSHIP = "/sys/fs/cgroup", "/proc/self/cgroup"


def folders_of(controller: str, mount: str, membership: str) -> Iterator[str]:
    """The folders of the process's group and of its parents, in version 1 and version 2."""
    for line in read(membership).splitlines() or ["0::/"]:
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        parts = [part for part in group.split("/") if part]
        for root in {controllers, controllers and controller}:
            # A container mounts its own group as the root, but may still be told the host's path.
            folder = os.path.join(mount, root)
            tails = [parts[start:] for start in range(len(parts))]
            inside = next((t for t in tails if os.path.isdir(os.path.join(folder, *t))), parts)
            for depth in range(len(inside) + 1):
                yield os.path.join(folder, *inside[:depth])


def read(path: str) -> str:
    """The file's text, which is empty if it cannot be read."""
    try:
        # Unlike the built-in `open`, this still works while Python shuts down.
        with io.FileIO(path) as file:
            return file.readall().decode(errors="replace")
    except OSError:
        return ""
