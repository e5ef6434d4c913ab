"""Builds a contest from the way that each library writes an operation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

import restride as rs

from . import onednn
from .harness import OURS, Contest, random_array, route_of

Writer = Callable[[np.ndarray], Any]


def contest(expected: np.ndarray, ours: partial, **peers: Writer) -> Contest:
    """Each contender writes to its own plain NumPy array, as a caller's would be: not aligned."""

    def reusing(write: Writer) -> Callable[[], np.ndarray]:
        out = np.zeros(expected.shape, expected.dtype)

        def call() -> np.ndarray:
            write(out)
            return out

        return call

    def allocating(write: Writer) -> np.ndarray:
        out = np.empty(expected.shape, expected.dtype)
        write(out)
        return out

    writers = {OURS: lambda out: ours(out=out), **peers}
    reused = {name: reusing(write) for name, write in writers.items()}
    fresh = {OURS: ours} | {name: partial(allocating, write) for name, write in peers.items()}
    route = partial(route_of, ours.func, *ours.args, **ours.keywords)
    return Contest(expected, reused, fresh, route=route)


def compiled(function: Callable[..., torch.Tensor], *arrays: np.ndarray) -> dict[str, Writer]:
    """`torch.compile` of a function of these arrays, for their exact shapes."""
    tensors = [torch.from_numpy(array) for array in arrays]
    shape = function(*tensors).shape
    torch.compiler.reset()
    write = torch.compile(lambda out, *inputs: out.copy_(function(*inputs)), dynamic=False)
    return {"torch.compile": lambda out: write(torch.from_numpy(out).view(shape), *tensors)}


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
    with_compiler: bool = False,  # It takes several seconds for each case.
) -> Contest:
    x = onednn.make_movable(random_array(shape, dtype))
    peers = assignments(x.transpose(axes)) | onednn.reorder(x.transpose(axes))
    if with_compiler:
        peers |= compiled(lambda tensor: tensor.permute(axes), x)
    if opencv:
        peers["OpenCV"] = lambda out: opencv(x, out)
    return contest(x.transpose(axes).copy(), partial(rs.transpose, x, axes), **peers)
