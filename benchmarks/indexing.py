"""The Indexing suite: lookups, shuffles, shifts, repeats and padded batches.

Indices are uniformly random int64. Bytes count the output twice and the indices once. A peer may
have several forms, and the lead is over the fastest. NumPy's `take` runs in clip mode, since in
raise mode it fills a temporary first. restride checks every index.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import restride as rs

from .contests import Writer, contest
from .harness import Case, Contest

F32, F16, U8 = torch.float32, torch.float16, torch.uint8
Shape = tuple[int, ...]


class Work(NamedTuple):
    """One case's arrays, and the ways to do it. Those that take `out` have it as a keyword."""

    ours: Callable[..., Any]  # It takes `inputs`, as NumPy arrays or as tensors.
    inputs: tuple[Any, ...]
    line: Callable[[], Tensor]  # What a PyTorch user writes. It allocates its result.
    torch_forms: dict[str, Callable[..., Any]]
    with_numpy: Callable[..., Any]  # It takes `inputs` too.
    index_bytes: int = 0
    numpy_line: Callable[..., Any] | None = None  # For a line that may win although it allocates.


def _values(shape: Shape, dtype: torch.dtype, device: str) -> Tensor:
    if dtype.is_floating_point:
        return torch.rand(shape, device=device).to(dtype)
    return torch.randint(0, 256, shape, dtype=dtype, device=device)


def take(shape: Shape, dtype: torch.dtype, count: int, axis: int, device: str) -> Work:
    x, indices = _values(shape, dtype, device), torch.randint(shape[axis], (count,), device=device)
    spread = indices.view([count if at == axis else 1 for at in range(x.ndim)])
    spread = spread.expand(*shape[:axis], count, *shape[axis + 1 :])
    line = partial(torch.index_select, x, axis, indices)
    forms = {"PyTorch": line, "torch.gather": partial(torch.gather, x, axis, spread)}
    with_numpy = partial(np.take, axis=axis, mode="clip")
    return Work(partial(rs.take, axis=axis), (x, indices), line, forms, with_numpy, indices.nbytes)


