"""The weights with which a resized axis sums its source, as Pillow works them out in float64.

The formulas are written once, for NumPy and for generated code. `m` is NumPy, or an object with the
same few functions for a device's numbers.
"""

from math import factorial, pi
from typing import Any, NamedTuple

import numpy as np

from .view import NDArray


class Filter(NamedTuple):
    name: str
    support: float  # Its radius in source elements, unless it widens.
    widens: bool = True  # It is stretched by the factor by which an axis shrinks.


NEAREST = Filter("nearest", 0)
FILTERS = (
    *(Filter("box", 0.5), Filter("bilinear", 1), Filter("hamming", 1)),
    *(Filter("bicubic", 2), Filter("lanczos", 3)),
    *(Filter("bilinear", 1, False), Filter("bicubic", 2, False)),
)

FRACTION_BITS = 22  # Of the weights for uint8.
# Pillow finds the nearest element by adding up steps, so that ties fall as its rounding errors do.
# That takes time in proportion to the index, so a longer axis multiplies instead.
MAX_STEPPED = 1 << 18
_HAMMING = float(np.float32(0.54)), float(np.float32(0.46))


class Span(NamedTuple):
    """The source elements that one index of a resized axis sums. All four are floats."""

    start: Any
    count: Any
    center: Any
    step: Any  # The filter's argument changes by this much from one element to the next.


def span_of(m: Any, index: Any, size: Any, resized: Any, support: Any, widens: Any) -> Span:
    """`widens` is 1 or 0."""
    scale = size / resized
    width = m.maximum(scale * widens, 1.0)
    center, radius = (index + 0.5) * scale, support * width
    start = m.maximum(m.floor(center - radius + 0.5), 0.0)
    return Span(start, m.minimum(m.floor(center + radius + 0.5), size) - start, center, 1.0 / width)


def raw_weight(m: Any, filter_: Filter, place: Any, span: Span, size: Any) -> Any:
    """The weight of the source's element at `place`, before a span's are made to sum to 1."""
    x = (place - span.center + 0.5) * span.step
    distance = m.abs(x)
    if filter_.name == "box":
        return m.where(x > -0.5, m.where(x > 0.5, 0.0, 1.0), 0.0)
    if filter_.name == "bilinear":
        return m.maximum(1.0 - distance, 0.0)
    if filter_.name == "hamming":
        window = _HAMMING[0] + _HAMMING[1] * _sin_pi(m, distance + 0.5)
        return m.where(
            distance < 1.0, m.where(distance > 0.0, _sinc(m, distance) * window, 1.0), 0.0
        )
    if filter_.name == "lanczos":
        return m.where(distance < 3.0, _sinc(m, distance) * _sinc(m, distance / 3.0), 0.0)
    if filter_.widens:
        return _cubic(m, distance, -0.5)
    # PyTorch repeats the edge, so an element there has the weights of the two beyond it too.
    weight = _cubic(m, distance, -0.75)
    for is_edge, way in ((place < 0.5, -1.0), (place > size - 1.5, 1.0)):
        beyond = _cubic(m, m.abs(x + way), -0.75) + _cubic(m, m.abs(x + 2 * way), -0.75)
        weight = weight + m.where(is_edge, beyond, 0.0)
    return weight


def fixed_point(m: Any, weight: Any) -> Any:
    """A float that truncates to the weight for uint8."""
    return weight * float(1 << FRACTION_BITS) + m.where(weight < 0.0, -0.5, 0.5)


def _cubic(m: Any, x: Any, a: float) -> Any:
    near, far = ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0, (((x - 5.0) * x + 8.0) * x - 4.0) * a
    return m.where(x < 1.0, near, m.where(x < 2.0, far, 0.0))


def _sinc(m: Any, x: Any) -> Any:
    return m.where(x > 0.0, _sin_pi(m, x) / (x * pi), 1.0)


def _sin_pi(m: Any, x: Any) -> Any:
    """A series, since the sines of devices and libraries differ in their last bits."""
    turns = m.floor(x + 0.5)
    angle = (x - turns) * pi
    square, series = angle * angle, 1 / factorial(21)
    for power in range(19, 0, -2):
        series = 1 / factorial(power) - square * series
    return angle * series * (1.0 - 2.0 * (turns - 2.0 * m.floor(turns * 0.5)))


class Taps(NamedTuple):
    """For each term of a sum, and each index of a resized axis, a place and its weight.

    A sum with fewer terms than the longest has the place `size`, and the weight -0, for the rest.
    """

    places: NDArray
    weights: NDArray


def taps_of(size: int, resized: int, filter_: Filter, dtype: str, indices: range) -> Taps:
    """The weights have `dtype`, where int32 stands for fixed point."""
    index = np.arange(indices.start, indices.stop, indices.step, dtype=np.float64)
    if filter_ == NEAREST:
        centers = (index + 0.5) * (size / resized)
        if resized <= MAX_STEPPED:
            steps = np.full(resized, size / resized)
            steps[0] *= 0.5
            centers = steps.cumsum()[index.astype(np.intp)]
        places = np.minimum(centers.astype(np.intp), size - 1)[None]
        return Taps(places, np.ones(places.shape, dtype))
    span = span_of(np, index, float(size), float(resized), filter_.support, filter_.widens)
    terms = np.arange(span.count.max())[:, None]
    is_used = terms < span.count
    with np.errstate(all="ignore"):
        weights = np.where(is_used, raw_weight(np, filter_, span.start + terms, span, size), 0.0)
        total = weights.cumsum(0)[-1]  # Unlike `sum`, it adds in order.
        weights = np.where(total != 0, weights / total, weights)
        weights = np.where(is_used, fixed_point(np, weights) if dtype == "int32" else weights, -0.0)
        places = np.where(is_used, span.start + terms, size).astype(np.intp)
        return Taps(places, weights.astype(dtype))
