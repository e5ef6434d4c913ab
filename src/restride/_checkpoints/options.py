"""Reads the options of `rs.checkpoints.convert`."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from restride._files.budget import require_minimum
from restride._files.formats.adapter import listed
from restride._files.options import as_memory, path_of
from restride._support.arguments import as_dtype, as_integer, shown
from restride._support.errors import ValidationError, mismatch

from .floats import LEAST_NOT_FINITE
from .schemes import SCHEMES


class Options(NamedTuple):
    """As the caller gave them."""

    dtype: Any
    transpose: Any
    quantize: Any
    group_size: Any
    dequantize: Any
    skip: Any
    parts: Any
    axes: Any
    shard_size: Any
    memory: Any
    overwrite: Any
    progress: Any


def checked(options: Options, sources: int) -> Options:
    for name in ("dequantize", "overwrite"):
        if getattr(options, name) not in (True, False):
            raise mismatch(name, shown(getattr(options, name)), "True or False")
    if options.progress is not None and not callable(options.progress):
        expected = "a function of (done_bytes, total_bytes)"
        raise mismatch("progress", shown(options.progress), expected)
    dtype = "bfloat16" if options.dtype is None and options.dequantize else options.dtype
    options = options._replace(
        dtype=None if dtype is None else _as_float(dtype),
        transpose=_as_globs(options.transpose, "transpose"),
        skip=_as_globs(options.skip, "skip"),
        parts=None if options.parts is None else as_integer(options.parts, "parts", 1),
        axes=_as_axes(options.axes),
        shard_size=as_integer(as_memory(options.shard_size, "shard_size"), "shard_size", 1),
        memory=as_memory(options.memory),
    )
    require_minimum(options.memory, 1)
    if options.axes and not options.parts and sources == 1:
        raise ValidationError("axes splits or joins tensors; give parts, or several sources")
    if not options.axes and (options.parts or sources > 1):
        verb = "split" if options.parts else "join"
        raise ValidationError(f"axes is missing, which names the tensors to {verb} and their axis")
    return options._replace(group_size=_group_size(options))


def _as_float(value: Any) -> Any:
    name = as_dtype(value).name
    if name not in LEAST_NOT_FINITE:
        raise mismatch("dtype", name, f"one of {', '.join(LEAST_NOT_FINITE)}")
    return as_dtype(name)


def _group_size(options: Options) -> int | None:
    if options.quantize not in (None, *SCHEMES):
        raise mismatch("quantize", shown(options.quantize), f"one of {', '.join(SCHEMES)}")
    if options.skip and not options.quantize:
        raise mismatch("skip", "given", "none, as nothing is quantized")
    if options.group_size is None:
        return None
    if not options.quantize or SCHEMES[options.quantize].type != "int":
        raise mismatch("group_size", "given", "none, as only int4 and int8 have groups")
    size = as_integer(options.group_size, "group_size")
    if size < 1 and size != -1:
        raise mismatch("group_size", size, "a positive number, or -1 for a whole row")
    return size


def _as_globs(given: Any, argument: str) -> tuple[str, ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    globs = tuple(given) if is_list else () if given is None else (given,)
    if not all(isinstance(glob, str) for glob in globs):
        raise mismatch(argument, shown(given), "globs of tensor names, such as '*.c_attn.weight'")
    return globs


def _as_axes(given: Any) -> dict[str, int]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise mismatch("axes", shown(given), "a dict such as {'*o_proj.weight': 1}")
    return {glob: as_integer(given[glob], "an axis") for glob in _as_globs(given, "axes")}


def as_path(given: Any, argument: str) -> str:
    if not (path := path_of(given)) or "\0" in path:
        raise mismatch(argument, shown(given), "a path")
    return path


def matching(globs: Iterable[str], names: Iterable[str], argument: str) -> set[str]:
    names, found = list(names), set()
    for glob in globs:
        own = [name for name in names if name == glob or fnmatchcase(name, glob)]
        if not own:
            nearest_first = sorted(names, key=lambda name: glob.strip("*") not in name)
            raise ValidationError(
                f"{argument} has {glob!r}, which matches none of {listed(nearest_first)}"
            )
        found.update(own)
    return found
