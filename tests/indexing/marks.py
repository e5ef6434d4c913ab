"""Narrows the `device` fixture, since PoCL takes half a second to build each new kernel."""

import pytest


def on_devices(*names):
    """These routes, and CUDA where there is a GPU."""
    cuda = pytest.param("cuda", marks=pytest.mark.gpu)
    return pytest.mark.parametrize("device", [*names, cuda], indirect=True)
