"""The commands that describe and time this machine."""

from collections.abc import Callable
from functools import partial
from timeit import repeat

import numpy as np
from rich.console import Console
from rich.table import Table

import restride as rs
from restride._support import disk_cache

_CASES = {
    "matrix, float32": ((4096, 4096), "float32", (1, 0)),
    "matrix, uint8": ((5001, 7003), "uint8", (1, 0)),
    "HWC to CHW": ((2160, 3840, 3), "uint8", (2, 0, 1)),
    "NCHW to NHWC": ((32, 64, 56, 56), "float32", (0, 2, 3, 1)),
    "volume, axes reversed": ((200, 300, 400), "int16", (2, 1, 0)),
}


def info() -> None:
    from restride._backends.cpu.code.processor import host

    isa = host().isa
    facts = {
        "version": rs.__version__,
        "CPU": f"{host().model} ({isa.architecture})",
        "vectors": f"{isa.name}, {isa.vector_bytes} bytes",
        "threads": rs.get_num_threads(),
        "devices": ", ".join(rs.devices()),
        "cache": disk_cache.directory(),
    }
    for name, value in facts.items():
        print(f"{name + ':':9}{value}")


def bench() -> None:
    table = Table("case", caption="GB written per second; the copy uses one thread")
    for heading in ("restride", "NumPy", "copy"):
        table.add_column(heading, justify="right")
    for name, (shape, dtype, axes) in _CASES.items():
        x = np.random.default_rng(0).integers(0, 256, shape, np.uint8).astype(dtype)
        ours, theirs = rs.transpose(x, axes), x.transpose(axes).copy()
        if not np.array_equal(ours, theirs):
            raise rs.DeviceError(f"the result of {name!r} differs from NumPy's")
        calls: list[Callable[[], object]] = [
            partial(rs.transpose, x, axes, out=ours),
            partial(np.copyto, theirs, x.transpose(axes)),
            partial(np.copyto, theirs, ours),
        ]
        table.add_row(
            name, *(f"{x.nbytes / min(repeat(c, number=1, repeat=4)) / 1e9:.1f}" for c in calls)
        )
    Console(markup=False, highlight=False).print(table)