def take_along(shape: Shape, dtype: torch.dtype, count: int, device: str) -> Work:
    x = _values(shape, dtype, device)
    indices = torch.randint(shape[1], (shape[0], count), device=device)
    line, starts = partial(torch.gather, x, 1, indices), np.arange(shape[0])[:, None] * shape[1]

    def with_numpy(x: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
        np.take(x, indices + starts, out=out, mode="clip")  # It beats `np.take_along_axis`.

    forms = {"PyTorch": line}
    return Work(rs.take_along_axis, (x, indices), line, forms, with_numpy, indices.nbytes)


def roll(shape: Shape, dtype: torch.dtype, shift: int, device: str) -> Work:
    x = _values(shape, dtype, device)
    halves = [(slice(shift), slice(-shift, None)), (slice(shift, None), slice(-shift))]

    def by_slices(x: Any, out: Any) -> None:
        for (rows, from_rows), (columns, from_columns) in product(halves, halves):
            out[:, rows, columns] = x[:, from_rows, from_columns]

    return Work(
        partial(rs.roll, shift=shift, axis=(1, 2)),
        (x,),
        partial(torch.roll, x, (shift, shift), (1, 2)),
        {"PyTorch": partial(by_slices, x)},
        by_slices,
    )


def repeat(shape: Shape, dtype: torch.dtype, count: int, device: str) -> Work:
    x = _values(shape, dtype, device)

    def by_broadcast(x: Any, out: Any) -> None:
        out.reshape(shape[0], shape[1], count, *shape[2:])[...] = x[:, :, None]

    return Work(
        partial(rs.repeat, repeats=count, axis=1),
        (x,),
        partial(torch.repeat_interleave, x, count, 1),
        {"PyTorch": partial(by_broadcast, x)},
        by_broadcast,
        numpy_line=partial(np.repeat, repeats=count, axis=1),
    )


def pad_stack(count: int, lengths: Shape, width: int, dtype: torch.dtype, device: str) -> Work:
    items = [_values((n, width), dtype, device) for n in torch.randint(*lengths, (count,)).tolist()]

    def by_loop(items: Sequence[Any], out: Any) -> None:
        for row, item in zip(out, items, strict=True):
            row[: len(item)], row[len(item) :] = item, 0

    line = partial(torch.nn.utils.rnn.pad_sequence, items, True)
    return Work(rs.pad_stack, (items,), line, {"PyTorch": partial(by_loop, items)}, by_loop)


# Each takes the device.
WORKLOADS = {
    "embedding_rows": partial(take, (50257, 768), F32, 16384, 0),
    "shuffle_rows": partial(take, (2_000_000, 8), F32, 2_000_000, 0),
    "pick_columns": partial(take, (200_000, 128), F32, 48, 1),
    "permute_channels": partial(take, (4096, 4096), F16, 4096, 1),
    "lookup_table": partial(take, (256,), F32, 8_000_000, 0),
    "top_k": partial(take_along, (8192, 1024), F32, 256),
    "swin_shift": partial(roll, (32, 56, 56, 96), F32, -3),
    "repeat_kv": partial(repeat, (4, 8, 2048, 128), F16, 4),
    "upsample_rows": partial(repeat, (2160, 1920, 3), U8, 2),
    "pad_sequences": partial(pad_stack, 64, (200, 1501), 80, F32),
}
OTHER_SIZES = {
    "embedding_rows, small": partial(take, (32000, 320), F16, 4000, 0),
    "embedding_rows, wide": partial(take, (8000, 5120), F16, 9001, 0),
    "shuffle_rows, small": partial(take, (60_000, 13), F32, 60_000, 0),
    "shuffle_rows, images": partial(take, (50_000, 784), U8, 50_000, 0),
    "pick_columns, small": partial(take, (20_000, 57), F32, 20, 1),
    "pick_columns, channels": partial(take, (4_000_000, 4), U8, 3, 1),
    "permute_channels, small": partial(take, (600, 1000), F32, 1000, 1),
    "permute_channels, wide": partial(take, (2048, 11008), U8, 11008, 1),
    "lookup_table, small": partial(take, (4096,), U8, 500_000, 0),
    "lookup_table, far": partial(take, (20_000_000,), F32, 3_000_000, 0),
    "top_k, small": partial(take_along, (1000, 500), F32, 100),
    "top_k, vocabulary": partial(take_along, (1024, 32000), F16, 2000),
    "swin_shift, small": partial(roll, (8, 14, 14, 384), F32, -3),
    "swin_shift, images": partial(roll, (16, 720, 1280, 3), U8, 101),
    "repeat_kv, small": partial(repeat, (1, 2, 1500, 64), F16, 7),
    "repeat_kv, long": partial(repeat, (2, 8, 8192, 128), F16, 4),
    "upsample_rows, small": partial(repeat, (480, 640, 3), U8, 3),
    "upsample_rows, samples": partial(repeat, (64, 48_000), F32, 4),
    "pad_sequences, small": partial(pad_stack, 16, (50, 400), 80, F32),
    "pad_sequences, many": partial(pad_stack, 256, (10, 300), 768, F16),
}


def works(other_sizes: bool, device: str) -> Iterator[tuple[str, Callable[[], Work]]]:
    def seeded(make: Callable[[str], Work]) -> Work:
        torch.manual_seed(0)
        return make(device)

    for name, make in (OTHER_SIZES if other_sizes else WORKLOADS).items():
        yield name, partial(seeded, make)


def _as_numpy(value: Any) -> Any:
    return list(map(_as_numpy, value)) if isinstance(value, list) else value.numpy()


def _into_tensor(form: Callable[..., Any]) -> Writer:
    return lambda out: form(out=torch.from_numpy(out))


def _contest(make: Callable[[], Work]) -> Contest:
    work = make()
    inputs, expected = _as_numpy(list(work.inputs)), work.line().numpy()
    peers = {name: _into_tensor(form) for name, form in work.torch_forms.items()}
    peers["NumPy"] = lambda out: work.with_numpy(*inputs, out=out)
    made = contest(expected, partial(work.ours, *inputs), **peers)
    if work.numpy_line:
        made.fresh["NumPy's line"] = partial(work.numpy_line, *inputs)
    return replace(made, input_bytes=expected.nbytes + work.index_bytes)


def cases(other_sizes: bool) -> list[Case]:
    return [Case(name, partial(_contest, make)) for name, make in works(other_sizes, "cpu")]
