"""All that the tests know of restride's private modules, so a redesign changes only this file.

A function that changes something takes a `patch`: pytest's `monkeypatch`, or `FOR_GOOD` in a script
of its own. Importing this module loads nothing, so a script can still watch its first call. Every
private name is looked up when it is used, and one that has gone is an error.
"""

import re
import sys
import threading
from collections import Counter
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def _module(name):
    return import_module(f"restride.{name}")


def _place(path):
    """The object that holds `module:name` or `module:Class.name`, and the name."""
    module, _, dotted = path.partition(":")
    holder, (*classes, name) = _module(module), dotted.split(".")
    for part in classes:
        holder = getattr(holder, part)
    return holder, name


def _get(path):
    return getattr(*_place(path)) if ":" in path else _module(path)


def _set(patch, path, value):
    _get(path)
    patch.setattr(*_place(path), value)


def _wrap(patch, path, wrapper):
    """Puts `wrapper(original, *arguments)` in a function's place."""
    original = _get(path)
    _set(patch, path, lambda *given, **named: wrapper(original, *given, **named))


FOR_GOOD = SimpleNamespace(setattr=setattr, delitem=dict.__delitem__)
_COMPILER, _STRATEGY = "_backends.cpu.llvm.compiler", "_backends.cpu.schedule.strategy"
_FUNCTIONS, _PROCESSOR = "_backends.cpu.code.functions", "_backends.cpu.code.processor"
_STOCK, _ROUTE = "_backends.cpu.code.stock", "_dispatch.route"

# Components that have unit tests of their own. They are this module's attributes.
_COMPONENTS = {
    "code_cache": "_support.disk_cache",
    "thread_count": "_support.thread_count",
    "memory_limit": "_support.memory_limit",
    "as_dtype": "_support.arguments:as_dtype",
    "Conversion": "_ir.conversion:Conversion",
    "evaluate": "_ir.evaluate",
    "NamedTuple": "_support.named_tuple:NamedTuple",
    "replay": "_support.replay",
    "record_script": "_support.replay.script:record",
    "trial": "_backends.cpu.runtime.trial",
    "stock": _STOCK,
    "loader": "_backends.cpu.code.loader",
    "link": "_backends.cpu.llvm.link:link",
    "caches": "_backends.cpu.code.caches",
    "buffer_pool": "_arrays.numpy.pool",
    "host_memory": "_arrays.numpy.memory",
    "nvrtc": "_backends.gpu.device.nvrtc",
    "inline_launches": "_backends.gpu.device.inline_launches",
    "CompiledLaunch": "_backends.gpu.device.executable:CompiledLaunch",
    "MAX_INLINE_WORDS": "_ir.operands:MAX_INLINE_WORDS",
    "REFUSED": "_ir.operands:REFUSED",
    "simplify": "_ir.simplify:simplify",
    "partition": "_ir.clip:partition",
    "Kernel": "_api.kernel:Kernel",
}


def __getattr__(name):
    if name not in _COMPONENTS:
        raise AttributeError(name)
    return _get(_COMPONENTS[name])


# What calls remember


def _state():
    return _get("_dispatch.state:STATE")


def forget_plans():
    """Makes the dispatcher as a new one is, apart from its counts. Loaded code stays."""
    state, fresh = _state(), _get("_dispatch.state:Dispatcher")()
    state.forget()  # Others hold the caches, so those are emptied in place.
    for name in ("rent", "arrays_found", "started", "without_compiler"):
        setattr(state, name, getattr(fresh, name))
    assert vars(state) == vars(fresh) | {"counts": state.counts, "native_calls": state.native_calls}


def forget_code():
    """Forgets the plans and the code in memory. The stock and the cache on disk stay."""
    forget_plans()
    _get(f"{_FUNCTIONS}:_mapped").clear()
    _get("_backends.cpu.runtime.jobs:generate_again").cache_clear()


def remembered():
    """How many requests, layouts, plans and parameters are remembered."""
    state = _state()
    return sum(map(len, (state.requests, state.layouts, state.plans, state.parameters)))


def native_records():
    """How many calls the native entry knows."""
    return sum(record is not None for record in _state().records)


def mapped_functions():
    """How many functions stay in memory even if no plan holds them."""
    return len(_get(f"{_FUNCTIONS}:_mapped"))


def operation_names():
    """Those that are functions of `restride`. Other tests compare the routes of the rest."""
    kinds = _get("_ops.operation:KINDS").values()
    return sorted(
        {kind.name for kind in kinds if hasattr(kind, "name")} - {"compute", "slice", "prepare"}
    )


