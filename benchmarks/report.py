"""Shows results as a table and as a chart."""

from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from .harness import OURS, Result

_COLOURS = {OURS: "#0b6bcb", "NumPy": "#e69f00", "PyTorch": "#cc5a43", "OpenCV": "#5aa469"}
_COLOURS |= {
    f"{OURS} OpenCL": "#7fb8f0",
    "torch.compile": "#8a3324",
    "CuPy": "#5aa469",
    "oneDNN": "#777777",
    "JAX": "#9467bd",
}


def _contenders(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.reused))


def _cells(result: Result) -> dict[str, str]:
    contenders = result.reused | result.others
    return {
        "copy ms": f"{result.copy * 1e3:.2f}",
        **{name: f"{result.copy / seconds:.2f}" for name, seconds in contenders.items()},
        "lead": f"{result.lead:.2f}x",
        "fresh": f"{result.copy / result.fresh[OURS]:.2f}" if result.fresh else "",
        "fresh lead": f"{result.fresh_lead:.2f}x" if result.fresh_lead else "",
        "first call ms": f"{result.first_call * 1e3:.0f}",
        "route": result.route,
    }


def table(results: list[Result]) -> Table:
    rows = [_cells(result) for result in results]
    columns = list(max(rows, key=len))
    columns[1:1] = [name for name in _contenders(results) if name not in columns]
    columns.sort(key=lambda name: name not in ("copy ms", OURS))
    shown = Table("case", box=box.MARKDOWN)
    for column in columns:
        shown.add_column(column, justify="right")
    for result, row in zip(results, rows, strict=True):
        shown.add_row(Text(result.name), *(row.get(column, "") for column in columns))
    return shown


def chart(results: list[Result], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    names = _contenders(results)
    figure = Figure(figsize=(8, 1.2 + 0.32 * len(results)), layout="constrained")
    axes = figure.subplots()
    height = 0.82 / len(names)
    for rank, name in enumerate(names):
        rows = [(row, r.share(name)) for row, r in enumerate(results) if name in r.reused]
        places = [row - 0.41 + (rank + 0.5) * height for row, _ in rows]
        axes.barh(
            places, [share for _, share in rows], height, label=name, color=_COLOURS.get(name)
        )
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(results)), [result.name for result in results], parse_math=False)
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.set_xlabel("speed as a share of a plain copy (more is faster)")
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(names), frameon=False)
    figure.savefig(path, dpi=110)
