"""The Low bits suite on a GPU, against torch.compile. Calls are made back to back."""

from functools import partial
from statistics import geometric_mean

import torch
from rich import box
from rich.table import Table

from .gpu import Contender, timed
from .low_bits import compiled, works

# torch.compile does not divide exactly on a GPU, so this share of its bytes may differ.
_INEXACT = 1e-4


def report(
    other_sizes: bool, rounds: int, only: list[str], device: str = "cuda"
) -> tuple[Table, str]:
    columns = "MiB", "copy us", "restride us", "torch.compile us", "PyTorch us", "of a copy", "lead"
    table, leads = Table("case", *columns, box=box.MARKDOWN), []
    for name, make in works(other_sizes, device):
        if not any(text in name for text in only):
            continue
        work = make()
        expected = work.line(*work.inputs)
        calls = {
            "restride": partial(work.ours, *work.inputs, out=torch.empty_like(expected)),
            "torch.compile": compiled(work, torch.empty_like(expected)),
        }
        for who, call in calls.items():
            wrong = (call().view(torch.uint8) != expected.view(torch.uint8)).sum().item()
            if wrong > _INEXACT * expected.nbytes * (who != "restride"):
                raise SystemExit(f"{who} gave {wrong} wrong bytes for {name}")
        nbytes = expected.nbytes + sum(x.nbytes for x in work.inputs)
        original, spare = torch.ones(2, nbytes // 32 * 16, dtype=torch.uint8, device=device)
        calls = {"copy": partial(spare.copy_, original), **calls}
        calls["PyTorch"] = partial(work.line, *work.inputs)
        times = timed({who: Contender(call) for who, call in calls.items()}, rounds)
        leads.append(min(times["torch.compile"], times["PyTorch"]) / times["restride"])
        table.add_row(
            name,
            f"{nbytes / 2**20:.0f}",
            *[f"{seconds * 1e6:.1f}" for seconds in times.values()],
            f"{times['copy'] / times['restride']:.2f}",
            f"{leads[-1]:.2f}x",
        )
    if not leads:
        raise SystemExit("no case has such a name")
    return table, (
        f"Lead {geometric_mean(leads):.2f} by the geometric mean, at worst {min(leads):.2f}. "
        "Every row ran generated code."
    )