def forget_operation(class_name):
    del _get("_ops.operation:KINDS")[class_name]


# Routes


# The longest comes first.
_ROUTES = (
    "unexplained",
    "examined",
    "reference",
    "replayed",
    "planned",
    "line",
    "followed",
    "native",
)


def route_counts():
    """How many calls each route has served.

    "examined" checks the arguments and makes a plan, "replayed" makes one from that of another
    layout, and "planned" finds one in Python. "native" is served by the native entry. "line" is the
    array library's own, and "reference" is NumPy on the plan's moves, after the line has declined.
    "unexplained" is the same after the line has raised anything else, which is a bug.
    """
    counts = _state().counts + Counter(native=_state().native_calls[0])
    assert counts.keys() <= set(_ROUTES)
    return counts


def routes_of(call):
    """Makes `call()`, and counts the routes of restride's calls in it."""
    before = route_counts()
    call()
    return route_counts() - before


def generates(call):
    """Makes `call()`, and says whether generated code served it."""
    return route_of(call) in ("examined", "replayed", "planned", "native")


def route_of(call):
    """Makes `call()`, and names the longest route that any of restride's calls in it took."""
    return min(routes_of(call), key=_ROUTES.index)


def has_native_entry():
    return _get("_dispatch.native:IS_SUPPORTED")


def is_native_entry_loaded():
    return bool(_get("_dispatch.native:ENTRIES"))


def load_native_entry(example):
    """Loads it for the library of this array."""
    _get("_dispatch.native:load")(_get("_arrays.libraries:library_of")(example))


def disable_native_entry(patch):
    _set(patch, "_dispatch.native:IS_SUPPORTED", False)
    _set(patch, "_dispatch.native:numpy_entry", None)
    for holder in list(entries := _get("_dispatch.native:ENTRIES")):
        patch.delitem(entries, holder)


OBJECT_LAYOUTS = ["HEADER", "TUPLE_ITEMS", "BYTES_DATA", "IS_WRITEABLE", "NUMPY_ABI"]


def pretend_other_layout(patch, name):
    """The native entry expects this part of CPython's or NumPy's objects in another place."""
    path = f"_dispatch.native_code.objects:{name}"
    _set(patch, path, _get(path) - 8)


def simulate_time(patch, line=1.0, plan=0.1):
    """The dispatcher's clock moves only as routes run, by these nanoseconds for a byte of result.

    Each call costs two microseconds more. Returns the rates, which a test may change.
    """
    rates, own = SimpleNamespace(line=line, plan=plan), threading.local()

    def spend(route, function, *given):
        result = function(*given)
        parts = result if isinstance(result, (tuple, list)) else [result]
        own.time = clock() + 2000 + int(getattr(rates, route) * sum(part.nbytes for part in parts))
        return result

    def clock():
        return getattr(own, "time", 0)

    for module in ("call", "serve"):
        _set(patch, f"_dispatch.{module}:perf_counter_ns", clock)
    _wrap(patch, "_dispatch.serve:run", partial(spend, "plan"))
    wrap_lines(patch, partial(spend, "line"))
    return rates


def choice(size, *, is_repeat=False, has_line=True, is_followed=False, **facts):
    """The route of a transpose of `size` bytes, in a new dispatcher that knows only these facts.

    `layout`, `kind` and `state` each hold attributes to set. A route has a reason and a budget.
    """
    own, op = _module("_dispatch.state"), _get("_ops.transpose:Transpose")()
    parts = {"layout": own.Layout("cpu"), "kind": own.Kind(has_line), "state": own.Dispatcher()}
    for name, attributes in facts.items():
        for attribute, value in attributes.items():
            getattr(parts[name], attribute)
            setattr(parts[name], attribute, value)
    x = np.zeros((2, 2))
    request = own.Request(op, _get("_arrays.numpy.library:NUMPY"), x, None, parts["kind"])
    request.namespace = request.namespace if has_line else None
    given = _get("_ops.operation:Arguments")(type(op), (None,), x, None, None, ())
    fields = request, given, op, size, 1, parts["layout"], is_repeat, is_followed
    before = [repr(vars(part)) for part in parts.values()]
    route = _get(f"{_ROUTE}:choose")(_get("_dispatch.look:Sighting")(*fields), parts["state"])
    assert [repr(vars(part)) for part in parts.values()] == before
    assert route.reason in {*_get("_dispatch.explain:_REASONS"), "followed"}
    return route


