"""Quantizes a safetensors checkpoint to int4 and to float8, and reads it back, beside PyTorch.

By default it downloads HuggingFaceTB/SmolLM2-135M-Instruct (269 MB) from Hugging Face. Each matrix
is stored with a tensor of scales, and the other tensors are stored as they are.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from rich.console import Console
from rich.progress import track
from rich.table import Table
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

import restride as rs

console = Console(markup=False, highlight=False)


class Format(NamedTuple):
    dtype: Any
    block: tuple[int, int]
    top: int

    @property
    def bits(self) -> rs.Bits | None:
        return self.dtype if isinstance(self.dtype, rs.Bits) else None


FORMATS = {
    "int4": Format(rs.Bits("int4"), (1, 64), 7),
    "float8": Format(torch.float8_e4m3fn, (128, 128), 448),
}


def encode(weight: Tensor, form: Format) -> tuple[Tensor, Tensor]:
    scale, _ = rs.calibrate(weight, form.dtype, block_size=form.block)
    return rs.quantize(weight, scale, dtype=form.dtype, block_size=form.block), scale


def decode(stored: Tensor, scale: Tensor, columns: int, form: Format) -> Tensor:
    count = columns if form.bits else None
    return rs.dequantize(stored, scale, bits=form.bits, count=count, block_size=form.block)


def in_blocks(x: Tensor, form: Format) -> Tensor:
    (rows, columns), (height, width) = x.shape, form.block
    if rows % height or columns % width:
        x = F.pad(x, (0, -columns % width, 0, -rows % height))
    return x.unflatten(1, (-1, width)).unflatten(0, (-1, height))


def encode_with_pytorch(weight: Tensor, form: Format) -> tuple[Tensor, Tensor]:
    (rows, columns), blocks = weight.shape, in_blocks(weight.float(), form)
    scale = blocks.abs().amax((1, 3), keepdim=True) / form.top
    scaled = (blocks / scale.masked_fill_(scale == 0, 1)).flatten(2).flatten(0, 1)[:rows]
    if form.bits:
        codes = scaled[:, : columns + columns % 2].round_().clamp_(-8, 7).to(torch.int8)
        stored = (codes[:, 0::2] & 15 | codes[:, 1::2] << 4).view(torch.uint8)
    else:
        stored = scaled[:, :columns].clamp_(-form.top, form.top).to(form.dtype).contiguous()
    return stored, scale[:, 0, :, 0]


def decode_with_pytorch(stored: Tensor, scale: Tensor, columns: int, form: Format) -> Tensor:
    if form.bits:
        pairs = stored.view(torch.int8)
        stored = torch.stack([pairs << 4 >> 4, pairs >> 4], -1).flatten(1)
    values = in_blocks(stored.float(), form).mul_(scale[:, None, :, None])
    return values.flatten(2).flatten(0, 1)[: len(stored), :columns]


def timed(seconds: Counter, key: str, function: Callable[..., Any], *arguments: Any) -> Any:
    start = time.perf_counter()
    result = function(*arguments)
    seconds[key] += time.perf_counter() - start
    return result


def require_same(ours: Tensor, theirs: Tensor, name: str) -> None:
    if not torch.equal(ours.view(torch.uint8), theirs.contiguous().view(torch.uint8)):
        raise SystemExit(f"restride and PyTorch differ on {name!r}")


def is_matrix(tensor: Tensor) -> bool:
    return tensor.ndim == 2 and tensor.is_floating_point() and tensor.numel() > 0


def convert(original: Any, path: Path, form: Format) -> list[str]:
    """Writes one format and reads it back. It gives a row of the table."""
    names, seconds, tensors = list(original.keys()), Counter(), {}
    for name in track(names, "Quantizing", console=console, transient=True):
        weight = tensors[name] = original.get_tensor(name).clone()  # The copy reads it from disk.
        if is_matrix(weight):
            tensors[name], tensors[f"{name}_scale"] = timed(seconds, "encode", encode, weight, form)
            theirs, _ = timed(seconds, "encode with PyTorch", encode_with_pytorch, weight, form)
            require_same(tensors[name], theirs, name)
    save_file(tensors, path)

    squared_error = squared_size = 0.0
    with safe_open(path, "pt") as written:
        for name in track(names, "Reading back", console=console, transient=True):
            if is_matrix(weight := original.get_tensor(name)):
                stored, scale = (written.get_tensor(key).clone() for key in (name, f"{name}_scale"))
                arguments = stored, scale, weight.shape[1], form
                back = timed(seconds, "decode", decode, *arguments)
                theirs = timed(seconds, "decode with PyTorch", decode_with_pytorch, *arguments)
                require_same(back, theirs, name)
                squared_error += back.sub_(weight).square_().sum().item()
                squared_size += weight.float().square().sum().item()
    return [
        f"{path.stat().st_size / 1e6:,.1f} MB",
        f"{(squared_error / (squared_size or 1)) ** 0.5:.1%}",
        *[
            f"{seconds[step + who]:.2f} s"
            for step in ("encode", "decode")
            for who in ("", " with PyTorch")
        ],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", type=Path, help="a .safetensors file of your own")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="to download"
    )
    parser.add_argument("--output", type=Path, help="a folder in which to keep the results")
    arguments = parser.parse_args()
    source = arguments.checkpoint
    if source is None:
        from huggingface_hub import hf_hub_download

        source = Path(hf_hub_download(arguments.model, "model.safetensors"))
    try:
        original = safe_open(source, "pt")
    except (OSError, SafetensorError) as error:
        raise SystemExit(f"{source} cannot be read as safetensors: {error}") from None

    table = Table("format", "size", "error", "encode", "in PyTorch", "decode", "in PyTorch")
    with original, tempfile.TemporaryDirectory() as temporary:
        folder = arguments.output or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for name, form in FORMATS.items():
            table.add_row(
                name, *convert(original, folder / f"{source.stem}.{name}.safetensors", form)
            )
    console.print(f"{source.name} has {source.stat().st_size / 1e6:,.1f} MB.", table)
    console.print("The error is relative, by root mean square. PyTorch gave the same bits.")


if __name__ == "__main__":
    main()
