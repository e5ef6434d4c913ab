"""One call of `rs.files`: check everything, then move the array into a draft of the result."""

import mmap
import os
import re
from contextlib import ExitStack
from typing import Any

import numpy as np

from restride._arrays.describe import describe
from restride._dispatch.plan import infer
from restride._ir.move import SRC, Loop
from restride._ir.overlap import as_numpy
from restride._ir.simplify import fuse
from restride._ir.view import View, dense_strides
from restride._ops.operation import UnaryOperation
from restride._support.arguments import as_dtype, as_integer, shown
from restride._support.errors import NotAnArrayError, mismatch

from . import formats
from .draft import draft_of, require_free_name
from .passes import BUFFERS, Progress, transfer
from .raw import Raw
from .stores import DenseFile, HostArray, ResultFile

MIN_MEMORY = 64 << 10
_SIZE = re.compile(
    r"\s*([0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+)\s*(?:([kmgt])(i?b?)|b?)\s*", re.IGNORECASE
)


def as_memory(memory: Any) -> int:
    """Bytes, or text. `GB` is a power of 1000; `GiB` and a bare `G` are powers of 1024."""
    if not isinstance(memory, str):
        whole = isinstance(memory, float) and memory.is_integer()
        return as_integer(int(memory) if whole else memory, "memory")
    parts = _SIZE.fullmatch(memory)
    if not parts:
        raise mismatch("memory", shown(memory), "a size such as '512MiB' or '2 GB'")
    base = 1000 if (parts[3] or "").lower() == "b" else 1024
    return int(float(parts[1]) * base ** " kmgt".index((parts[2] or " ").lower()))


def permute(
    op: UnaryOperation,
    src: Any,
    dst: Any,
    dtype: Any,
    memory: Any,
    overwrite: bool,
    progress: Progress | None,
) -> None:
    budget, path = as_memory(memory), _path_of(dst)
    if path is None:
        raise NotAnArrayError(f"dst is of type {type(dst).__name__}, expected a path or a Raw")
    if not os.path.basename(path):
        raise mismatch("dst", repr(path), "the name of a file")
    if isinstance(overwrite, (str, bytes)):  # "no" would count as true.
        raise mismatch("overwrite", shown(overwrite), "True or False")
    if progress is not None and not callable(progress):
        raise mismatch("progress", shown(progress), "a function of (done_bytes, total_bytes)")
    src_path, path = _path_of(src), os.path.realpath(path)
    with ExitStack() as stack:
        if src_path is None:
            given = describe(src, "src")
            if given.device != "cpu" or given.views[0].dtype.hasobject:
                raise mismatch(
                    "src", f"{given.views[0].dtype} on {given.device}", "plain data on the host"
                )
            view = given.views[0]
        else:
            file = stack.enter_context(formats.open_source(src_path))
            stored = (
                formats.read_raw(file, src) if isinstance(src, Raw) else formats.read_header(file)
            )
            view = _view_of(stored)
        result = infer(op, [view], None, "dst", None if dtype is None else as_dtype(dtype))
        least = max(MIN_MEMORY, BUFFERS * max(view.dtype.itemsize, result.dtype.itemsize))
        if budget < least:
            raise mismatch("memory", f"{budget:,} bytes", f"at least {least:,}")
        header = formats.header_for(dst, result.shape, result.dtype)
        _require_apart(src_path or getattr(src, "filename", None), path)
        require_free_name(path, overwrite)

        draft = stack.enter_context(draft_of(path, len(header) + result.nbytes, overwrite))
        draft.write(header)
        report = progress or (lambda done, total: None)
        report(0, result.nbytes)
        if not result.nbytes:
            return
        shape, strides = _fewest_axes(op, view, result)
        source: DenseFile | HostArray
        if src_path is None:
            array = as_numpy(View(shape, strides, view.dtype), given.addresses[0], given)
            source = HostArray(array.view(view.dtype), _shared_mapping(src))
        else:
            order = sorted(range(len(shape)), key=strides.__getitem__)
            source = DenseFile(file, stored.offset, shape, view.dtype, order)
        sink = ResultFile(draft, len(header), shape, result.dtype, range(len(shape))[::-1])
        transfer(source, sink, budget, os.path.dirname(path), report)


def _path_of(value: Any) -> str | None:
    path = value.path if isinstance(value, Raw) else value
    return (
        os.path.expanduser(os.fsdecode(path))
        if isinstance(path, (str, bytes, os.PathLike))
        else None
    )


def _view_of(stored: formats.Stored) -> View:
    step = -1 if stored.is_fortran else 1
    strides = dense_strides(stored.shape[::step], stored.dtype.itemsize)[::step]
    return View(stored.shape, strides, stored.dtype)


def _require_apart(src: Any, dst: str) -> None:
    if src and os.path.exists(src) and os.path.exists(dst) and os.path.samefile(src, dst):
        raise mismatch("dst", f"{dst!r}, the same file as src", "another file")


def _fewest_axes(
    op: UnaryOperation, src: View, dst: View
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The operation as a plain copy of a view of the source: that view's shape and strides."""
    (move,) = op.lower(src, dst)
    loops = fuse(loop for loop in move.loops if loop.extent > 1) or (Loop(1, (0, 0)),)
    return tuple(loop.extent for loop in loops), tuple(loop.strides[SRC] for loop in loops)


def _shared_mapping(src: Any) -> mmap.mmap | None:
    """A private map's changes would be lost with its pages."""
    if not isinstance(src, np.memmap) or src.mode == "c":
        return None
    owner: Any = src
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, mmap.mmap) else None
