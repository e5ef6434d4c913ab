"""The samples of `pad_stack`. They need no PyTorch, so they also run under Arm emulation."""

from tests.support.ragged import check_samples


def test_samples(device):
    check_samples(device)
