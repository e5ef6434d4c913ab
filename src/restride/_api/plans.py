"""The public plan: a kernel that has been configured for given layouts."""

from collections.abc import Sequence
from typing import Any

from restride._arrays.describe import as_sequence, describe, describe_list, runs_of
from restride._arrays.libraries import library_for, library_of, tracing_compiler
from restride._dispatch import native, records
from restride._dispatch import plan as planning
from restride._dispatch.look import signature_of
from restride._dispatch.out import describe_out, overlaps
from restride._dispatch.run import plan_for, run
from restride._dispatch.serve import run_recognized
from restride._dispatch.state import STATE, Layout
from restride._ir.operands import Arrays
from restride._ir.view import NDArray, View
from restride._ir.window import Window
from restride._ops.operation import Arguments, Operation
from restride._support.arguments import shown
from restride._support.errors import Naming, mismatch

from .tensor_info import TensorInfo, view_of

Source = TensorInfo | tuple[TensorInfo, ...]


def source_views(src: Source) -> tuple[View, ...]:
    if isinstance(src, TensorInfo):
        return (view_of(src),)
    return runs_of([view_of(info)[:3] for info in src])


class Plan:
    """A kernel compiled for given layouts on one device. `kernel.configure` makes one.

    It holds no array, and threads may share it.

    >>> x = np.arange(6, dtype="int8").reshape(2, 3)
    >>> plan = rs.kernels.Transpose().configure(rs.TensorInfo.of(x))
    >>> plan.dst.shape, plan.run(x).tolist()
    ((3, 2), [[0, 3], [1, 4], [2, 5]])
    """

    def __init__(
        self,
        name: str,
        op: Operation,
        src: Source,
        dst: Source,
        result: View,
        device: str,
        indices: NDArray | None = None,
    ) -> None:
        self._name, self._op, self._src, self._dst, self._device = name, op, src, dst, device
        self._sources = source_views(src)
        self._plan = planning.build(op, self._sources, result, device)
        self._plan.executable.prepare()
        # Arrays that have once matched the infos are recognised under this token.
        self._token: Any = object()
        self._room = (dst.offset, dst.nbytes) if isinstance(dst, TensorInfo) else None
        self._indices = indices
        self._parameters = () if indices is None else (describe(indices, "indices"),)
        self._is_repeatable = indices is None and self._room in (None, result.member().room())
        is_short = device == "cpu" and indices is None and self._plan.executable.inline_call()
        if is_short or (device == "cpu" and isinstance(src, tuple)):
            native.load(library_for(device))

    @property
    def src(self) -> Source:
        """The input's info, or a tuple of the inputs' infos."""
        return self._src

    @property
    def dst(self) -> Any:
        """The output's info, as given or as inferred. For parts it is a tuple of them."""
        return self._dst

    @property
    def device(self) -> str:
        """Where the plan runs."""
        return self._device

    @property
    def window(self) -> Window:
        """The whole output."""
        return Window(map(range, self._plan.dst.shape))

    def __repr__(self) -> str:
        dst = self._plan.dst
        return f"<Plan {self._name} to {dst.shape} {dst.dtype} on {self._device}>"

    def __deepcopy__(self, memo: Any) -> "Plan":
        return self

    def __reduce__(self) -> Any:
        """Code suits one process, so another configures the plan again."""
        layouts = self._src, self._dst, self._plan.dst
        return Plan, (self._name, self._op, *layouts, self._device, self._indices)

    def explain(self, assembly: bool = False) -> str:
        """The simplified loops, tiles, instruction set and threads; on request the code too."""
        return f"{self!r}\n{self._plan.executable.explain(assembly)}"

    def run(self, x: Any, *, out: Any = None, window: Window | None = None) -> Any:
        """Runs on arrays that match the infos. With `window`, writes only `out[window.slices]`."""
        if compiler := tracing_compiler():
            return compiler.outside_graph(self._checked_run, x, out, window)
        if window is not None or not self._is_repeatable:
            return self._checked_run(x, out, window)
        first = x[0] if type(x) in (list, tuple) and x else x
        if enter := native.entry_for(first):
            result = enter(self._token, (), x, out, None, ())
            if result is not None:
                return result
        library = library_of(first)
        is_as_planned = (first is x) == isinstance(self._src, TensorInfo)
        may_repeat = is_as_planned and not library.is_recording()
        signature = signature_of(self._token, self._op, library, x, out, ()) if may_repeat else None
        if signature and (layout := STATE.layouts.get(signature.key)):
            given = Arguments(self._token, (), x, out, None, ())
            with Naming(self._name):
                if self._plan.is_generated:
                    records.offer_when_due(layout, library, signature, given, self._op)
                STATE.counts["planned"] += 1
                layout.runs += 1
                return run_recognized(self._plan, layout, library, signature, given, self._op)
        result = self._checked_run(x, out, None)
        if signature:
            layout = Layout(self._device)
            layout.plan = self._plan
            weight = self._plan.weight + len(signature.items) // 4
            STATE.remember(STATE.layouts, signature.key, layout, weight)
        return result

    def _checked_run(self, x: Any, out: Any, window: Window | None) -> Any:
        STATE.counts["examined"] += 1
        with Naming(self._name):
            if self._room is None and (out is not None or window is not None):
                raise mismatch("out or window", "given", "neither, as the result is a tuple")
            into = None if out is None else describe_out(out, self._device)
            if into is not None and into.views[0] != self._plan.dst:
                _require_layout(into.views[0], self._plan.dst, "out")
            plan = self._plan if window is None else self._plan_within(window)
            inputs = self._describe(x, plan)
            if into is None:
                if window is not None:
                    raise mismatch("out", None, "an array, as a window is given")
                return run(plan, inputs, None, self._parameters, self._room)
            if window is not None and overlaps(plan, inputs, into):
                raise mismatch("out", "a view that overlaps an input", "none, as a window is given")
            run(plan, inputs, into, self._parameters)
            return out

    def _plan_within(self, window: object) -> planning.Plan:
        dst = self._plan.dst
        if not (
            isinstance(window, Window)
            and len(window.ranges) == len(dst.shape)
            and all(
                r.step == 1 and r.stop <= n for r, n in zip(window.ranges, dst.shape, strict=True)
            )
        ):
            given = window if isinstance(window, Window) else shown(window)
            raise mismatch("window", given, f"a Window with steps of 1 inside {self.window}")
        return plan_for(self._op, self._sources, dst, self._device, window=window.ranges)

    def _describe(self, x: Any, plan: planning.Plan) -> Arrays:
        if isinstance(self._src, TensorInfo):
            inputs = describe(x, "x")
            if inputs.views != self._sources:
                _require_layout(inputs.views[0], self._sources[0], "x")
        else:
            inputs = self._describe_list(as_sequence(x, "x"), self._src, plan)
        if inputs.device != self._device:
            raise mismatch("the device of x", inputs.device, self._device)
        return inputs

    def _describe_list(
        self, items: Sequence[Any], infos: Sequence[TensorInfo], plan: planning.Plan
    ) -> Arrays:
        if len(items) != len(infos):
            raise mismatch("the number of inputs", len(items), len(infos))
        present = [at for at, item in enumerate(items) if item is not None]
        if len(present) < len(items):
            for buffer in sorted(
                {buffer for move in plan.moves for buffer in move.source_buffers()}
            ):
                if items[buffer - 1] is None:
                    raise mismatch(f"x[{buffer - 1}]", None, "an array, as the window reads it")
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
