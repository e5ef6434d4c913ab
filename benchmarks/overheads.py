"""What restride costs apart from moving bytes: import, compiling, small calls and memory."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from textwrap import dedent

import restride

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
_PAIR = """
    import timeit
    {setup}
    array, axes = x.numpy(), (1, 0)
    timers = [timeit.Timer(call, globals=globals()) for call in {calls!r}]
    count = max(2_000_000 // (x.nbytes + 2000), 1)
    turns = [[timer.timeit(count) / count for timer in timers] for _ in range(200)]
    print(*map(min, zip(*turns)))
"""
_PEAK = """
    import resource
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
"""
_CALL_MEMORY = """
    x = np.ones((8192, 8192), np.float32)
    warm_up = [rs.transpose(x[:2999, :2999]) for _ in range(2)]
    before = peak()
    y = rs.transpose(x)
    print(peak() - before - y.nbytes / 2**20)
"""
_MANY_SHAPES = """
    pool = np.ones(1 << 21, np.uint8)
    for number in range(100_000):
        height, width = 310 + number // 400, 310 + number % 400
        rs.transpose(pool[: height * width * 3].reshape(height, width, 3), (2, 0, 1))
        if number == 10_000:
            before = peak()
    print(peak() - before)
"""
_OURS = "import numpy as np, restride as rs; transpose = rs.transpose"
_NUMPY = "import numpy as np; transpose = lambda x, axes: x.transpose(axes).copy()"


def _output(*parts: str) -> str:
    """What a new process with an empty code cache prints."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", "\n".join(map(dedent, parts))]
        environment = os.environ | {"RESTRIDE_CACHE_DIR": cache}
        return subprocess.check_output(command, env=environment, text=True)


def _run(*parts: str) -> tuple[float, float]:
    """The time of a process, and the number that it prints."""
    start = time.perf_counter()
    printed = _output(*parts)
    return time.perf_counter() - start, float(printed or 0)


def _row(name: str, times: list[float]) -> Row:
    shown = [f"{t * 1e3:.1f} ms" if t > 1e-3 else f"{t * 1e6:.2f} us" for t in times]
    return name, *shown, f"{times[0] / times[1]:.2f}"


def _compare(name: str, ours: str, numpy: str, rounds: int, printed: bool) -> Row:
    turns = [(_run(_OURS, ours)[printed], _run(_NUMPY, numpy)[printed]) for _ in range(rounds)]
    return _row(name, [min(times) for times in zip(*turns, strict=True)])


def measure(rounds: int) -> Iterator[Row]:
    compileall.compile_dir(restride.__path__[0], quiet=1)  # As an installation does.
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
    tensor = "import torch, restride as rs; x = torch.ones({0}, {0})"
    for side, name, other in [
        (8, "an 8 x 8 tensor, beside PyTorch's own call", "x.permute(axes).contiguous()"),
        (512, "a 1 MiB tensor, beside restride on a NumPy array", "rs.transpose(array, axes)"),
        (4096, "a 64 MiB tensor, beside restride on a NumPy array", "rs.transpose(array, axes)"),
    ]:
        script = _PAIR.format(setup=tensor.format(side), calls=("rs.transpose(x, axes)", other))
        yield _row(name, [float(word) for word in _output(_OURS, script).split()])
    for shortest, longest in [(200, 800), (600, 2000)]:
        name = f"1,000 sizes of image, sides {shortest} to {longest}, HWC to CHW"
        images = _IMAGES.format(shortest=shortest, longest=longest)
        yield _compare(name, images, images, rounds, True)
    for name, script in [
        ("peak memory of a 256 MiB call, beyond its output", _CALL_MEMORY),
        ("growth from the 10,000th shape to the 100,000th", _MANY_SHAPES),
    ]:
        yield name, f"{_run(_OURS, _PEAK, script)[1]:.1f} MiB", "", ""
