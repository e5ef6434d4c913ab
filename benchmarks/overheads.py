"""What restride costs apart from moving bytes: import, compiling, small calls and memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from textwrap import dedent

Row = tuple[str, str, str, str]

_IMAGES = """
    import time
    rng = np.random.default_rng(0)
    sizes = set()
    while len(sizes) < 1000:
        sizes.add(tuple(rng.integers({shortest}, {longest}, 2).tolist()))
    images = [np.full((*size, 3), 7, np.uint8) for size in sizes]
    start = time.perf_counter()
    for x in images:
        transpose(x, (2, 0, 1))
    print(time.perf_counter() - start)
"""
_SMALL = """
    import timeit
    x, axes = np.ones((8, 8), np.float32), (1, 0)
    print(min(timeit.repeat({call!r}, globals=globals(), number=20000, repeat=15)) / 20000)
"""
_PEAK = """
    import resource
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
"""
_CALL_MEMORY = """
    x = np.ones((8192, 8192), np.float32)
    warm_up = rs.transpose(x[:999, :999])
    before = peak()
    y = rs.transpose(x)
    print(peak() - before - y.nbytes / 2**20)
"""
_MANY_SHAPES = """
    pool = np.ones(1 << 21, np.uint8)
    for number in range(100_000):
        height, width = 110 + number // 400, 110 + number % 400
        rs.transpose(pool[: height * width * 3].reshape(height, width, 3), (2, 0, 1))
        if number == 10_000:
            before = peak()
    print(peak() - before)
"""
_OURS = "import numpy as np, restride as rs; transpose = rs.transpose"
_NUMPY = "import numpy as np; transpose = lambda x, axes: x.transpose(axes).copy()"


def _run(*parts: str) -> tuple[float, float]:
    """Runs a new process with an empty code cache. Gives its time and the number that it prints."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", "\n".join(map(dedent, parts))]
        start = time.perf_counter()
        printed = subprocess.check_output(command, env=os.environ | {"RESTRIDE_CACHE_DIR": cache})
        return time.perf_counter() - start, float(printed or 0)


def _compare(name: str, ours: str, numpy: str, rounds: int, printed: bool) -> Row:
    turns = [(_run(_OURS, ours)[printed], _run(_NUMPY, numpy)[printed]) for _ in range(rounds)]
    best = [min(times) for times in zip(*turns, strict=True)]
    shown = [f"{t * 1e3:.0f} ms" if t > 1e-3 else f"{t * 1e6:.2f} us" for t in best]
    return name, *shown, f"{best[0] / best[1]:.2f}"


def measure(rounds: int) -> Iterator[Row]:
    once = "transpose(np.ones((8192, 8192), np.float32), (1, 0))"
    small = [_SMALL.format(call=c) for c in ("rs.transpose(x, axes)", "x.transpose(axes).copy()")]
    yield _compare("a process that imports the library", "", "", 3 * rounds, False)
    yield _compare("a process that transposes 8192 x 8192 float32 once", once, once, rounds, False)
    yield _compare("an 8 x 8 call", *small, rounds, True)
    lines = [
        'rs.rearrange(x, "a b -> b a")',
        'rs.transpose(x, axes); einops.rearrange(x, "a b -> b a")',
    ]
    patterns = [
        _SMALL.format(call=line).replace("timeit\n", "timeit, einops, restride as rs\n", 1)
        for line in lines
    ]
    yield _compare(
        "rearrange at 8 x 8, beside transpose plus einops' call", *patterns, rounds, True
    )
    for shortest, longest in [(200, 800), (600, 2000)]:
        name = f"1,000 sizes of image, sides {shortest} to {longest}, HWC to CHW, with compiling"
        images = _IMAGES.format(shortest=shortest, longest=longest)
        yield _compare(name, images, images, rounds, True)
    for name, script in [
        ("peak memory of a 256 MiB call, beyond its output", _CALL_MEMORY),
        ("growth from the 10,000th shape to the 100,000th", _MANY_SHAPES),
    ]:
        yield name, f"{_run(_OURS, _PEAK, script)[1]:.1f} MiB", "", ""
