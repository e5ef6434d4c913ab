"""How much memory this process may use."""

import os
import sys

from .control_groups import MEMBERSHIP, MOUNT, folders_of, read

_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def usable_memory() -> int:
    """The least of the machine's memory, the container's limit and the process's own limits."""
    if sys.platform == "win32":  # The standard library cannot ask there.
        return 8 << 30
    import resource

    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    own = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in (machine, memory_quota() or 0, *own) if limit > 0)


def memory_quota(mount: str = MOUNT, membership: str = MEMBERSHIP) -> int | None:
    """The tightest limit, in bytes, of this process's control group and its parents."""
    folders = folders_of("memory", mount, membership)
    texts = [read(f"{folder}/{name}").strip() for folder in folders for name in _LIMIT_FILES]
    return min((int(text) for text in texts if text.isdecimal()), default=None)
