"""Reads and writes the *stock*: the common functions, which the package's build has compiled.

There is one file for each instruction set. It starts with the hash of the generator's source and
the number of entries. The checksums of the entries' names follow, then each entry's offset and one
more for the end, and then the entries. An entry is its name, a zero byte and its code,
compressed with a checksum. So whatever is stale or damaged is simply not found.
"""

import os
import zlib
from array import array
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import accumulate

PACKAGE = os.path.abspath(os.path.join(__file__, "../../../.."))
FOLDER = os.path.join(PACKAGE, "_stock")
# The folders and files whose code decides what a function's bytes are: the emitters, the specs, and
# the constants and types that those use.
GENERATOR = (
    "_arrays/library.py",
    "_backends/calibration.py",
    "_backends/convert.py",
    "_backends/cpu/code/processor.py",
    "_backends/cpu/kernels",
    "_backends/cpu/llvm",
    "_backends/cpu/sizes.py",
    "_backends/cpu/specs",
    "_backends/gpu/device_move.py",
    "_backends/low_bits.py",
    "_backends/narrow_floats.py",
    "_backends/number.py",
    "_backends/reals.py",
    "_dispatch/native_code",
    "_gemm/items.py",
    "_gemm/microkernel.py",
    "_gemm/specs.py",
    "_ir/calibration.py",
    "_ir/codebook.py",
    "_ir/codes.py",
    "_ir/conversion.py",
    "_ir/evaluate.py",
    "_ir/filters.py",
    "_ir/indexed.py",
    "_ir/move.py",
    "_ir/operands.py",
    "_ir/resample.py",
    "_ir/view.py",
    "_support/arguments.py",
    "_support/integers.py",
    "_support/named_tuple.py",
    "_support/narrow_types.py",
    "_support/quiet.py",
)
_WORD, _WITH_CHECKSUM = 4, 31  # The latter asks zlib for gzip's framing, which has a CRC.


def generator_files() -> list[str]:
    files = []
    for name in GENERATOR:
        path = os.path.join(PACKAGE, name)
        files += [path] if name.endswith(".py") else _sources_in(path)
    return files


def _sources_in(folder: str) -> list[str]:
    files = []
    for name in sorted(os.listdir(folder)):
        if name.endswith(".py"):
            files.append(f"{folder}/{name}")
        elif name.isidentifier() and name != "__pycache__":
            files += _sources_in(f"{folder}/{name}")
    return files


@cache
def generator_hash() -> int:
    total = 0
    try:
        for path in generator_files():
            with open(path, "rb", buffering=0) as file:
                total = zlib.crc32(file.readall(), total)
    except OSError:  # Without the source, as in a frozen program, no stored code can be trusted.
        return int.from_bytes(os.urandom(_WORD))
    return total


def path_of(target: str) -> str:
    return os.path.join(FOLDER, f"{target}.bin")


@cache
def _index(target: str) -> tuple[bytes, "array[int]"]:
    """The checksums of the names, and the offsets. Both are empty unless the stock is current."""
    with suppress(OSError, ValueError), open(path_of(target), "rb") as file:
        made_by, count = array("I", file.read(2 * _WORD))
        words = array("I", file.read(min(2 * count + 1, 1 << 20) * _WORD))
        if made_by == generator_hash() and len(words) == 2 * count + 1:
            return words[:count].tobytes(), words[count:]
    return b"", array("I")


def load(target: str, name: str) -> bytes | None:
    (marks, offsets), wanted = _index(target), name.encode()
    mark, found = array("I", [zlib.crc32(wanted)]).tobytes(), -1
    while (found := marks.find(mark, found + 1)) >= 0:
        at = found // _WORD
        with suppress(OSError, ValueError, zlib.error), open(path_of(target), "rb") as file:
            file.seek(offsets[at])
            entry = file.read(min(offsets[at + 1] - offsets[at], 1 << 20))
            own, _, code = zlib.decompress(entry, _WITH_CHECKSUM).partition(b"\0")
            if own == _versioned(wanted):
                return code
    return None


def _versioned(name: bytes) -> bytes:
    """Each entry repeats the hash, as an upgrade may replace the file under a running program."""
    return b"%d %s" % (generator_hash(), name)


def packed(functions: Mapping[str, bytes]) -> bytes:
    """The content of a stock file, from each function's name and code."""
    names = sorted([name.encode() for name in functions])
    entries = [
        zlib.compress(_versioned(name) + b"\0" + functions[name.decode()], 9, _WITH_CHECKSUM)
        for name in names
    ]
    offsets = accumulate(map(len, entries), initial=(2 * len(names) + 3) * _WORD)
    index = array("I", [generator_hash(), len(names), *map(zlib.crc32, names), *offsets])
    return index.tobytes() + b"".join(entries)