def buy_at_once(patch):
    """In the default mode, every call pays for its plan, its code and the native entry."""
    _set(patch, "_dispatch.state:_FIRST_LEAST_SIZE", 0)
    for name in ("_SHARE", "_LIKELY_REPEATS", "_MARGIN"):
        _set(patch, f"{_ROUTE}:{name}", 1e12)
    for name in ("_ARRAYS_TO_LOAD", "_ARRAYS_TO_COMPILE"):
        _set(patch, f"_dispatch.records:{name}", 0)
    forget_plans()


def make_library_decline(patch):
    """The array library's own line takes no call, so NumPy runs the plan's moves."""

    def decline(*_):
        raise _get("_ops.namespace:DeclinedError")

    wrap_lines(patch, decline)


def wrap_lines(patch, wrapper):
    """Puts `wrapper(line, *arguments)` in the place of every line of every array library."""

    def replacing(initialize, request, *given):
        initialize(request, *given)
        request.eager = partial(wrapper, request.eager)

    _wrap(patch, "_dispatch.state:Request.__init__", replacing)
    forget_plans()


# Work that is done

# For each event: the function that does it, and what to note from its arguments and its result.
_EVENTS = {
    "compiled": (f"{_COMPILER}:compile_function", None),
    "loaded": (f"{_FUNCTIONS}:find", None),  # From the stock, the cache or the compiler.
    "built": ("_dispatch.serve:_planned_anew", None),  # A plan, with no help from a replay.
    "scheduled": ("_backends.cpu.runtime.executable:schedule", None),
    "resize planned": ("_backends.cpu.schedule.resample:cut_at", None),
    "cut": ("_ir.clip:partition", None),
    "moves planned": ("_dispatch.serve:_run_checked", lambda given, _: len(given[1].moves)),
    "generated moves run": (
        "_dispatch.serve:run",
        lambda given, _: len(given[0].moves) * given[0].is_generated,
    ),
    "threads used": ("_backends.cpu.runtime.pool:run", lambda given, _: given[2]),
    "job strategy": ("_backends.cpu.runtime.jobs:Setting.job", lambda given, _: given[2]),
    "ragged GPU text": ("_backends.gpu.launches.table:table_text", lambda _, text: text),
    "buffer offered": ("_arrays.numpy.pool:_Buffer.offer", lambda given, _: given[0].memory.nbytes),
}


def watch(patch, event):
    """A list that grows by one item at each such event. A test of its absence must first see it."""
    (path, detail), seen = _EVENTS[event], []

    def noting(original, *given, **named):
        result = original(*given, **named)
        seen.append(detail(given, result) if detail else event)
        return result

    _wrap(patch, path, noting)
    return seen


def watch_replays(patch):
    """As `watch`, for replayed layouts. Each is compared with planning it from the start."""
    plans = []

    def checking(find, *given):
        plan, by_force = find(*given), given[-1]
        if plan and not by_force and not plan.op.is_ragged:
            plans.append(plan)
            if len(plan.sources) == 1:
                build, budget = _get("_dispatch.plan:build"), _module("_support.budget")
                anew = budget.within(
                    budget.UNLIMITED, build, plan.op, plan.sources, plan.dst, "cpu"
                )
                assert plan._replace(executable=None) == anew._replace(executable=None)
                assert plan.executable._packed == anew.executable._packed
        return plan

    _wrap(patch, "_dispatch.classes:LayoutClass.plan", checking)
    return plans


def during_each_compilation(patch, action):
    """Calls `action` while LLVM is in use."""

    def compiling(original, *given):
        action()
        return original(*given)

    _wrap(patch, f"{_COMPILER}:_optimized", compiling)


def import_cpu_back_end():
    _module("_backends.cpu.runtime.executable")


def files_that_load_code():
    return [_module(name).__file__ for name in (_COMPILER, "_support.disk_cache")]


def files_that_load_stock():
    return [_module(name).__file__ for name in (_FUNCTIONS, _STOCK, "_backends.cpu.code.loader")]


def files_that_decide_no_bytes():
    """Making a function uses them, but only to reach an emitter, to fail, or for the scheduler."""
    names = ["_support.lazy_import", "_support.lock", "_support.errors", _FUNCTIONS]
    names += ["_backends.cpu.code.loader", "_backends.cpu.code.caches"]
    return [_module(name).__file__ for name in names]


