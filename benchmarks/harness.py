"""Times the contenders of one case, taking turns, and checks each one's result."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from math import inf
from statistics import geometric_mean
from typing import Any

import numpy as np

import restride as rs

OURS, ONE_THREAD, CEILING = "restride", "one thread", "ceiling"
# A turn repeats a short call for this long, which outlasts the last library's spinning threads.
_TURN_SECONDS = 0.02
# restride is timed once its calls have had time to pay for generating code, and then for trials.
_WARM_UP_SECONDS = 0.7
_SECONDS_TO_GENERATE = 2

Call = Callable[[], Any]


@dataclass
class Contest:
    """`reused` calls write to an output that exists; `fresh` ones allocate theirs."""

    expected: np.ndarray
    reused: dict[str, Call]
    fresh: dict[str, Call] = field(default_factory=dict)
    # For peers whose arithmetic differs from ours. Our result must always have the same bits.
    tolerance: float = 0.0
    # Where input and output differ in size, the copy has their mean, and so as much traffic.
    input_bytes: int | None = None
    # An output that the contenders share, which is cleared before each is checked.
    shared_out: np.ndarray | None = None
    route: Callable[[], str] = str

    @property
    def copy_bytes(self) -> int:
        return (self.expected.nbytes + (self.input_bytes or self.expected.nbytes)) // 2


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[], Contest]
    threads: int | None = None  # For every contender and the copy. By default, their own choice.

    def measure(self, rounds: int) -> "Result":
        with limited_to(self.threads):
            return _measure(self, rounds)


@dataclass
class Result:
    """All in seconds."""

    name: str
    nbytes: int
    copy: float
    reused: dict[str, float]
    fresh: dict[str, float]
    first_call: float
    # On the CPU: restride on one thread, and the ceiling.
    others: dict[str, float] = field(default_factory=dict)
    route: str = ""

    def share(self, contender: str) -> float:
        return self.copy / self.reused[contender]

    @property
    def best_peer(self) -> str:
        return min((name for name in self.reused if OURS not in name), key=self.reused.__getitem__)

    @property
    def lead(self) -> float:
        return self.reused[self.best_peer] / self.reused[OURS]

    @property
    def fresh_lead(self) -> float | None:
        peers = [seconds for name, seconds in self.fresh.items() if OURS not in name]
        return min(peers) / self.fresh[OURS] if peers else None


def route_of(function: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    first_line = rs.explain(function, *args, **kwargs).partition("\n")[0]
    return "generated" if "generated" in first_line else "library"


@contextmanager
def limited_to(threads: int | None) -> Iterator[None]:
    """oneDNN follows PyTorch's setting, as the two share OpenMP."""
    with ExitStack() as stack:
        for library in (rs, import_module("torch")) if threads else ():
            stack.callback(library.set_num_threads, library.get_num_threads())
            library.set_num_threads(threads)
        yield


def warm_up(call: Call, seconds: float) -> None:
    spent = 0.0
    while spent < seconds:
        start = time.perf_counter()
        call()
        spent += min(time.perf_counter() - start, _TURN_SECONDS)  # A call that compiles is no use.


def random_array(shape: Iterable[int], dtype: Any, seed: int = 0) -> np.ndarray:
    rng, shape, dtype = np.random.default_rng(seed), tuple(shape), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.random(shape, np.float32).astype(dtype, copy=False)


def best_times(calls: Mapping[Any, Call], rounds: int) -> dict[Any, float]:
    best = dict.fromkeys(calls, inf)
    for _ in range(rounds):
        for name, call in calls.items():
            turn_ends = time.perf_counter() + _TURN_SECONDS
            while (start := time.perf_counter()) < turn_ends:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def copies(nbytes: int, helper: ThreadPoolExecutor) -> dict[str, Call]:
    src, dst, half = np.full(nbytes, 1, np.uint8), np.full(nbytes, 2, np.uint8), nbytes // 2

    def on_two_threads() -> None:
        other = helper.submit(np.copyto, dst[half:], src[half:])
        np.copyto(dst[:half], src[:half])
        other.result()

    return {"one thread": lambda: np.copyto(dst, src), "two threads": on_two_threads}


