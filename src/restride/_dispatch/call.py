"""One call of a public function: find its recipe, get an output, run."""

from collections.abc import Sequence
from typing import Any

from restride._arrays.describe import describe, join
from restride._ir.arguments import as_dtype
from restride._ir.operands import Arrays
from restride._ir.view import dense_strides
from restride._ops.operation import Operation
from restride._ops.transpose import Copy

from .checking import IS_CHECKING
from .recipe import Recipe, build, infer
from .recipe_cache import RECIPES
from .references import move_references
from .target import describe_target, meets, overlaps


def call(
    op: Operation,
    inputs: Arrays,
    out: Any = None,
    dtype: Any = None,
    parameters: Sequence[Arrays] = (),
) -> Any:
    return call_for_recipe(op, inputs, out, dtype, parameters)[0]


def call_for_recipe(
    op: Operation, inputs: Arrays, out: Any, dtype: Any, parameters: Sequence[Arrays] = ()
) -> tuple[Any, Recipe | None]:
    """The result, and its recipe if an earlier call had that too."""
    target = None if out is None else describe_target(out, inputs.device)
    dst = None if target is None else target.views[0]
    dtype = None if dtype is None else as_dtype(dtype)
    if IS_CHECKING.get():
        infer(op, inputs.views, dst, "out", dtype)
        return (), None
    key = (op.key(), inputs.views, dst, dtype is None or (dtype,), inputs.device)
    recipe = RECIPES.get(key)
    is_known = recipe is not None
    if recipe is None:
        dst = infer(op, inputs.views, dst, "out", dtype)
        if dst.dtype.hasobject:
            result = move_references(op, inputs, dst, call)
            if target is not None:
                target.items[0][...] = result
                return out, None
            return result.copy("F") if op.in_fortran_order else result, None
        if op.in_fortran_order and target is None:
            dst = dst._replace(strides=dense_strides(dst.shape[::-1], dst.dtype.itemsize)[::-1])
        views = [parameter.views[0] for parameter in parameters]
        recipe = build(op, inputs.views, dst, inputs.device, views, allow_numpy=True)
        RECIPES.put(key, recipe)
    recipe = _with_dtype_of(inputs, recipe)
    result = run(op, recipe, inputs, target, parameters)
    return result if out is None else out, recipe if is_known else None


def _with_dtype_of(inputs: Arrays, recipe: Recipe) -> Recipe:
    """Equal dtypes share a recipe, but may differ in their metadata."""
    dst, dtype = recipe.dst, inputs.views[0].dtype
    if dst.dtype is dtype or dst.dtype != dtype:
        return recipe
    return recipe._replace(dst=dst._replace(dtype=dtype))


def run(
    op: Operation,
    recipe: Recipe,
    inputs: Arrays,
    target: Arrays | None,
    parameters: Sequence[Arrays] = (),
) -> Any:
    """Runs a recipe, into a new array if there is no target, and gives that array."""
    if target is None:
        if op.gives_list:
            return _run_into_list(recipe, inputs)
        return run_into_new(recipe, inputs, inputs.library.allocate(recipe.dst, inputs), parameters)
    if overlaps(recipe, inputs, target) or (
        parameters and any(meets(p, target) for p in parameters)
    ):
        apart = call(op, inputs, None, recipe.dst.dtype, parameters)
        return call(Copy(), describe(apart, "x"), target.items[0])
    target.library.written(target.items[0])
    recipe.program.run(target, inputs, *parameters)
    return target.items[0]


def run_into_new(
    recipe: Recipe, inputs: Arrays, result: Arrays, parameters: Sequence[Arrays] = ()
) -> Any:
    recipe.program.run(result, inputs, *parameters)
    return inputs.library.deliver(result, inputs)


def _run_into_list(recipe: Recipe, inputs: Arrays) -> tuple[Any, ...]:
    member = recipe.dst.member()
    results = [inputs.library.allocate(member, inputs) for _ in range(recipe.dst.shape[0])]
    if results:
        recipe.program.run(join(results, "the result"), inputs)
    return tuple([inputs.library.deliver(result, inputs) for result in results])