_HEAVY_MODULES = {
    "llvmlite": ["llvmlite"],
    "emitters": [
        *[
            f"restride._backends.{name}"
            for name in ("cpu.kernels", "cpu.llvm", "convert", "low_bits")
        ],
        *("restride._dispatch.native_code.emitter", "restride._gemm.items"),
    ],
    "a GPU's back end": ["restride._backends.gpu", "pyopencl"],
}


def heavy_modules():
    """Those that have been imported, of the modules that a call with stocked code does not need."""
    root = Path(import_module("restride").__file__).parents[1]
    for name in (*_HEAVY_MODULES["emitters"], "restride._backends.gpu"):
        path = root / name.replace(".", "/")
        assert path.is_dir() or path.with_suffix(".py").is_file()
    return [group for group, names in _HEAVY_MODULES.items() if sys.modules.keys() & names]


def refuse_executable_memory(patch):
    _set(patch, "_backends.cpu.code.loader:_c_library", SimpleNamespace(mprotect=lambda *_: -1))


def processor_features():
    """The features that restride finds in this x86 processor, and all that it looks for."""
    own = _module("_backends.cpu.code.cpuid")
    return own.features_and_model()[0], set(own._FEATURES)


def forget_stock():
    """The stock's index is read again."""
    _get(f"{_STOCK}:_index").cache_clear()


def stocked_specs(target):
    """By name. It leaves the process unable to run any call."""
    return _get("_stock.build:wanted_specs")(target)


def unstocked_specs():
    """After `stocked_specs`: those of some calls of the kinds that the stock leaves out."""
    rs, specs, find = import_module("restride"), [], _get(f"{_FUNCTIONS}:find")
    _set(FOR_GOOD, f"{_FUNCTIONS}:find", lambda spec: specs.append(spec) or find(spec))
    x = np.zeros((30, 35, 77), "f4")
    rs.reshape(x[:, 1:, ::2].T, (34, 39, 30), out=np.zeros((34, 40, 31), "f4")[:, 1:, 1:])
    rs.concat([np.zeros((1024, 1024, channels), "u1") for channels in (3, 1)], -1)
    rs.fold(x[:, :4, :9], (4, 4), 2), rs.matmul(x[0], x[0].T)
    return specs


def spec_types():
    """Every class whose `emit` takes only a processor."""
    classes = [
        value
        for name, module in list(sys.modules.items())
        if name.startswith("restride.")
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "emit")
    ]
    return {own for own in classes if own.emit.__code__.co_varnames[:3] == ("self", "cpu")}


def clear_function_caches():
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("restride.") else ():
            if isinstance(value, type(cache(len))):
                value.cache_clear()


def hide_stock(patch):
    """No function is found in the stock."""
    _set(patch, f"{_STOCK}:load", lambda *_: None)


def pretend_other_generator(patch):
    """The code generator's source has changed since the stock and the cache were made."""
    changed = _get(f"{_STOCK}:generator_hash")() ^ 1
    _set(patch, f"{_STOCK}:generator_hash", lambda: changed)


def files_of_the_generator():
    return [Path(path) for path in _get(f"{_STOCK}:generator_files")()]


def files_that_emitters_import():
    """The emitters' and specs' own files, and each of ours that they take a name from."""
    package = Path(_get(f"{_STOCK}:PACKAGE"))
    places = "_backends/cpu/kernels/**/*", "_backends/cpu/specs/*", "_dispatch/native_code/*"
    places += "_backends/convert", "_backends/low_bits", "_backends/calibration", "_gemm/items"
    files = {path for place in places for path in package.glob(f"{place}.py")}
    for path in list(files):
        for dots, name in re.findall(r"^from (\.|restride\.)(\S+) import", path.read_text(), re.M):
            module = (path.parent if dots == "." else package) / name.replace(".", "/")
            files.add(module / "__init__.py" if module.is_dir() else module.with_suffix(".py"))
    # These two find and map code, whatever its bytes.
    return files - {package / f"_backends/cpu/code/{name}.py" for name in ("functions", "loader")}


def file_of_torch_operators():
    """The end of its path. The module is not imported."""
    return "operators.py"


def worker_count():
    return _get("_backends.cpu.runtime.pool:_workers").count


# Thresholds, and the processor

