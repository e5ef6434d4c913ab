"""Takes photographs through restride, checks each result, and times it beside NumPy or Pillow."""

import time
from collections.abc import Callable
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from PIL import Image
from rich.console import Console
from rich.table import Table
from skimage import data

import restride as rs

CALLS = 30
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Job(NamedTuple):
    name: str
    function: str
    ours: Callable[[], np.ndarray]
    with_numpy: Callable[[], np.ndarray]


def jobs() -> list[Job]:
    retina = data.retina()[:1408, :1408].copy()
    photos = [data.hubble_deep_field(), data.astronaut(), data.coffee(), data.chelsea(), retina]
    crops = [retina[at : at + 224, at : at + 224] for at in range(0, 1024, 64)]
    planes = [retina[..., channel].copy() for channel in range(3)]
    mirrored = data.hubble_deep_field()[36:836, 900:100:-1]
    # A 1 x 1 convolution as a matrix product: one row of 32 responses per pixel.
    filters = np.random.default_rng(0).standard_normal((3, 32), np.float32)
    responses = data.astronaut().reshape(-1, 3).astype(np.float32) @ filters
    gray = retina.mean(axis=2, dtype=np.float32)

    def model_input() -> np.ndarray:
        batch = np.stack(crops).transpose(0, 3, 1, 2).astype(np.float32, order="C")
        batch /= 255
        batch -= MEAN[:, None, None]
        batch /= STD[:, None, None]
        return batch

    def with_pillow() -> np.ndarray:
        small = [Image.fromarray(photo).resize((224, 224), Image.BICUBIC) for photo in photos]
        return (
            ((np.stack(small).astype(np.float32) / 255 - MEAN) / STD).transpose(0, 3, 1, 2).copy()
        )

    def letterbox(photo: np.ndarray) -> np.ndarray:
        x = np.pad(photo[:, :, ::-1], ((100, 100), (0, 0), (0, 0)), constant_values=114)
        return np.ascontiguousarray((x.astype(np.float32) / 255).transpose(2, 0, 1))

    return [
        Job(
            "5 photographs resized to a batch",
            "images.prepare",
            lambda: rs.images.prepare(photos, 224, method="bicubic", mean=MEAN, std=STD),
            with_pillow,
        ),
        Job(
            "a NumPy function, wrapped",
            "lazy",
            lambda: letterbox(rs.lazy(photos[0])),
            lambda: letterbox(photos[0]),
        ),
        Job(
            "16 crops to a model's input",
            "normalize",
            lambda: rs.normalize(crops, axes=(0, 3, 1, 2), divisor=255, mean=MEAN, std=STD, axis=1),
            model_input,
        ),
        Job(
            "patches for a transformer",
            "rearrange",
            lambda: rs.rearrange(retina, "(h p) (w q) c -> (h w) (c p q)", p=16, q=16),
            lambda: retina.reshape(88, 16, 88, 16, 3).transpose(0, 2, 4, 1, 3).reshape(-1, 768),
        ),
        Job(
            "channels first",
            "transpose",
            lambda: rs.transpose(retina, (2, 0, 1)),
            lambda: retina.transpose(2, 0, 1).copy(),
        ),
        Job(
            "flatten a mirrored crop",
            "reshape",
            lambda: rs.reshape(mirrored, (-1, 3)),
            lambda: mirrored.reshape(-1, 3),
        ),
        Job(
            "planes to pixels", "stack", lambda: rs.stack(planes, -1), lambda: np.stack(planes, -1)
        ),
        Job(
            "rows to feature maps",
            "col2im",
            lambda: rs.col2im(responses, (512, 512)),
            lambda: responses.T.copy().reshape(32, 512, 512),
        ),
        Job(
            "pack for a product",
            "transpose_1xw",
            lambda: rs.transpose_1xw(gray),
            lambda: gray.reshape(1408, -1, 4).swapaxes(0, 1).reshape(-1, 4 * 1408),
        ),
    ]


def timed(call: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    """The mean milliseconds of a call, with all that starting costs; and the last result."""
    start = time.perf_counter()
    for _ in range(CALLS):
        result = call()
    return 1000 * (time.perf_counter() - start) / CALLS, result


def main() -> None:
    caption = f"Milliseconds for each of the first {CALLS} calls, with default settings"
    table, leads = Table("job", "function", caption=caption), []
    for heading in ("restride", "NumPy", "faster", "bits"):
        table.add_column(heading, justify="right")
    for job in jobs():
        (ours, got), (numpy, expected) = timed(job.ours), timed(job.with_numpy)
        if (got.shape, got.tobytes()) != (expected.shape, expected.tobytes()):
            raise SystemExit(f"{job.function} differs from NumPy")
        leads.append(numpy / ours)
        row = f"{ours:.2f}", f"{numpy:.2f}", f"{leads[-1]:.1f}x", "same"
        table.add_row(job.name, job.function, *row)
    console = Console(markup=False, highlight=False)
    console.print(table)
    console.print(
        f"restride gave NumPy's results, about {geometric_mean(leads):.0f} times as fast."
    )


if __name__ == "__main__":
    main()
