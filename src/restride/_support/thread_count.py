"""How many threads a call may use."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from math import ceil

from .arguments import as_integer
from .control_groups import MEMBERSHIP, MOUNT, folders_of, read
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


def cpu_quota(mount: str = MOUNT, membership: str = MEMBERSHIP) -> int | None:
    """The tightest limit, in whole processors, of this process's control group and its parents."""
    return min(filter(None, map(_limit_in, folders_of("cpu", mount, membership))), default=None)


def _limit_in(folder: str) -> int | None:
    version_1 = (f"{folder}/cpu.cfs_quota_us", f"{folder}/cpu.cfs_period_us")
    words = (read(f"{folder}/cpu.max") or " ".join(map(read, version_1))).split()
    if len(words) != 2 or not all(word.isdecimal() and int(word) for word in words):
        return None
    return ceil(int(words[0]) / int(words[1]))


if hasattr(os, "register_at_fork"):  # A worker process often sets its own affinity.
    os.register_at_fork(after_in_child=_available.cache_clear)