_SETTINGS = {
    "table_capacity": "_dispatch.state:CAPACITY",
    "mapped_functions": f"{_FUNCTIONS}:_MAX_FUNCTIONS",
    "bytes_per_thread": "_backends.cpu.tuning:BYTES_PER_THREAD",
    "stream_bytes": "_backends.cpu.tuning:STREAM_BYTES",
    "min_peeled_bytes": "_backends.cpu.tuning:MIN_PEELED_BYTES",
    "min_steady_blocks": "_backends.cpu.tuning:MIN_STEADY_BLOCKS",
    "min_joined_run": "_backends.cpu.tuning:MIN_JOINED_RUN_ACROSS_SOURCE",
    "trial_patience": "_backends.cpu.tuning:TRIAL_PATIENCE",
    "indexed_min_prefetched_span": "_backends.cpu.tuning:MIN_PREFETCHED_SPAN",
    "indexed_min_swept_source": "_backends.cpu.tuning:MIN_SWEPT_SOURCE",
    "ragged_min_unstaged_run": "_backends.cpu.tuning:MIN_UNSTAGED_TABLE_RUN",
    "low_bits_task_bytes": "_backends.cpu.tuning:GROUPED_BLOCK_BYTES",
    "low_bits_searched_row_bytes": "_backends.cpu.tuning:SEARCHED_ROW_BYTES",
    "low_bits_min_streamed_run": "_backends.cpu.tuning:MIN_STREAMED_UNPACKED_RUN",
    "matmul_buffer_bytes": "_gemm.matmul:BUFFER_BYTES",
    "matmul_depth": "_gemm.matmul:_MAX_DEPTH",
    "sweep_seconds": "_arrays.numpy.sweeper:SWEEP_SECONDS",
    "gpu_max_groups": "_backends.gpu.device.executable:MAX_GROUPS",
    "gpu_32_bit_limit": "_backends.gpu.source:_INT_LIMIT",
    "gpu_ragged_32_bit_limit": "_backends.gpu.launches.table:_WIDE_ROW",
    "opencl_max_threads": "_backends.gpu.device.opencl:_MAX_THREADS",
    "opencl_max_arrays": "_backends.gpu.device.opencl:_MAX_ARRAYS",
}


def tune(patch, **settings):
    """Moves thresholds, so that small arrays reach the code that is meant for large ones."""
    for name, value in settings.items():
        _set(patch, _SETTINGS[name], value)


def setting(name):
    return _get(_SETTINGS[name])


def set_convolution_block(patch, nbytes):
    _set(patch, "_gemm.convolution:BLOCK_BYTES", nbytes)
    _get("_gemm.convolution:_plan").cache_clear()


_STRATEGIES = {
    "source order": "_SOURCE_ORDER",
    "output order": "_OUTPUT_ORDER",
    "claimed": "_CLAIMED",
    "fetched": "_FETCHED",
    "staged": "_STAGED",
    "registers": "_STREAMED",
    "steady": "_STEADY",
}


def strategy_names():
    own = _module(_STRATEGY)
    found = {name for name, value in vars(own).items() if isinstance(value, own.Strategy)}
    assert found == set(_STRATEGIES.values())
    return list(_STRATEGIES)


def _strategy(name):
    return _get(f"{_STRATEGY}:{_STRATEGIES[name]}")


def force_strategy(patch, name):
    """Every move starts with this strategy."""
    chosen = _strategy(name)
    _set(patch, "_backends.cpu.runtime.executable:first_strategy", lambda *_: chosen)


def force_streaming(patch, name):
    """Every move that can stream does, whatever its size, and starts with this strategy."""
    chosen = _strategy(name)
    _set(patch, f"{_STRATEGY}:_first_streaming", lambda *_: chosen)
    tune(patch, stream_bytes=0, min_steady_blocks=0, min_joined_run=0)


def host():
    return _get(f"{_PROCESSOR}:host")()


def pretend_caches(patch, **sizes):
    """The sizes are `own` and `shared`, in bytes."""
    caches = _get("_backends.cpu.code.caches:Caches")(**sizes)
    _set(patch, f"{_PROCESSOR}:_host", host()._replace(caches=caches))


def pretend_xeon(patch, is_xeon):
    _set(patch, "_backends.cpu.code.processor:Processor.is_xeon", is_xeon)


def pretend_processor(patch, **fields):
    _set(patch, f"{_PROCESSOR}:_host", host()._replace(**fields))


def streaming_threshold(model, threads):
    return _get(f"{_STRATEGY}:stream_bytes")(host()._replace(model=model), threads)


