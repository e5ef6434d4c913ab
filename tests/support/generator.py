"""Finds the source files that a generated function's bytes depend on, and compares the stock."""

import ast
import sys
from collections import defaultdict
from contextlib import contextmanager
from functools import cache, partial
from importlib.metadata import version
from importlib.util import resolve_name
from pathlib import Path

from . import internals

SAMPLES_EMITTED, SAMPLES_COMPILED = 12, 3


@contextmanager
def _noting_code(seen):
    def note(frame, event, _):
        if event == "call":
            seen.add((frame.f_globals.get("__name__", ""), frame.f_code))

    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)


@cache
def _sources_of_globals(module):
    """For each of a module's global names, the modules and names that its value is made from."""
    sources, own = defaultdict(list), sys.modules[module]
    for node in ast.parse(Path(own.__file__).read_text()).body:
        if isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), own.__package__)
            for alias in node.names:
                sources[alias.asname or alias.name].append((origin, alias.name))
        elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.ClassDef)):
            is_class = isinstance(node, ast.ClassDef)
            values = [getattr(part, "value", None) for part in (node.body if is_class else [node])]
            walks = [part for value in values if value for part in ast.walk(value)]
            used = [(module, part.id) for part in walks if isinstance(part, ast.Name)]
            names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
            stored = [part.id for part in names if isinstance(part.ctx, ast.Store)]
            for name in [node.name] if is_class else stored:
                sources[name] += used
    return sources


def _follow(module, name, seen):
    """Adds where a global comes from. A function counts only if it runs, which is noted apart."""
    if (module, name) in seen or not module.startswith("restride"):
        return
    value = getattr(sys.modules[module], name, None)
    if value is None or (callable(value) and not isinstance(value, type)):
        return
    if isinstance(value, type(sys)):
        seen.add((value.__name__, None))
        return
    seen.add((module, name))
    for source in _sources_of_globals(module).get(name, ()):
        _follow(*source, seen)


def files_behind(action):
    """restride's files whose code runs during `action()`, or whose constants that code names."""
    ran, used = set(), set()
    action()  # This imports what is needed.
    internals.clear_function_caches()
    with _noting_code(ran):
        action()
    ran = {(module, code) for module, code in ran if module.startswith("restride")}
    for module, code in ran:
        for name in code.co_names:
            _follow(module, name, used)
    modules = {module for module, _ in ran | used if module.startswith("restride")}
    return {sys.modules[module].__file__ for module in modules}


def _some_of_each(kinds, count):
    return [spec for alike in kinds.values() for spec in alike[:: max(len(alike) // count, 1)]]


def check_stock(target):
    """What is wrong with the stock. It leaves the process unable to run any call."""
    specs, cpu = internals.stocked_specs(target), internals.processor(target)
    stocked = partial(internals.stock.load, target)
    faults = [f"{name} is missing" for name in specs if not stocked(name)][:5]
    kinds = defaultdict(list)
    for spec in specs.values():
        kinds[type(spec), getattr(spec, "module", ""), getattr(spec, "function", "")].append(spec)

    # The package's build has its own environment, whose LLVM may give other bytes.
    if stocked("llvmlite").decode() == version("llvmlite"):
        for spec in _some_of_each(kinds, SAMPLES_COMPILED):
            if internals.machine_code(spec.emit(cpu), target) != stocked(repr(spec)):
                faults.append(f"{spec} differs from what is compiled now")

    samples = _some_of_each(kinds, SAMPLES_EMITTED) + internals.unstocked_specs()
    faults += [f"no sample of {kind}" for kind in internals.spec_types() - set(map(type, samples))]
    files = files_behind(lambda: [(repr(spec), spec.emit(cpu)) for spec in samples])
    files |= files_behind(lambda: internals.machine_code(samples[0].emit(cpu), target))
    assert len(files) > 20
    unhashed = files - {*internals.stock.generator_files(), *internals.files_that_decide_no_bytes()}
    return faults + [f"{path} is not in GENERATOR" for path in sorted(unhashed)]
