"""An entry of the result: the tensors that are written for one that is read."""

from collections.abc import Iterator
from math import lcm, prod

import numpy as np

from restride._files.boxes import Box, c_order, extents_of
from restride._ir.conversion import FLOAT32
from restride._ir.view import DType, NDArray, Shape
from restride._support.integers import ceil_div

from .dequantized import blocks_of
from .schemes import Scheme
from .tensors import Tensor
from .workspace import Workspace

# The error of quantizing is measured on the first of this many parts of each block.
_SAMPLED = 16
_LEAST_SAMPLE = 1 << 13  # Fewer elements would take longer, as no code is generated for them.
Blocks = Iterator[tuple[str, Box, NDArray]]


class Entry:
    """A tensor that is written as it is. `action` says what was done to get it."""

    def __init__(self, name: str, tensor: Tensor, action: str) -> None:
        self.name, self.tensor, self.action = name, tensor, action
        self.layouts: dict[str, tuple[Shape, DType]] = {name: (tensor.shape, tensor.dtype)}
        self.grain, self.cost = tensor.grain, tensor.cost + tensor.dtype.itemsize
        # Sums of squares: of the error and of the values, for each block that was measured.
        self.squares: list[tuple[float, float]] = []

    @property
    def nbytes(self) -> int:
        return sum(prod(shape) * dtype.itemsize for shape, dtype in self.layouts.values())

    @property
    def is_transposed(self) -> bool:
        return list(self.tensor.order) != list(c_order(len(self.tensor.shape)))

    def _values(self, box: Box, space: Workspace) -> NDArray:
        return space.dense(self.tensor.read(box, space), self.tensor.dtype)

    def blocks(self, box: Box, space: Workspace) -> Blocks:
        """The dense values to write for a box of the tensor, each with its name and its own box."""
        yield self.name, box, self._values(box, space)


class QuantizedEntry(Entry):
    def __init__(
        self, name: str, tensor: Tensor, action: str, scheme: Scheme, measures: bool
    ) -> None:
        super().__init__(name, tensor, action)
        self._scheme, self._measures = scheme, measures
        names = f"{name}_packed" if scheme.is_packed else name, f"{name}_scale"
        self.layouts = dict(zip(names, scheme.layouts(tensor.shape, tensor.dtype), strict=True))
        if scheme.is_packed:
            self.layouts[f"{name}_shape"] = (2,), np.dtype(np.int64)
        self.grain = lcm(scheme.height, tensor.grain[0]), tensor.shape[1]
        self.cost += 2 + 4 / prod(scheme.block(tensor.shape))

    def blocks(self, box: Box, space: Workspace) -> Blocks:
        weight, scheme = self._values(box, space), self._scheme
        codes, scale = scheme.encode(weight, self.tensor.dtype, space)
        codes_name, scale_name, *shape_name = self.layouts
        yield codes_name, (box[0], range(codes.shape[1])), codes
        yield scale_name, blocks_of(box, scheme.block(extents_of(box))), scale
        if shape_name and not box[0].start:
            yield shape_name[0], (range(2),), np.array(self.tensor.shape, np.int64)
        if self._measures:
            self._measure(weight, codes, scale, space)

    def _measure(self, weight: NDArray, codes: NDArray, scale: NDArray, space: Workspace) -> None:
        least = ceil_div(_LEAST_SAMPLE, weight.shape[1])
        rows = min(max(ceil_div(len(weight), _SAMPLED), least), len(weight))
        exact = space.dense(weight[:rows], FLOAT32)
        scale = scale[: ceil_div(rows, self._scheme.height)]
        error = self._scheme.decode(codes[:rows], scale, space.empty(exact.shape, FLOAT32))
        error -= exact
        # Unlike a dot product, `einsum` wakes no threads of the linear algebra library.
        first, second = (float(np.einsum("ij,ij", own, own)) for own in (error, exact))
        self.squares.append((first * len(weight) / rows, second * len(weight) / rows))