def filling_runs_of_rivals(shape):
    """For a staged transpose of float32: the runs that each rival gets to fill the cache."""
    src = _dense(shape, "f4")
    moves = _lowered(_get("_ops.transpose:Transpose")(), src)
    own = _get("_backends.cpu.runtime.jobs:Setting")(moves, 40, 0, 1)
    return [rival.filling_runs for rival in own.rivals(_strategy("staged"), src.nbytes)]


# The pool of results


def is_result_pool_imported():
    return "restride._arrays.numpy.pool" in sys.modules


def result_pool():
    return _get("_arrays.numpy.memory:_pool")()


def buffers_in(pool):
    """Each buffer's memory, whether it is lent, and whether it has been offered to the system."""
    return [
        SimpleNamespace(memory=b.memory.obj, is_lent=b.watch() is not None, is_offered=b.is_offered)
        for b in pool._buffers.values()
    ]


def stop_sweeper(patch):
    """No thread offers idle buffers to the system."""
    _set(patch, "_arrays.numpy.sweeper:Sweeper.wake", lambda _: None)


# Moves


def _view(array):
    return _get("_ir.view:View")(array.shape, array.strides, array.dtype)


def _dense(shape, dtype):
    return _get("_ir.view:View").dense(shape, np.dtype(dtype))


def _lowered(op, src, dtype=None):
    return op.lower(src.in_buffer(1), _dense(op.infer(src.shape), dtype or src.dtype))


def plain_move(loops, itemsize, source_start=0):
    """Each loop is an extent and a pair of strides: the destination's and the source's."""
    move = _module("_ir.move")
    return move.Move(tuple(move.Loop(*loop) for loop in loops), (0, source_start), itemsize)


def reshaping_move(src, dst):
    (move,) = _get("_ops.reshape:Reshape")(dst.shape).lower(_view(src), _view(dst))
    return move


def indexed_move(x, indices, axis, mode, dtype):
    """A `mode` of None stands for `take_along_axis`."""
    take = _module("_ops.take")
    op = take.Take(axis, mode) if mode else take.TakeAlongAxis(axis)
    (move,) = _lowered(op.with_parameters([_view(indices)]), _view(x), dtype)
    return move


def hand_made_move(buffers, dst, src, steps=(), lookup=None):
    """Its operands are views of the arrays in `buffers`, and broadcast to the shape of `dst`.

    `src` is a NumPy scalar for a constant. A step is an operation and its parameter, in float32. A
    lookup is its indices, its mode, and its digits as pairs of an extent and a stride.
    """
    ir, conversions, view = _module("_ir.move"), _module("_ir.conversion"), _module("_ir.view")

    def placed(array):
        at = next(at for at, whole in enumerate(buffers) if np.may_share_memory(array, whole))
        origin = at * view.BUFFER + array.ctypes.data - buffers[at].ctypes.data
        return _view(np.broadcast_to(array, dst.shape))._replace(origin=origin)

    others, read = [placed(parameter) for _, parameter in steps], None
    if isinstance(src, np.generic):
        source, read = view.View(dst.shape, (0,) * dst.ndim, src.dtype), ir.Constant(src.tobytes())
    else:
        source = placed(src)
    if lookup:
        indices, mode, digits = lookup
        others.append(placed(indices))
        read = ir.Lookup(indices.dtype, mode, tuple(ir.Digit(*digit) for digit in digits))
    move = ir.Move.between(placed(dst), source, *others)._replace(read=read)
    line = tuple(conversions.Arithmetic(name, parameter=own.dtype) for name, own in steps)
    conversion = conversions.Conversion(src.dtype, dst.dtype, line) if line else move.conversion
    return move._replace(conversion=conversion)


def run_on_cpu(moves, buffers, generate=True):
    """Runs the moves in generated code or in the reference, and gives the explanation."""
    arrays, library = _get("_ir.operands:Arrays"), _get("_arrays.numpy.library:NUMPY")
    if generate:
        executable = _get("_dispatch.devices:compile_moves")(moves, "cpu", len(buffers), 1 << 40)
    else:
        executable = _get("_backends.reference:ReferenceExecutable")(moves)
    executable.run(*[arrays((a,), (a.ctypes.data,), (_view(a),), "cpu", library) for a in buffers])
    return executable.explain(False)


def first_low_bit_move(patch, call):
    moves = []

    def noting(schedule, move, *rest):
        moves.append(move)
        return schedule(move, *rest)

    _wrap(patch, "_backends.cpu.schedule.grouped:grouped_nest", noting)
    forget_plans()
    call()
    return moves[0]


