"""Whole checkpoints against the usual scripts, as whole processes with an empty code cache.

It needs Linux, and free disk for three times the size. It downloads GPT-2 and SmolLM2-135M.
Sources are read from a cold page cache, and a run ends when its result is on the disk.
"""

import json
import os
import struct
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import safe_open

import restride as rs

from . import checkpoint_contenders as contenders
from .conversions import Run, whole_process

_ROW, _ROWS_AT_ONCE = 4096, 1024
# The tensors of one layer of a model with a billion weights, in the mixture that Q4_K_M has.
_GGUF_LAYER = {
    "attn_q": (2048, 2048, "Q4_K"),
    "attn_k": (512, 2048, "Q4_K"),
    "attn_v": (512, 2048, "Q6_K"),
    "attn_output": (2048, 2048, "Q4_K"),
    "ffn_gate": (8192, 2048, "Q4_K"),
    "ffn_up": (8192, 2048, "Q4_K"),
    "ffn_down": (2048, 8192, "Q6_K"),
}


def _download(model: str, folder: Path, _: int, **options: object) -> Path:
    from huggingface_hub import snapshot_download

    cached = snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    rs.checkpoints.convert(cached, folder / "in", **options)
    return folder / "in"


def _write_gguf(folder: Path, size: int) -> Path:
    """It has no vocabulary, which would cost the package some more seconds."""
    import gguf

    writer, rng = gguf.GGUFWriter(folder / "in.gguf", "llama"), np.random.default_rng(0)
    for name, (rows, columns, type_name) in _GGUF_LAYER.items():
        kind = gguf.GGMLQuantizationType[type_name]
        length, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(0, 256, (rows, columns // length, block_bytes), np.uint8)
        scales = blocks.view(np.float16)[..., slice(2) if type_name == "Q4_K" else slice(-1, None)]
        scales[...] = rng.uniform(1e-4, 1e-3, scales.shape)
        for layer in range(min(max(size >> 28, 1), 16)):
            writer.add_tensor(
                f"blk.{layer}.{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "in.gguf"


def _made_up_rows(part: int) -> torch.Tensor:
    return torch.linspace(-1, 1, _ROWS_AT_ONCE * _ROW).reshape(-1, _ROW) + part


def _write_large(folder: Path, size: int) -> Path:
    """One float32 tensor has a quarter of the size, and 24 share the rest."""
    unit = max(size // 32 // (4 * _ROW * _ROWS_AT_ONCE), 1)
    header, end = {}, 0
    for at, parts in enumerate([8 * unit, *[unit] * 24]):
        shape = [parts * _ROWS_AT_ONCE, _ROW]
        start, end = end, end + 4 * shape[0] * _ROW
        header[f"{at}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    (folder / "in").mkdir()
    with open(folder / "in/model.safetensors", "wb") as file:
        text = json.dumps(header).encode().ljust(4096)
        file.write(struct.pack("<Q", len(text)) + text)
        for entry in header.values():
            for part in range(entry["shape"][0] // _ROWS_AT_ONCE):
                file.write(_made_up_rows(part).numpy().data)
    return folder / "in"


def _slices(folder: Path) -> dict:
    files = [safe_open(path, "pt") for path in folder.glob("*.safetensors")]
    return {name: file.get_slice(name) for file in files for name in file.offset_keys()}


def _is_right(ours: Path, theirs: Path) -> bool:
    """A file copy's tensors have yet to be cast."""
    got, expected = _slices(ours), _slices(theirs)
    if got.keys() != expected.keys():
        return False
    for name, wanted in expected.items():
        for start in range(0, wanted.get_shape()[0], _ROWS_AT_ONCE):
            rows = slice(start, min(start + _ROWS_AT_ONCE, wanted.get_shape()[0]))
            part = wanted[rows]
            if not torch.equal(
                got[name][rows], part.bfloat16() if part.is_floating_point() else part
            ):
                return False
    return True


class _Case(NamedTuple):
    write: Callable[[Path, int], Path]
    options: str
    theirs: Callable[..., None]
    peer: str = "the PyTorch script"


_GPT2 = partial(_download, "openai-community/gpt2", shard_size="200MB")
_SMOL = partial(_download, "HuggingFaceTB/SmolLM2-135M-Instruct")
_CASES = {
    "GPT-2, cast and transposed": _Case(
        _GPT2, f"--dtype bfloat16 --transpose {contenders.CONV1D}", contenders.torch_cast
    ),
    "SmolLM2 to int4": _Case(_SMOL, "--quantize int4", contenders.torch_quantize),
    "SmolLM2 from int4": _Case(
        partial(_SMOL, quantize="int4"), "--dequantize", contenders.torch_dequantize
    ),
    "GGUF to bfloat16": _Case(_write_gguf, "--dequantize", contenders.gguf_package, "gguf"),
    "large, cast under 512 MiB": _Case(
        _write_large, "--dtype bfloat16 --memory 512MiB", contenders.file_copy, "a file copy"
    ),
}


def _turn(case: _Case, src: Path) -> tuple[Run, Run]:
    with tempfile.TemporaryDirectory(dir=src.parent) as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        os.environ["RESTRIDE_CACHE_DIR"] = os.path.join(folder, "code")
        runs = (
            whole_process(contenders.restride, src, ours, *case.options.split()),
            whole_process(case.theirs, src, theirs),
        )
        if not _is_right(ours, theirs):
            raise SystemExit(f"restride and {case.peer} differ")
    return runs


def measure(parent: Path, wanted: list[str], size: int, rounds: int) -> Iterator[str]:
    """The best of `rounds` turns. `size` is the large case's, and bounds the GGUF file's."""
    cases = {name: case for name, case in _CASES.items() if any(t in name for t in wanted)}
    if not cases:
        raise SystemExit(f"no case has such a name: {', '.join(_CASES)}")
    parent.mkdir(parents=True, exist_ok=True)
    for name, case in cases.items():
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            src = case.write(Path(folder), size)
            stored = sum(path.stat().st_size for path in [src, *src.glob("*")])
            turns = [_turn(case, src) for _ in range(rounds)]
        ours, theirs = map(min, zip(*turns, strict=True))
        yield (
            f"{name}, {stored >> 20:,} MiB: {theirs.seconds / ours.seconds:.2f}x; "
            f"restride {ours}; {case.peer} {theirs}"
        )
