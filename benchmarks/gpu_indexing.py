"""The Indexing suite on a GPU, against PyTorch.

Every contender makes a new result at each call, back to back, with its indices on the device.
PyTorch never waits for its check of the indices, so `take` is also timed in clip mode. Generated
code is forced, since so few calls would not pay for compiling it.
"""

from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import torch
from rich import box
from rich.table import Table

import restride as rs

from .gpu import Contender, timed
from .indexing import Work, works


def _calls(work: Work, expected: torch.Tensor) -> dict[str, Callable[[], torch.Tensor]]:
    def into_new(form: Callable[..., object]) -> torch.Tensor:
        form(out=(out := torch.empty_like(expected)))
        return out

    calls = {"restride": partial(work.ours, *work.inputs), "line": work.line}
    if getattr(work.ours, "func", None) is rs.take:
        calls["clip"] = partial(work.ours, *work.inputs, mode="clip")
    forms = {name: form for name, form in work.torch_forms.items() if form is not work.line}
    return calls | {name: partial(into_new, form) for name, form in forms.items()}


def report(other_sizes: bool, rounds: int, only: list[str]) -> tuple[Table, str]:
    rs.set_jit("always")
    columns = "MiB", "restride us", "clip us", "PyTorch's line us", "PyTorch's best us"
    table, leads = Table("case", *columns, "lead", "lead with clip", box=box.MARKDOWN), []
    for name, make in works(other_sizes, "cuda"):
        if not any(text in name for text in only):
            continue
        work = make()
        calls = _calls(work, expected := work.line())
        for who, call in calls.items():
            if not torch.equal(call(), expected):
                raise SystemExit(f"{who} gave a wrong result for {name}")
        times = timed({who: Contender(call) for who, call in calls.items()}, rounds)
        ours, clip = times.pop("restride"), times.pop("clip", None)
        best = min(times.values())
        leads.append(best / ours)
        table.add_row(
            name,
            f"{expected.nbytes / 2**20:.1f}",
            *[f"{t * 1e6:.1f}" if t else "" for t in (ours, clip, times["line"], best)],
            *[f"{best / t:.2f}x" if t else "" for t in (ours, clip)],
        )
    if not leads:
        raise SystemExit("no case has such a name")
    return table, (
        f"Lead {geometric_mean(leads):.2f} by the geometric mean, at worst {min(leads):.2f}. "
        "Every row ran generated code."
    )
