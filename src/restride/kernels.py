"""The operations as kernels, to validate, configure once and run many times."""

from ._api.kernel_classes import (
    Col2Im,
    Concat,
    Flip,
    Fold,
    Im2Col,
    Interleave4x4,
    Pad,
    Rearrange,
    Reshape,
    Stack,
    Tile,
    Transpose,
    Transpose1xW,
    Unfold,
    Unstack,
)

__all__ = [
    "Col2Im",
    "Concat",
    "Flip",
    "Fold",
    "Im2Col",
    "Interleave4x4",
    "Pad",
    "Rearrange",
    "Reshape",
    "Stack",
    "Tile",
    "Transpose",
    "Transpose1xW",
    "Unfold",
    "Unstack",
]
