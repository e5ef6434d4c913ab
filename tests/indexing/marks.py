"""Keeps these tests short. Most examples compile a new kernel, which takes PoCL half a second."""

import pytest
from hypothesis import settings

fewer_examples = settings(max_examples=max(settings().max_examples // 2, 2))


def on_devices(*names):
    """These routes, and CUDA where there is a GPU."""
    cuda = pytest.param("cuda", marks=pytest.mark.gpu)
    return pytest.mark.parametrize("device", [*names, cuda], indirect=True)
