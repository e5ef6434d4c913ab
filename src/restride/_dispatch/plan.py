"""A configured kernel."""

import sys
from collections.abc import Sequence
from typing import Any

from restride._api.tensor_info import TensorInfo, view_of
from restride._arrays.describe import as_sequence, describe, describe_list, runs_of
from restride._arrays.libraries import library_for
from restride._ir.arguments import shown
from restride._ir.operands import Arrays
from restride._ir.view import View
from restride._ir.window import Window
from restride._ops.operation import Operation
from restride._support.errors import Naming, mismatch

from .call import run, run_into_new
from .recipe import Recipe, build
from .recipe_cache import RECIPES
from .repeats import glance, remember, repeat
from .target import describe_target, overlaps

Source = TensorInfo | tuple[TensorInfo, ...]


def source_views(src: Source) -> tuple[View, ...]:
    if isinstance(src, TensorInfo):
        return (view_of(src),)
    return runs_of([(view_of(info), 1) for info in src])


class Plan:
    """A kernel compiled for given layouts on one device. `kernel.configure` makes one.

    It holds no array, and threads may share it.

    >>> x = np.arange(6, dtype="int8").reshape(2, 3)
    >>> plan = rs.kernels.Transpose().configure(rs.TensorInfo.of(x))
    >>> plan.dst.shape, plan.run(x).tolist()
    ((3, 2), [[0, 3], [1, 4], [2, 5]])
    """

    def __init__(
        self, name: str, op: Operation, src: Source, dst: Source, result: View, device: str
    ) -> None:
        self._name, self._op, self._src, self._dst, self._device = name, op, src, dst, device
        self._sources = source_views(src)
        self._recipe = build(op, self._sources, result, device)
        self._recipe.program.prepare()
        self._request = object()
        self._is_repeatable = (
            isinstance(src, TensorInfo)
            and isinstance(dst, TensorInfo)
            and (dst.offset, dst.nbytes) == result.room()
        )

    @property
    def src(self) -> Source:
        """The input's info, or a tuple of the inputs' infos."""
        return self._src

    @property
    def dst(self) -> Any:
        """The output's info, as given or as inferred. For `Unstack` it is a tuple of them."""
        return self._dst

    @property
    def device(self) -> str:
        """Where the plan runs."""
        return self._device

    @property
    def window(self) -> Window:
        """The whole output."""
        return Window(map(range, self._recipe.dst.shape))

    def __repr__(self) -> str:
        dst = self._recipe.dst
        return f"<Plan {self._name} to {dst.shape} {dst.dtype} on {self._device}>"

    def __deepcopy__(self, memo: Any) -> "Plan":
        return self

    def __reduce__(self) -> Any:
        """Code suits one process, so another configures the plan again."""
        return Plan, (self._name, self._op, self._src, self._dst, self._recipe.dst, self._device)

    def explain(self, assembly: bool = False) -> str:
        """The simplified loops, tiles, instruction set and threads; on request the code too."""
        return f"{self!r}\n{self._recipe.program.explain(assembly)}"

    def run(self, x: Any, *, out: Any = None, window: Window | None = None) -> Any:
        """Runs on arrays that match the infos. With `window`, writes only `out[window.slices]`."""
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_compiling():
            return torch.compiler.disable(self._run)(x, out, window)
        seen = glance(x, out) if window is None and self._is_repeatable else None
        if seen and (result := repeat(self._request, seen)) is not None:
            return result
        result = self._run(x, out, window)
        if seen:
            remember(self._request, seen, self._recipe)
        return result

    def _run(self, x: Any, out: Any, window: Window | None) -> Any:
        with Naming(self._name):
            if not isinstance(self._dst, TensorInfo):
                if out is not None or window is not None:
                    raise mismatch("out or window", "given", "neither, as the result is a tuple")
                return run(self._op, self._recipe, self._describe(x, self._recipe), None)
            target = None if out is None else describe_target(out, self._device)
            if target is not None and target.views[0] != self._recipe.dst:
                _require_layout(target.views[0], self._recipe.dst, "out")
            recipe = self._recipe if window is None else self._recipe_within(window)
            inputs = self._describe(x, recipe)
            if target is None:
                if window is not None:
                    raise mismatch("out", None, "an array, as a window is given")
                room = self._dst.offset, self._dst.nbytes
                return run_into_new(
                    recipe, inputs, inputs.library.allocate(recipe.dst, inputs, room)
                )
            if window is not None and overlaps(recipe, inputs, target):
                raise mismatch("out", "a view that overlaps an input", "none, as a window is given")
            run(self._op, recipe, inputs, target)
            return out

    def _recipe_within(self, window: object) -> Recipe:
        shape = self._recipe.dst.shape
        if not (
            isinstance(window, Window)
            and len(window.ranges) == len(shape)
            and all(r.step == 1 and r.stop <= n for r, n in zip(window.ranges, shape, strict=True))
        ):
            given = window if isinstance(window, Window) else shown(window)
            raise mismatch("window", given, f"a Window with steps of 1 inside {self.window}")
        dst = self._recipe.dst
        key = (window, self._op.key(), self._sources, dst, self._device)
        return RECIPES.get(key) or RECIPES.put(
            key, build(self._op, self._sources, dst, self._device, window=window.ranges)
        )

    def _describe(self, x: Any, recipe: Recipe) -> Arrays:
        if isinstance(self._src, TensorInfo):
            inputs = describe(x, "x")
            if inputs.views != self._sources:
                _require_layout(inputs.views[0], self._sources[0], "x")
        else:
            inputs = self._describe_list(as_sequence(x, "x"), self._src, recipe)
        if inputs.device != self._device:
            raise mismatch("the device of x", inputs.device, self._device)
        return inputs

    def _describe_list(
        self, items: Sequence[Any], infos: Sequence[TensorInfo], recipe: Recipe
    ) -> Arrays:
        if len(items) != len(infos):
            raise mismatch("the number of inputs", len(items), len(infos))
        present = [at for at, item in enumerate(items) if item is not None]
        if len(present) < len(items):
            for slot in sorted({slot for move in recipe.moves for slot in move.source_buffers()}):
                if items[slot - 1] is None:
                    raise mismatch(f"x[{slot - 1}]", None, "an array, as the window reads it")
        if not present:
            library = library_for(self._device)
            return Arrays(items, [0] * len(items), self._sources, self._device, library)
        given = describe_list(tuple([items[at] for at in present]), "x", present)
        if given.views == self._sources:
            return given
        layouts = (view.member() for view in given.views for _ in range(view.array_count))
        arrays, addresses = list(items), [0] * len(items)
        for at, layout, array, address in zip(
            present, layouts, given.items, given.addresses, strict=True
        ):
            _require_layout(layout, view_of(infos[at]), f"x[{at}]")
            arrays[at], addresses[at] = array, address
        return given._replace(items=arrays, addresses=addresses, views=self._sources)


def _require_layout(given: View, planned: View, name: str) -> None:
    if given.shape != planned.shape:
        raise mismatch(f"the shape of {name}", given.shape, planned.shape)
    if given.dtype != planned.dtype:
        raise mismatch(f"the dtype of {name}", given.dtype, planned.dtype)
    if not given.has_strides(planned.strides):
        raise mismatch(f"the stride tuple of {name}", given.strides, planned.strides)
