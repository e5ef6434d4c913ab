"""How many threads a call may use."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from math import ceil

from .arguments import as_integer
from .errors import Naming, mismatch

MAX_THREADS = 1024

_chosen: int | None = None
_is_alone = ContextVar("is_alone", default=False)


def set_num_threads(n: int) -> None:
    """Sets how many threads, the caller's included, later calls on the CPU may use.

    >>> before = rs.get_num_threads()
    >>> rs.set_num_threads(1)
    >>> rs.get_num_threads()
    1
    >>> rs.set_num_threads(before)
    """
    global _chosen
    with Naming("set_num_threads"):
        n = as_integer(n, "n", 1)
        if n > MAX_THREADS:
            raise mismatch("n", n, f"at most {MAX_THREADS}")
    _chosen = n


def get_num_threads() -> int:
    """How many threads a call on the CPU may use.

    It is the first of: `set_num_threads`, `RESTRIDE_NUM_THREADS`, one in a PyTorch DataLoader
    worker, and the smaller of the process's affinity and its CPU quota.

    >>> rs.get_num_threads() >= 1
    True
    """
    if _is_alone.get():
        return 1
    return _chosen or _from_environment() or (1 if _in_loader_worker() else _available())


@contextmanager
def single_threaded() -> Iterator[None]:
    """Within this, the calling thread works alone."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


@cache
def _from_environment() -> int | None:
    text = os.environ.get("RESTRIDE_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
        raise mismatch("RESTRIDE_NUM_THREADS", repr(text), f"a number from 1 to {MAX_THREADS}")
    return int(text) if text else None


def _in_loader_worker() -> bool:
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return worker_info is not None and worker_info() is not None


@cache
def _available() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    processors = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(processors, cpu_quota() or processors, MAX_THREADS)


def cpu_quota(mount: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int | None:
    """The tightest limit, in whole processors, of this process's control group and its parents."""
    limits = []
    for line in _read(membership).splitlines() or ["0::/"]:
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        parts = [part for part in group.split("/") if part]
        for root in {controllers, controllers and "cpu"}:
            # A container mounts its own group as the root, but may still be told the host's path.
            folder = os.path.join(mount, root)
            tails = [parts[start:] for start in range(len(parts))]
            inside = next((t for t in tails if os.path.isdir(os.path.join(folder, *t))), parts)
            for depth in range(len(inside) + 1):
                limits.append(_limit_in(os.path.join(folder, *inside[:depth])))
    return min(filter(None, limits), default=None)


def _limit_in(folder: str) -> int | None:
    version_1 = (f"{folder}/cpu.cfs_quota_us", f"{folder}/cpu.cfs_period_us")
    words = (_read(f"{folder}/cpu.max") or " ".join(map(_read, version_1))).split()
    if len(words) != 2 or not all(word.isdecimal() and int(word) for word in words):
        return None
    return ceil(int(words[0]) / int(words[1]))


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


if hasattr(os, "register_at_fork"):  # A worker process often sets its own affinity.
    os.register_at_fork(after_in_child=_available.cache_clear)
