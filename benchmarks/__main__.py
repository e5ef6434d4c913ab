"""The command line of the benchmarks."""

import argparse
import json
import os
import tempfile
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress, TextColumn
from rich.table import Table

from . import harness, report

_SUITES = (
    "first-calls, everyday, programs, costs, planning, mid, new-outputs, swin, core, wide, sweep, "
    "products, files, conversions, overheads, indexing, gpu-indexing, low-bits, gpu-low-bits, "
    "chains, gpu-chains, strategies, images, gpu-images, checkpoints, gpu, gpu-everyday, "
    "gpu-others, gpu-sweep, gpu-host"
)

console = Console(markup=False, highlight=False, width=None if os.isatty(1) else 220)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suite",
        help=f"one of {_SUITES}; or a JSON list of permutations",
    )
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="cases whose name has this text")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each contender")
    parser.add_argument("--seed", type=int, default=2, help="of a sweep; seed 1 is for tuning")
    parser.add_argument("--mebibytes", type=int, default=4096, help="the size of made-up files")
    parser.add_argument(
        "--other-sizes", action="store_true", help="for indexing, low bits, first calls, chains"
    )
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results"))
    return parser.parse_args()


def load_cases(suite: str, seed: int, other_sizes: bool) -> list[Any]:
    from . import core, permutations, wide

    if suite in ("core", "wide"):
        return core.CASES if suite == "core" else wide.CASES
    if suite in ("indexing", "low-bits"):
        return import_module(f"{__package__}.{suite.replace('-', '_')}").cases(other_sizes)
    if suite in ("mid", "sweep", "gpu-sweep"):
        return import_module(f"{__package__}.{suite.replace('-', '_')}").cases(seed)
    if suite in ("gpu", "gpu-others"):
        from . import gpu, gpu_cases

        cases = gpu_cases.PERMUTATIONS if suite == "gpu" else gpu_cases.OTHERS
        return [gpu.NamedCase(*named) for named in cases.items()]
    try:
        return permutations.load(Path(suite))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{suite} is no suite and no list of permutations: {error!r}") from None


def run_cases(arguments: argparse.Namespace) -> None:
    wanted = arguments.only or [""]
    cases = [
        case
        for case in load_cases(arguments.suite, arguments.seed, arguments.other_sizes)
        if any(t in case.name for t in wanted)
    ]
    if not cases:
        raise SystemExit("no case has such a name")
    results = []
    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    # Redrawing from a thread would take a processor from the contenders.
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as progress:
        task = progress.add_task("", total=len(cases))
        for done, case in enumerate(cases):
            progress.update(task, description=case.name, completed=done, refresh=True)
            results.append(case.measure(arguments.rounds))
    console.print(report.table(results))
    console.print(harness.summary(results))
    name = Path(arguments.suite).stem + "-other-sizes" * arguments.other_sizes
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / f"{name}.json").write_text(json.dumps([asdict(r) for r in results]))
    report.chart(results, f"restride and its peers: {name}", arguments.output / f"{name}.png")
    console.print(f"The chart and the times are in {arguments.output}")


def run_overheads(rounds: int) -> None:
    from . import overheads

    table = Table("cost", "restride", "NumPy, or as named", "ratio", box=box.MARKDOWN)
    with console.status("Starting processes", refresh_per_second=1):
        for row in overheads.measure(rounds):
            table.add_row(*row)
    console.print(table)


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["RESTRIDE_CACHE_DIR"] = empty_cache
        if arguments.suite == "overheads":
            run_overheads(arguments.rounds)
        elif arguments.suite == "everyday":
            from . import everyday

            for library in ("numpy", "torch"):
                console.print(*everyday.report(library, arguments.rounds, arguments.only or [""]))
        elif arguments.suite == "gpu-everyday":
            from . import everyday

            only = arguments.only or [""]
            console.print("Empty code cache", *everyday.report("gpu", arguments.rounds, only))
            everyday.fill_cache("gpu", only)
            console.print("Filled code cache", *everyday.report("gpu", arguments.rounds, only))
        elif arguments.suite == "first-calls":
            from . import first_calls

            only = arguments.only or [""]
            for part in first_calls.report(arguments.rounds, only, arguments.other_sizes):
                console.print(part)
        elif arguments.suite in ("chains", "gpu-chains"):
            from . import chains

            is_gpu, only = arguments.suite != "chains", arguments.only or [""]
            for part in chains.report(is_gpu, arguments.other_sizes, arguments.rounds, only):
                console.print(part)
        elif arguments.suite == "programs":
            from . import programs

            console.print(programs.table(arguments.rounds, arguments.only or [""]))
        elif arguments.suite == "costs":
            from . import costs

            console.print(costs.table(arguments.rounds, arguments.only or [""]))
        elif arguments.suite == "images":
            from . import images

            for part in images.report(arguments.rounds, arguments.only or [""]):
                console.print(part)
        elif arguments.suite == "strategies":
            from . import strategies

            console.print(strategies.table(arguments.rounds))
        elif arguments.suite == "planning":
            from . import planning

            console.print(planning.table())
        elif arguments.suite == "new-outputs":
            from . import new_outputs

            console.print(*new_outputs.report(arguments.rounds))
        elif arguments.suite == "swin":
            from . import swin

            console.print(*swin.measure(arguments.rounds), sep="\n")
        elif arguments.suite == "products":
            from . import products

            console.print(products.table(arguments.rounds, arguments.only or [""]))
        elif arguments.suite == "files":
            from . import files

            size = arguments.mebibytes << 20
            for line in files.measure(arguments.output, arguments.only or [""], size):
                console.print(line)
        elif arguments.suite in ("conversions", "checkpoints"):
            module = import_module(f"{__package__}.{arguments.suite}")
            only, size = arguments.only or [""], arguments.mebibytes << 20
            for line in module.measure(arguments.output, only, size, arguments.rounds):
                console.print(line)
        elif arguments.suite in ("gpu-indexing", "gpu-low-bits"):
            module = import_module(f"{__package__}.{arguments.suite.replace('-', '_')}")
            only = arguments.only or [""]
            console.print(*module.report(arguments.other_sizes, arguments.rounds, only))
        elif arguments.suite == "gpu-images":
            from . import gpu_images

            console.print(*gpu_images.report(arguments.rounds, arguments.only or [""]))
        elif arguments.suite == "gpu-host":
            from . import gpu

            console.print(*gpu.host_costs(), sep="\n")
        else:
            run_cases(arguments)


if __name__ == "__main__":
    main()
