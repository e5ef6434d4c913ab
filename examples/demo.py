"""Takes photographs through the five kernels, checks each result, and times it beside NumPy."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from skimage import data

import restride as rs


def best_time(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(kernel: Any, x: Any, with_numpy: Callable[[np.ndarray], Any]) -> list[str]:
    """`with_numpy` writes the same result to the array that it is given."""
    infos = [rs.TensorInfo.of(item) for item in x] if isinstance(x, list) else rs.TensorInfo.of(x)
    plan = kernel.configure(infos)  # A plan always runs generated code.
    result = plan.run(x)
    expected, spare = np.zeros_like(result), np.zeros_like(result)
    with_numpy(expected)
    if result.tobytes() != expected.tobytes():
        raise SystemExit(f"{kernel.name} differs from NumPy")
    ours = best_time(lambda: plan.run(x, out=result))
    numpy = best_time(lambda: with_numpy(expected))
    copy = best_time(lambda: np.copyto(spare, expected))
    speeds = [f"{result.nbytes / seconds / 1e9:.1f}" for seconds in (ours, numpy, copy)]
    return [kernel.name, *speeds, f"{numpy / ours:.1f}x", "same"]


def main() -> None:
    retina = data.retina()[:1408, :1408].copy()
    height, width, _ = retina.shape
    planes = [retina[..., channel].copy() for channel in range(3)]
    mirrored = data.hubble_deep_field()[36:836, 900:100:-1]
    # A 1 x 1 convolution as a matrix product: one row of 32 responses per pixel.
    filters = np.random.default_rng(0).standard_normal((3, 32), np.float32)
    responses = data.astronaut().reshape(-1, 3).astype(np.float32) @ filters
    gray = retina.mean(axis=2, dtype=np.float32)
    panels = gray.reshape(height, width // 4, 4).swapaxes(0, 1)

    def assigning(view: np.ndarray) -> Callable[[np.ndarray], None]:
        return lambda out: np.copyto(out.reshape(view.shape), view)

    kernels = rs.kernels
    jobs = {
        "HWC to CHW": (kernels.Transpose((2, 0, 1)), retina, assigning(retina.transpose(2, 0, 1))),
        "flatten a mirrored crop": (kernels.Reshape((-1, 3)), mirrored, assigning(mirrored)),
        "planes to pixels": (kernels.Stack(-1), planes, lambda out: np.stack(planes, -1, out=out)),
        "rows to feature maps": (kernels.Col2Im((512, 512)), responses, assigning(responses.T)),
        "pack for a product": (kernels.Transpose1xW(), gray, assigning(panels)),
    }
    table = Table("job", "kernel", caption="GB written per second; the copy uses one thread")
    for heading in ("restride", "NumPy", "copy", "lead", "bits"):
        table.add_column(heading, justify="right")
    for job, arguments in jobs.items():
        table.add_row(job, *compare(*arguments))
    console = Console(markup=False, highlight=False)
    console.print(table)
    console.print(kernels.Transpose((2, 0, 1)).configure(rs.TensorInfo.of(retina)).explain())


if __name__ == "__main__":
    main()
