"""The Chains suite: NumPy functions, called with and without `rs.lazy`.

Every contender makes a new dense result at each call. Bytes count the input that is read and the
output, and the copy moves as many. On a GPU the functions get tensors.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, product
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch
from rich import box
from rich.table import Table

import restride as rs

from .chain_cases import CASES, OTHER_SCALES, SCALES, Work, letterbox
from .harness import OURS, Call, best_times, copies, random_array, warm_up

_SECONDS_TO_WARM = 1.5


def _chain(work: Work, inputs: list[Any]) -> Any:
    wrapped = len(inputs) - work.ordinary
    return work.function(*map(rs.lazy, inputs[:wrapped]), *inputs[wrapped:])


def _renewing(work: Work, call: Call) -> Call:
    return lambda: (work.renew(), call())[1]


def _compiled(work: Work, device: str, expected: np.ndarray) -> Call:
    torch.compiler.reset()
    function = torch.compile(lambda *x: work.with_torch(*x).contiguous(), dynamic=False)
    call = partial(function, *[torch.from_numpy(x).to(device) for x in work.inputs])
    if not np.allclose(call().float().cpu().numpy(), expected.astype("f4"), 0.01, 1):
        raise SystemExit("torch.compile gave a wrong result")
    return call


def _check(work: Work, result: Callable[[], np.ndarray]) -> None:
    expected = np.ascontiguousarray(work.function(*work.inputs))
    if (got := result()).dtype != expected.dtype or got.tobytes() != expected.tobytes():
        raise SystemExit(f"{OURS} gave a wrong result")


def _on_cpu(work: Work, expected: np.ndarray, nbytes: int, rounds: int) -> dict[str, float]:
    def ours() -> np.ndarray:
        return np.ascontiguousarray(_chain(work, work.inputs))

    _check(work, ours)
    calls = {
        OURS: _renewing(work, ours),
        "NumPy": _renewing(work, lambda: np.ascontiguousarray(work.function(*work.inputs))),
        "one by one": _renewing(work, partial(work.one_by_one, *work.inputs)),
        "torch.compile": _compiled(work, "cpu", expected),
    }
    for name in (OURS, "one by one"):
        warm_up(calls[name], _SECONDS_TO_WARM)
    with ThreadPoolExecutor(1) as helper:
        times = best_times(calls | (both := copies(nbytes // 2, helper)), rounds)
    _check(work, ours)
    return {"copy": min([times.pop(name) for name in both]), **times}


def _on_gpu(work: Work, expected: np.ndarray, nbytes: int, rounds: int) -> dict[str, float]:
    from .gpu import Contender, timed

    tensors = [torch.from_numpy(x).cuda() for x in work.inputs]

    def ours() -> Any:
        return _chain(work, tensors).compute()

    def on_host() -> np.ndarray:
        return ours().view(torch.uint8).cpu().numpy().view(expected.dtype)

    warm_up(lambda: (work.renew(), ours(), torch.cuda.synchronize()), _SECONDS_TO_WARM)
    source = torch.ones(nbytes // 2, dtype=torch.uint8, device="cuda")
    calls = {
        "copy": source.clone,
        OURS: _renewing(work, ours),
        "PyTorch": lambda: work.with_torch(*tensors).contiguous(),
        "torch.compile": _compiled(work, "cuda", expected),
    }
    times = timed({name: Contender(call) for name, call in calls.items()}, rounds)
    _check(work, on_host)
    return times


def report(is_gpu: bool, other_sizes: bool, rounds: int, only: list[str]) -> Iterator[Any]:
    peers = ["PyTorch"] if is_gpu else ["NumPy", "one by one"]
    columns = "share of a copy", *[f"lead over {name}" for name in (*peers, "torch.compile")]
    table = Table("case", "MiB", "passes", "ms", *columns, box=box.MARKDOWN)
    figures = defaultdict(list)
    scales = (1.7, 4.0) if is_gpu else OTHER_SCALES if other_sizes else SCALES
    for case, scale in product(CASES, scales):
        if not any(text in f"{case.__name__} {scale}" for text in only):
            continue
        work = case(scale)
        expected = np.ascontiguousarray(work.function(*work.inputs))
        nbytes = expected.nbytes + int(work.share_read * sum(x.nbytes for x in work.inputs))
        times = (_on_gpu if is_gpu else _on_cpu)(work, expected, nbytes, rounds)
        ours, passes = times.pop(OURS), _chain(work, work.inputs).explain().split()[0]
        for column, seconds in zip(columns, times.values(), strict=True):
            figures[column].append(seconds / ours)
        ratios = [f"{figures[column][-1]:.2f}" for column in columns]
        table.add_row(case.__name__, f"{nbytes / 2**20:.1f}", passes, f"{ours * 1e3:.3f}", *ratios)
    yield table
    for name, values in figures.items():
        mean, worst = geometric_mean(values), min(values)
        yield f"{name}: {mean:.2f} by the geometric mean, at worst {worst:.2f}"
    if not is_gpu and only == [""]:
        yield _costs(rounds)


def _costs(rounds: int) -> Table:
    """Tiny arrays show what a chain costs in Python. The last rows have nothing to fuse."""
    tiny, large, offsets = random_array((8, 8, 3), "u1"), random_array((1000, 1000), "f4"), count()
    photo, box_it = random_array((600, 600, 3), "u1"), letterbox(0.01).function

    def cropped(x: Any) -> Any:
        top = next(offsets) % 500
        return (np.pad(x, ((2, 2), (2, 2), (0, 0)))[top : top + 8, top : top + 8] / 255).T

    def resized(x: Any) -> Any:
        size = next(offsets) % 40_000
        return box_it(x[: 300 + size % 200, : 300 + size // 200])

    lines: list[tuple[str, Any, Callable[[Any], Any]]] = [
        ("no step", tiny, lambda x: x),
        ("one step", tiny, lambda x: x * 0.5),
        ("letterbox: 5 steps", tiny, box_it),
        ("8 steps of arithmetic", tiny, lambda x: (((x * 0.5 + 1) / 3 - 2) * 2 + 1) / 5 - 1),
        ("new offsets: 4 steps", photo, cropped),
        ("new sizes: 6 steps", photo, resized),
        ("one product of 4 MB", large, lambda x: x * 2),
        ("one cast of 4 MB", large, lambda x: x.astype(np.int32)),
        ("a copy of 4 MB", large, lambda x: x.copy()),
        ("a product and a sum of 4 MB", large, lambda x: (x * 2).sum()),
    ]
    table = Table("chain", "with rs.lazy, us", "NumPy, us", box=box.MARKDOWN)
    for name, x, function in lines:
        calls = {
            OURS: lambda x=x, function=function: np.ascontiguousarray(function(rs.lazy(x))),
            "NumPy": lambda x=x, function=function: np.ascontiguousarray(function(x)),
        }
        warm_up(calls[OURS], _SECONDS_TO_WARM)
        table.add_row(name, *[f"{t * 1e6:.1f}" for t in best_times(calls, rounds).values()])
    return table