def ceiling(nbytes: int) -> Call:
    """The generated copy between aligned buffers. Past the cache, it streams on all threads."""
    src = rs.copy(np.full(nbytes, 1, np.uint8))
    return partial(rs.copy, src, out=rs.copy(src))


def on_one_thread(call: Call) -> None:
    before = rs.get_num_threads()
    rs.set_num_threads(1)
    call()
    rs.set_num_threads(before)


def check(name: str, result: Any, contest: Contest) -> None:
    got, expected = np.asarray(result).reshape(contest.expected.shape), contest.expected
    if contest.tolerance and name != OURS:
        same = np.allclose(got, expected, rtol=contest.tolerance, atol=contest.tolerance)
    else:
        same = got.dtype == expected.dtype and np.array_equal(got, expected)
    if not same:
        raise SystemExit(f"{name} gave a wrong result")


def _measure(case: Case, rounds: int) -> Result:
    contest = case.prepare()
    start = time.perf_counter()
    contest.fresh[OURS]()
    first_call = time.perf_counter() - start
    for name, call in contest.reused.items():
        if contest.shared_out is not None:
            contest.shared_out.fill(0)
        check(name, call(), contest)
    deadline = time.perf_counter() + _SECONDS_TO_GENERATE
    while contest.route() == "library" and time.perf_counter() < deadline:
        warm_up(contest.fresh[OURS], _TURN_SECONDS)
    warm_up(contest.reused[OURS], _WARM_UP_SECONDS)
    with ThreadPoolExecutor(1) as helper:
        groups = {"reused": contest.reused, "copy": copies(contest.copy_bytes, helper)}
        if case.threads == 1:
            del groups["copy"]["two threads"]
        else:
            alone = partial(on_one_thread, contest.reused[OURS])
            groups["others"] = {ONE_THREAD: alone, CEILING: ceiling(contest.copy_bytes)}
        turns = {(group, name): call for group in groups for name, call in groups[group].items()}
        best = best_times(turns, rounds)
    times = {group: {name: best[group, name] for name in groups[group]} for group in groups}
    copy, others = min(times["copy"].values()), times.get("others", {})
    result = Result(case.name, contest.copy_bytes, copy, times["reused"], {}, first_call, others)

    # Allocating adds the same to each peer, so those that have lost need not run again.
    losers = set(contest.reused) - {OURS, result.best_peer}
    fresh = {name: call for name, call in contest.fresh.items() if name not in losers}
    for name, call in fresh.items():
        check(name, call(), contest)
    warm_up(fresh[OURS], _WARM_UP_SECONDS)
    result.fresh, result.route = best_times(fresh, rounds), contest.route()
    return result


def summary(results: list[Result]) -> str:
    figures = {
        f"{name}, share of a copy": [result.share(name) for result in results]
        for name in results[0].reused
        if OURS in name
    }
    if results[0].others:
        figures["Share of the ceiling"] = [r.others[CEILING] / r.reused[OURS] for r in results]
        figures["On one thread, share of a copy"] = [r.copy / r.others[ONE_THREAD] for r in results]
    if results[0].fresh:
        figures["With fresh outputs, share of a copy"] = [r.copy / r.fresh[OURS] for r in results]
    figures["Lead over NumPy"] = [
        r.reused["NumPy"] / r.reused[OURS] for r in results if "NumPy" in r.reused
    ]
    figures["Lead over the best peer"] = [result.lead for result in results]
    figures["With fresh outputs, lead"] = [r.fresh_lead for r in results if r.fresh_lead]
    return "\n".join(
        f"{name}: {geometric_mean(values):.2f} by the geometric mean, at worst {min(values):.2f}"
        for name, values in figures.items()
        if values
    )
