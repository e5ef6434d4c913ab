"""Describes a call's arrays in full, and raises all of its errors."""

from collections.abc import Hashable
from typing import NamedTuple

from restride._arrays.describe import describe, describe_list, readable
from restride._arrays.library import as_items
from restride._ir.operands import Arrays
from restride._ir.view import View
from restride._ops.operation import Arguments, Operation
from restride._ops.parts import PartsOperation
from restride._support.arguments import as_dtype

from .out import describe_out
from .parameters import describe_parameters
from .parts import describe_parts
from .plan import infer
from .request import exact
from .state import Request


class Operands(NamedTuple):
    """A call that has passed all its checks."""

    op: Operation  # Its parameters are views.
    inputs: Arrays
    out: Arrays | None
    parameters: list[Arrays]
    dst: View
    needs_gradient: bool


def check(request: Request, op: Operation, given: Arguments) -> Operands:
    library, x, name = request.library, given.x, given.kind.input_name
    needs_gradient = given.out is None and library.needs_gradient(as_items(x))
    if needs_gradient:
        op.check_gradient()
        x = tuple(map(library.detached, x)) if type(x) is tuple else library.detached(x)
    inputs = describe_list(x, name) if type(x) is tuple else describe(x, name)
    out = None if given.out is None or op.gives_list else describe_out(given.out, inputs.device)
    parameters = describe_parameters(op, inputs.device)
    dtype = request.dtype
    if dtype is None and op.default_dtype:
        dtype = op.default_dtype if out is None else out.views[0].dtype
    with_views = op.with_parameters([parameter.views[0] for parameter in parameters])
    dst = infer(
        with_views,
        inputs.views,
        None if out is None else out.views[0],
        "out",
        None if dtype is None else as_dtype(dtype),
    )
    if given.out is not None and isinstance(op, PartsOperation):
        out = describe_parts(given.out, op.parts(inputs.views[0].shape, dst.dtype), inputs)
        with_views = op.into(out.views)
    op.check_values(dst.dtype.type.__name__, readable)
    return Operands(with_views, inputs, out, parameters, dst, needs_gradient)


def layout_key(request: Request, operands: Operands) -> Hashable:
    op, inputs, out, parameters, dst, needs_gradient = operands
    layouts = inputs.views, dst, exact(dst.dtype), *[given.views for given in parameters]
    parts = out.views if out and op.gives_list else None
    return request, *op.parameters(), layouts, parts, inputs.device, needs_gradient