def ragged_move(shapes, byte_strides, dtype, batch_shape, batch_dtype, halves_before=0):
    ragged, dst = _module("_ir.ragged"), _dense(batch_shape, batch_dtype)
    listed = ragged.RaggedList(shapes, byte_strides, 1, np.dtype(dtype))
    halves = (halves_before,) * len(shapes[0])
    return ragged.ragged_move(listed, dst, bytes(dst.dtype.itemsize), halves)


# Code for any instruction set


def processor(isa, is_windows=False):
    own = _module(_PROCESSOR)
    return own.Processor(own.INSTRUCTION_SETS[isa], is_windows)


def assembly(ir, isa):
    return _get(f"{_COMPILER}:assembly")(ir, processor(isa))


def machine_code(ir, isa, is_windows=False):
    return _get(f"{_COMPILER}:compile_function")(ir, processor(isa, is_windows))


def _microkernels(moves, isa):
    stores, target = _module("_backends.cpu.schedule.stores"), processor(isa)
    strategy = _get(f"{_STRATEGY}:first_strategy")(moves, 1, stores.traffic(moves), target, 1)
    nests = stores.schedule(moves, target, strategy, 0).nests
    return list(dict.fromkeys(pass_.microkernel for nest in nests for pass_ in nest.passes))


def plain_ir(loops, itemsize, isa):
    """The IR of the one microkernel of `plain_move`."""
    (kernel,) = _microkernels([plain_move(loops, itemsize, _get("_ir.view:BUFFER"))], isa)
    return kernel.emit(processor(isa))


def indexed_ir(move, isa):
    """The IR that moves the elements, and the IR that checks the indices."""
    move, target = _get("_ir.simplify:simplify")(move), processor(isa)
    check = _get("_backends.cpu.schedule.picking:check_nest")(move, move.read, target)
    kernels = _microkernels([move], isa)[0], check.passes[0].microkernel
    return [kernel.emit(target) for kernel in kernels]


def low_bit_ir(move, isa):
    return _microkernels([move], isa)[0].emit(processor(isa))


def converting_kernels(patch, calls, isa):
    """The converting microkernels of these calls, which are planned and not run.

    Each has its `ir`, its `formula`, whether it `streams`, and the `accesses` of its operands.
    """

    class Scheduled(Exception):
        """Ends a call before it compiles for the host."""

    def record(moves, *_):
        has_steps = any(move.conversion and move.conversion.parameters for move in moves)
        for stream_bytes in (1 << 40, 0) if has_steps else (1 << 40,):
            tune(patch, stream_bytes=stream_bytes)
            kernels.update(_microkernels(moves, isa))
        raise Scheduled

    kernels = set()
    _set(patch, "_dispatch.plan:compile_moves", record)
    forget_plans()
    for call in calls:
        try:
            call()
        except Scheduled:
            continue
        raise AssertionError(f"{call} was not planned")
    return [
        SimpleNamespace(
            ir=kernel.emit(processor(isa)),
            formula=next(
                word for word in ("quantize", "sum", "cast") if word in kernel.conversion.describe()
            ),
            streams=kernel.stream,
            accesses=set(kernel.accesses),
        )
        for kernel in kernels
        if isinstance(kernel, _get("_backends.cpu.specs.converting:ConvertKernel"))
    ]


def all_accesses():
    """Each way that an operand of a conversion can lie in memory."""
    access = _get("_backends.cpu.specs.converting:Access")
    return set(access) - {access.REVERSED}  # Only grouped moves read backwards.


# GPUs and other libraries


def _opencl_limits(*limits):
    opencl = _module("_backends.gpu.device.opencl")
    names = "threads", "shared_bytes", "arrays", "words"
    return opencl.Limits(opencl.OPENCL, **dict(zip(names, limits, strict=True)))


def _cuda_limits(capability=90):
    return _get("_backends.gpu.device.cuda:limits_for")(divmod(capability, 10))


def pretend_small_opencl_device(patch):
    """It has few threads, little shared memory, few arguments, and a grid of three groups."""
    small = _opencl_limits(32, 2048, 2, 28)
    _set(patch, "_backends.gpu.device.opencl:limits_for", lambda _: small)
    tune(patch, gpu_max_groups=3)


def _pretend_opencl_abilities(patch, *names):
    def able(limits_for, device):
        limits = limits_for(device)
        return limits._replace(abilities=limits.abilities | {*names})

    _wrap(patch, "_backends.gpu.device.opencl:limits_for", able)


