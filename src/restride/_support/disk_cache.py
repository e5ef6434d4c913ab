"""Keeps compiled code between processes. It is disposable: every fault is a miss.

Entries are executed, so the folder must be private to the user. Each is named by the hash of all
that went into it, starts with a checksum of that name and its content, and appears by a rename.
"""

import hashlib
import os
import stat
from contextlib import suppress

MAX_BYTES = 64 << 20
_SUFFIX = ".code"
_CHECKSUM_BYTES = 32


def directory() -> str:
    chosen = os.environ.get("RESTRIDE_CACHE_DIR")
    if chosen:
        return os.path.expanduser(chosen)
    import platformdirs

    return platformdirs.user_cache_dir("restride", appauthor=False)


def key_for(*ingredients: str) -> str:
    return hashlib.sha256("\0".join(ingredients).encode()).hexdigest()[:40]


def load(key: str) -> bytes | None:
    try:
        folder = directory()
        path = os.path.join(folder, key + _SUFFIX)
        if not _is_private(os.stat(folder)) or not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if not _is_private(status) or status.st_size > MAX_BYTES:
                return None
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    except (OSError, RuntimeError):  # platformdirs raises the latter without a home.
        return None
    return code if checksum == _checksum(key, code) else None


def store(key: str, code: bytes) -> None:
    with suppress(OSError, RuntimeError):
        folder = directory()
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if not _is_private(os.stat(folder)):
            return
        draft = os.path.join(folder, f"{key}.{os.urandom(6).hex()}{_SUFFIX}")
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(_checksum(key, code) + code)
            os.replace(draft, os.path.join(folder, key + _SUFFIX))
        except BaseException:
            with suppress(OSError):  # It must not take the place of a Ctrl-C.
                os.unlink(draft)
            raise
        if key.startswith("0"):  # One store in sixteen pays for listing the folder.
            _trim(folder)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):  # On Windows the profile's access list protects the folder.
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _trim(folder: str) -> None:
    """Deletes our oldest entries beyond `MAX_BYTES`."""
    with os.scandir(folder) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if entry.name.endswith(_SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            os.unlink(path)
