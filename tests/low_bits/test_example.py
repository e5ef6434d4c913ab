"""The example that quantizes a checkpoint."""

import re
import runpy
import sys
from pathlib import Path

import torch

EXAMPLE = Path(__file__).parents[2] / "examples" / "quantize_checkpoint.py"


def test_a_small_checkpoint(tmp_path, monkeypatch, capsys):
    from safetensors.torch import load_file, save_file  # A GPU machine may lack it.

    torch.manual_seed(0)
    tensors = {
        "whole": torch.randn(128, 256).bfloat16(),
        "ragged": torch.randn(130, 71).bfloat16(),
        "bias": torch.randn(71),
    }
    save_file(tensors, source := tmp_path / "[red]model.safetensors")
    monkeypatch.setattr(sys, "argv", ["example", str(source), "--output", str(tmp_path)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    assert source.name in printed
    int4_error, float8_error = map(float, re.findall(r"([\d.]+)%", printed))
    assert 2 < float8_error < 3 < 9 < int4_error < 12
    written = load_file(tmp_path / "[red]model.int4.safetensors")
    assert (written["ragged"].shape, written["ragged_scale"].shape) == ((130, 36), (130, 2))
    assert torch.equal(written["bias"], tensors["bias"])
