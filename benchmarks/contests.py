"""Builds a contest from the way that each library writes an operation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import restride as rs

from .harness import OURS, Contest, random_array

Writer = Callable[[np.ndarray], Any]


def contest(expected: np.ndarray, ours: Callable[..., Any], **peers: Writer) -> Contest:
    """Each contender writes to its own plain NumPy array, as a caller's would be: not aligned."""

    def reusing(write: Writer) -> Callable[[], np.ndarray]:
        out = np.zeros(expected.shape, expected.dtype)

        def call() -> np.ndarray:
            write(out)
            return out

        return call

    def fresh_numpy() -> np.ndarray:
        out = np.empty(expected.shape, expected.dtype)
        peers["NumPy"](out)
        return out

    writers = {OURS: lambda out: ours(out=out), **peers}
    reused = {name: reusing(write) for name, write in writers.items()}
    return Contest(expected, reused, {OURS: ours, "NumPy": fresh_numpy})


def assignments(view: np.ndarray) -> dict[str, Writer]:
    """NumPy's and PyTorch's way to copy a view into a dense array of as many elements."""
    tensor = torch.from_numpy(view)
    return {
        "NumPy": lambda out: np.copyto(out.reshape(view.shape), view),
        "PyTorch": lambda out: torch.from_numpy(out).view(view.shape).copy_(tensor),
    }


def permutation(
    shape: Sequence[int],
    dtype: Any,
    axes: Sequence[int],
    opencv: Callable[[np.ndarray, np.ndarray], Any] | None = None,
) -> Contest:
    x = random_array(shape, dtype)
    peers = assignments(x.transpose(axes))
    if opencv:
        peers["OpenCV"] = lambda out: opencv(x, out)
    return contest(
        x.transpose(axes).copy(), lambda out=None: rs.transpose(x, axes, out=out), **peers
    )
