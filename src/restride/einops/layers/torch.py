"""PyTorch layers, as in `einops.layers.torch`. `EinMix` and `Reduce` are einops' own."""

from typing import Any

from einops.layers import torch as _layers
from einops.layers.torch import EinMix, Reduce

from restride._api.einops import rearrange

__all__ = ["EinMix", "Rearrange", "Reduce"]


class Rearrange(_layers.Rearrange):
    """`restride.einops.rearrange` as a module.

    >>> import torch
    >>> Rearrange("b c h w -> b (h w c)")(torch.zeros(2, 3, 4, 5)).shape
    torch.Size([2, 60])
    """

    def forward(self, input: Any) -> Any:
        return rearrange(input, self.pattern, **self.axes_lengths)

    def __prepare_scriptable__(self) -> Any:
        """TorchScript gets einops' layer, whose code it can read."""
        return _layers.Rearrange(self.pattern, **self.axes_lengths)