def pretend_exact_opencl_division(patch):
    _pretend_opencl_abilities(patch, "exact division")


def pretend_opencl_lacks_float64(patch):
    def unable(limits_for, device):
        limits = limits_for(device)
        return limits._replace(abilities=limits.abilities - {"doubles"})

    _wrap(patch, "_backends.gpu.device.opencl:limits_for", unable)


def pretend_opencl_shares_like_cuda(patch):
    """OpenCL then gets the shared launches and the tables that CUDA does."""
    _pretend_opencl_abilities(patch, "indexed arguments", "barriers in branches")


def watch_cuda_texts(patch):
    """A set that gains the CUDA source of each launch that is planned for OpenCL."""
    texts = set()

    def both(schedule, moves, alignments, limits, *checks):
        texts.update(one.text for one in schedule(moves, alignments, _cuda_limits(), *checks))
        return schedule(moves, alignments, limits, *checks)

    _wrap(patch, "_backends.gpu.device.executable:schedule", both)
    return texts


def watch_gpu_launch_counts(patch):
    """A list that gains the number of launches of each call that is planned for OpenCL."""
    counts = []

    def counting(schedule, *given):
        counts.append(len(launches := schedule(*given)))
        return launches

    _wrap(patch, "_backends.gpu.device.executable:schedule", counting)
    return counts


def cuda_abilities(capability):
    return _cuda_limits(capability).abilities


def gpu_transpose(shape, dtype, axes=None, strides=None, alignments=None, cuda_capability=None):
    """The one kernel of a transpose, with its `summary` and its `text`. Nothing is allocated."""
    src = _dense(shape, dtype)
    src = src._replace(strides=strides or src.strides)
    moves = _lowered(_get("_ops.transpose:Transpose")(axes), src)
    (kernel,) = _get("_backends.gpu.schedule:schedule")(
        [_get("_ir.simplify:simplify")(move) for move in moves],
        alignments or (),
        _cuda_limits(cuda_capability) if cuda_capability else _opencl_limits(256, 32768, 16, 128),
    )
    return kernel


def cuda_launches(*moves, checks=False):
    return _get("_backends.gpu.schedule:schedule")(moves, (), _cuda_limits(), checks)


def numbered_move(dst, src, steps=(), parameters=(), constant=None, lookup=None):
    """Each operand is a buffer's number, a byte offset and a NumPy view that gives its layout.

    A step has the fields of `Arithmetic`, or is a dtype to cast to. `lookup` is an index operand,
    a mode, and the extent and stride of each digit.
    """
    ir, line, view = _module("_ir.move"), _module("_ir.conversion"), _get("_ir.view:View")
    operands = [dst, src, *parameters, *(lookup or ())[:1]]
    views = [view(a.shape, a.strides, a.dtype, at).in_buffer(n) for n, at, a in operands]
    move = ir.Move.between(*views)
    if steps:
        steps = [line.Arithmetic(*s) if type(s) is tuple else line.Cast(s) for s in steps]
        move = move._replace(conversion=line.Conversion(src[2].dtype, dst[2].dtype, tuple(steps)))
    if lookup:
        digits = tuple(ir.Digit(*digit) for digit in lookup[2])
        return move._replace(read=ir.Lookup(views[-1].dtype, lookup[1], digits))
    return move if constant is None else move._replace(read=ir.Constant(constant))


def run_moves(moves, device, *arrays):
    """Each array is one buffer, and the first is the output. Without a device, NumPy runs them."""
    operands = [_get("_arrays.describe:describe")(array, "array") for array in arrays]
    if device:
        executable = _get("_dispatch.devices:compile_moves")(moves, device, len(arrays), 1 << 30)
    else:
        executable = _get("_backends.reference:ReferenceExecutable")(moves)
    executable.run(*operands)


def indexed_cuda_texts(move):
    return [one.text for one in cuda_launches(move, checks=True)]


def low_bit_cuda_texts(move):
    return [one.text for one in cuda_launches(move)]


def cuda_upload_text():
    return _get("_backends.gpu.device.cuda:_UPLOAD")


def device_named(patch, name, count):
    """The full name of a device, on a machine with `count` of each kind."""
    _set(patch, "_dispatch.devices:_count", lambda _: count)
    return _get("_dispatch.devices:resolve_device")(name)


def hide_jax_layouts(patch):
    patch.setattr(_module("_arrays.jax.library"), "hasattr", lambda *_: False, False)
