"""The scripts that people write to convert a checkpoint. Each runs in a process of its own.

A contender imports only what it uses, since its time and its memory are the whole process's.
"""

import json
import os
import shutil
import sys
from pathlib import Path

CONV1D, GROUP = "*.c_*.weight", 64


def restride(src: Path, dst: Path, *options: str) -> None:
    from _restride_command import main

    sys.argv = ["restride", "checkpoint", str(src), str(dst), *options]
    main()


def file_copy(src: Path, dst: Path) -> None:
    shutil.copytree(src, dst)


def _by_shard(src: Path, dst: Path, change) -> None:
    from safetensors.torch import load_file, save_file

    shutil.copytree(src, dst, ignore=shutil.ignore_patterns("*.safetensors"))
    for path in src.glob("*.safetensors"):
        save_file(change(load_file(path)), dst / path.name, {"format": "pt"})


def torch_cast(src: Path, dst: Path) -> None:
    from fnmatch import fnmatchcase

    def cast(tensors: dict) -> dict:
        halved = ((name, tensor.bfloat16()) for name, tensor in tensors.items())
        return {n: t.T.contiguous() if fnmatchcase(n, CONV1D) else t for n, t in halved}

    _by_shard(src, dst, cast)


def torch_quantize(src: Path, dst: Path) -> None:
    import torch

    def quantize(tensors: dict) -> dict:
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            weight = tensors.pop(name)
            groups = weight.float().unflatten(1, (-1, GROUP))
            scale = (groups.abs().amax(2) / 7).to(weight.dtype)
            scale.masked_fill_(scale == 0, 1)
            codes = groups.div_(scale[..., None]).round_().clamp_(-8, 7).add_(8).byte().flatten(1)
            tensors[f"{name}_packed"] = (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.int32)
            tensors[f"{name}_scale"], tensors[f"{name}_shape"] = scale, torch.tensor(weight.shape)
        return tensors

    _by_shard(src, dst, quantize)


def torch_dequantize(src: Path, dst: Path) -> None:
    import torch

    def dequantize(tensors: dict) -> dict:
        for name in [n.removesuffix("_packed") for n in tensors if n.endswith("_packed")]:
            pairs, scale, _ = (tensors.pop(f"{name}_{own}") for own in ("packed", "scale", "shape"))
            pairs = pairs.view(torch.uint8)
            codes = torch.stack([pairs & 15, pairs >> 4], -1).view(torch.int8).sub_(8)
            tensors[name] = (codes.view(*scale.shape, -1) * scale[..., None]).flatten(1)
        return tensors

    _by_shard(src, dst, dequantize)
    config = json.loads((dst / "config.json").read_text())
    del config["quantization_config"]
    (dst / "config.json").write_text(json.dumps(config))


def gguf_package(src: Path, dst: Path) -> None:
    import gguf
    import torch
    from safetensors.torch import save_file

    tensors = {
        found.name: torch.from_numpy(gguf.dequantize(found.data, found.tensor_type)).bfloat16()
        for found in gguf.GGUFReader(src).tensors
    }
    dst.mkdir()
    save_file(tensors, dst / "model.safetensors")


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:4]), *sys.argv[4:])
    os.sync()
    with open("/proc/self/status") as status:
        print(status.read().partition("VmHWM:")[2].split()[0])
