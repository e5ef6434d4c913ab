"""Maps a block of position-independent code, whose first byte is the entry of its one function.

Each block starts a page of its own, which is never writable and executable at the same time.
"""

import ctypes
import mmap
import platform
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from restride._support.errors import DeviceError

_ADDRESS, _SIZE = ctypes.c_void_p, ctypes.c_size_t


class Function:
    """Machine code at `address`, which stays valid for as long as this object is held."""

    __slots__ = ("_memory", "address")

    def __init__(self, code: bytes) -> None:
        self._memory, self.address = _mapped(code)


class Callee:
    """Lets Python call a function, through `call`, which releases the GIL."""

    def __init__(self, function: Function, argument_count: int) -> None:
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[_ADDRESS] * argument_count)
        self.function, self.call = function, prototype(function.address)


def python_address(name: str) -> int:
    """Returns the address of a function in CPython's C API."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _refusal() -> DeviceError:
    return DeviceError("this system does not let a program run code that it has generated")


if sys.platform == "win32":
    _COMMIT_AND_RESERVE, _RELEASE, _READ_WRITE, _READ_EXECUTE = 0x3000, 0x8000, 0x04, 0x20
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.VirtualAlloc.restype = _ADDRESS

    class _Pages:
        def __init__(self, size: int) -> None:
            self._free = _kernel.VirtualFree
            self.address = _kernel.VirtualAlloc(None, _SIZE(size), _COMMIT_AND_RESERVE, _READ_WRITE)

        def __del__(self) -> None:
            self._free(_ADDRESS(self.address), _SIZE(0), _RELEASE)

    def _mapped(code: bytes) -> tuple[Any, int]:
        pages, old = _Pages(len(code)), ctypes.c_ulong()
        if not pages.address:
            raise MemoryError("no memory for generated code")
        ctypes.memmove(pages.address, code, len(code))
        block = _ADDRESS(pages.address), _SIZE(len(code))
        if not _kernel.VirtualProtect(*block, _READ_EXECUTE, ctypes.byref(old)):
            raise _refusal()
        _kernel.FlushInstructionCache(_ADDRESS(-1), *block)  # -1 stands for this process.
        return pages, pages.address

else:
    _c_library = ctypes.CDLL(None)

    def _mapped(code: bytes) -> tuple[Any, int]:
        try:
            pages = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE)
        except OSError:
            raise MemoryError("no memory for generated code") from None
        pages[:] = code
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        protection = mmap.PROT_READ | mmap.PROT_EXEC
        if _c_library.mprotect(_ADDRESS(address), _SIZE(len(code)), protection):
            raise _refusal()
        _cache_flusher()(address, len(code))
        return pages, address

    @cache
    def _cache_flusher() -> Callable[[int, int], object]:
        """On Arm, the instruction cache does not see stores until it is flushed."""
        if sys.platform == "darwin":
            return lambda at, size: _c_library.sys_icache_invalidate(_ADDRESS(at), _SIZE(size))
        if architecture() == "x86_64":
            return lambda at, size: None
        try:
            clear = ctypes.CDLL("libgcc_s.so.1")["__clear_cache"]
        except OSError:
            raise DeviceError("generated code needs libgcc_s.so.1 on Arm; install libgcc") from None
        return lambda at, size: clear(_ADDRESS(at), _ADDRESS(at + size))


def architecture() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)
