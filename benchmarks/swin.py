"""Trains one Swin block, with einops' `rearrange` and with restride's, eager and compiled."""

import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import einops
import torch
from torch import Tensor, nn

import restride as rs


class SwinBlock(nn.Module):
    def __init__(self, rearrange: Callable[..., Tensor], channels: int = 96) -> None:
        super().__init__()
        self.rearrange = rearrange
        self.norms = nn.ModuleList([nn.LayerNorm(channels), nn.LayerNorm(channels)])
        self.qkv, self.project = nn.Linear(channels, 3 * channels), nn.Linear(channels, channels)
        self.mlp = nn.Sequential(
            nn.Linear(channels, 4 * channels), nn.GELU(), nn.Linear(4 * channels, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        rearrange, rows, columns = self.rearrange, x.shape[1] // 7, x.shape[2] // 7
        y = rearrange(self.norms[0](x), "b (h p) (w q) c -> (b h w) (p q) c", p=7, q=7)
        q, k, v = rearrange(self.qkv(y), "n t (k h d) -> k n h t d", k=3, h=3)
        y = rearrange((q @ k.mT / 32**0.5).softmax(-1) @ v, "n h t d -> n t (h d)")
        y = rearrange(self.project(y), "(b h w) (p q) c -> b (h p) (w q) c", h=rows, w=columns, p=7)
        x = x + y
        return x + self.mlp(self.norms[1](x))


def measure(rounds: int) -> Iterator[str]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(64 if device == "cuda" else 4, 56, 56, 96, device=device)
    for mode, prepare in [("eager", lambda m: m), ("compiled", torch.compile)]:
        blocks: list[Any] = []
        for rearrange in (einops.rearrange, rs.rearrange):
            torch.manual_seed(0)
            blocks.append(prepare(SwinBlock(rearrange).to(device)))

        def step(block: Any) -> float:
            start = time.perf_counter()
            block(x).square().mean().backward()
            if device == "cuda":
                torch.cuda.synchronize()
            return time.perf_counter() - start

        turns = [[step(block) for block in blocks] for _ in range(5 + 8 * rounds)][5:]
        for theirs, ours in zip(*(block.parameters() for block in blocks), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-3, atol=1e-4)
        theirs, ours = map(median, zip(*turns, strict=True))
        times = f"einops {theirs * 1e3:.1f} ms, restride {ours * 1e3:.1f} ms"
        yield f"A training step on {device}, {mode}: {times}, lead {theirs / ours:.2f}"
