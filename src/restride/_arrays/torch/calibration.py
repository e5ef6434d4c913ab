"""Calibration in PyTorch's own operations, with the bits that `_ir/calibration.py` gives."""

import torch
from torch import Tensor

from restride._ir.calibration import (
    FLOAT32_MAX,
    LARGEST_POWER,
    NAN_SCALES,
    scale_limits,
    top_exponent,
)
from restride._ir.conversion import POWER_OF_TWO, Calibration
from restride._ir.view import Shape


def extremes(x: Tensor, axes: Shape, keeps_nan: bool, may_look: bool) -> tuple[Tensor, Tensor]:
    """For floats. With `may_look`, it removes NaN only once it has found one."""
    if not axes:  # PyTorch would take that for all of them.
        x, axes = x.unsqueeze(-1), (-1,)
    high = x.amax(axes) if keeps_nan or may_look else None
    if high is None or (not keeps_nan and high.isnan().any()):
        x = x.nan_to_num(0, torch.inf, -torch.inf)
        high = x.amax(axes)
    return x.amin(axes).float().clamp(max=0), high.float().clamp(min=0)


def calibrated(calibration: Calibration, low: Tensor, high: Tensor, dtype: torch.dtype) -> Tensor:
    """A zero point is left as a whole float32."""
    gives, is_symmetric, top, lowest, scale_dtype, _ = calibration
    span = torch.maximum(-low, high) if is_symmetric else high - low
    is_zero, is_infinite, is_nan = span == 0, span > FLOAT32_MAX, span.isnan()
    if scale_dtype == POWER_OF_TWO:
        codes = ((span.view(torch.int32) >> 23) - top_exponent(calibration)).clamp(min=0)
        codes = codes.masked_fill(is_infinite, LARGEST_POWER).masked_fill(is_zero, 127)
        return codes.masked_fill(is_nan, NAN_SCALES[POWER_OF_TWO]).to(torch.uint8).view(dtype)
    least, largest, has_infinity = scale_limits(scale_dtype)
    # A GPU would multiply by a number's reciprocal.
    scale = (span / span.new_full((), float(top))).clamp(least, largest).masked_fill(is_zero, 1)
    if has_infinity:
        scale = scale.masked_fill(is_infinite, torch.inf)
    # Filling gives the bits of `NAN_SCALES`. PyTorch cannot fill float8, but converts NaN to those.
    stored = getattr(torch, scale_dtype)
    scale = (scale if stored.itemsize == 1 else scale.to(stored)).masked_fill(is_nan, torch.nan)
    scale = scale.to(stored)
    if gives == "scale":
        return scale
    zero_point = (float(lowest) - low / scale.float()).round().nan_to_num(float(lowest))
    return zero_point.clamp(float(lowest), float(lowest + top))
