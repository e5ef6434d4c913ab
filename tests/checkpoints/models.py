"""Tiny checkpoints, which are written and read back through the formats' own libraries."""

import json
from pathlib import Path

import pytest
import torch

import restride as rs
from tests.files.libraries import everything_here

safetensors = pytest.importorskip("safetensors.torch")
convert = rs.checkpoints.convert


def randn(*shape, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(hash(shape) % 2**31)
    return torch.randn(shape, generator=generator).to(dtype)


def llama(hidden=64, dtype=torch.bfloat16):
    shapes = {
        "model.embed_tokens.weight": (50, hidden),
        "model.layers.0.input_layernorm.weight": (hidden,),
        "model.layers.0.self_attn.q_proj.weight": (hidden, hidden),
        "model.layers.0.self_attn.q_proj.bias": (hidden,),
        "model.layers.0.mlp.gate.weight": (4, hidden),
        "model.layers.0.mlp.up_proj.weight": (5 * hidden, hidden),
        "model.layers.0.mlp.down_proj.weight": (hidden, 5 * hidden),
        "lm_head.weight": (50, hidden),
    }
    return {name: randn(*shape, dtype=dtype) for name, shape in shapes.items()}


def save(folder, tensors, shards=1, **config):
    folder, names, homes = Path(folder), list(tensors), {}
    folder.mkdir(parents=True)
    for at in range(shards):
        suffix = f"-{at + 1:05}-of-{shards:05}" * (shards > 1)
        own = {name: tensors[name].contiguous() for name in names[at::shards]}
        safetensors.save_file(own, folder / f"model{suffix}.safetensors", {"format": "pt"})
        homes |= dict.fromkeys(own, f"model{suffix}.safetensors")
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def load(path):
    path = Path(path)
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    # The copy lets go of the file.
    return {n: t.clone() for file in files for n, t in safetensors.load_file(file).items()}


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def assert_same(got, expected):
    assert got.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (got[name].shape, got[name].dtype) == (tensor.shape, tensor.dtype), name
        ours, theirs = (t.contiguous().reshape(-1).view(torch.uint8) for t in (got[name], tensor))
        assert torch.equal(ours, theirs), name


def refusal(src, dst="out", **options):
    """The one line with which a call is refused. Nothing may have changed."""
    before = everything_here()
    with pytest.raises(rs.ValidationError) as caught:
        convert(src, dst, **options)
    assert everything_here() == before
    (line,) = str(caught.value).splitlines()
    return line
