"""Applies the options in their order: dequantize, join, transpose, split, and quantize or cast."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from restride._support.arguments import resolve_axis
from restride._support.errors import ValidationError, mismatch

from .entries import Entry, QuantizedEntry
from .floats import LEAST_NOT_FINITE
from .layouts import is_of_activations, quantized_weights
from .linear_layers import ignored_modules, linear_weights
from .options import Options, matching
from .schemes import SCHEMES
from .sources import Checkpoint
from .tensors import Cast, Joined, Part, Repeated, Stored, Swapped, Tensor, replaced


class Pending(NamedTuple):
    """A tensor on its way. `size` is what it takes in the source."""

    tensor: Tensor
    size: int
    actions: tuple[str, ...] = ()
    is_quantized: bool = False  # It holds codes or scales, which no option may change.

    def after(self, action: str, tensor: Tensor) -> "Pending":
        return self._replace(tensor=tensor, actions=(*self.actions, action))


class Changed(NamedTuple):
    parts: list[list[Entry]]
    sizes: dict[str, int]  # What each entry takes in the source.
    settings: dict[str, Any]


def changed(sources: Sequence[Checkpoint], options: Options, measures: bool) -> Changed:
    each = [_pending(source, options) for source in sources]
    axes = _axes(each[0], options)
    pending = _joined(each, axes) if len(each) > 1 else each[0]
    transposed = _selected(options.transpose, pending, "transpose")
    for name in sorted(transposed):
        if len(pending[name].tensor.shape) < 2:
            raise ValidationError(f"transpose matches {name!r}, which has fewer than two axes")
        pending[name] = pending[name].after("transpose", Swapped(pending[name].tensor))
    count = options.parts or 1
    parts = [_part(pending, axes, at, count) for at in range(count)] if count > 1 else [pending]
    sizes = {name: item.size for name, item in pending.items()}
    if not options.quantize:
        settings = {} if options.dequantize else sources[0].settings
        return Changed([[_cast(*at, options) for at in p.items()] for p in parts], sizes, settings)

    tensors = {name: item.tensor for name, item in pending.items()}
    weights = linear_weights(tensors, matching(options.skip, pending, "skip"), transposed)
    chosen = {name: parts[0][name].tensor for name in weights}
    scheme = SCHEMES[options.quantize].fitted(chosen, options.group_size)
    block = scheme.block((0, 0))
    how = "blocks of {} x {}".format(*block) if block[0] > 1 else f"groups of {block[1]}"
    action = f"quantize to {options.quantize} in {how if block[1] else 'whole rows'}"

    def entry(name: str, item: Pending) -> Entry:
        if name not in chosen:
            return _cast(name, item, options)
        actions = ", ".join((*item.actions, action))
        return QuantizedEntry(name, item.tensor, actions, scheme, measures)

    left = [n for n, t in tensors.items() if len(t.shape) == 2 and n not in chosen]
    settings = scheme.settings(ignored_modules([n for n in left if n.endswith(".weight")], chosen))
    return Changed([[entry(*at) for at in part.items()] for part in parts], sizes, settings)


def _pending(source: Checkpoint, options: Options) -> dict[str, Pending]:
    """A source's tensors, which are dequantized if that is asked for."""
    if source.is_gguf:
        return {name: _of_gguf(name, tensor, options) for name, tensor in source.tensors.items()}
    pending = {name: Pending(tensor, tensor.nbytes) for name, tensor in source.tensors.items()}
    if options.dtype is None and not (options.quantize or options.transpose or options.axes):
        return pending  # Any layout can be sharded anew.
    found = quantized_weights(source.tensors, source.settings)
    is_quantized = bool(found or source.settings)
    narrow = [name for name, own in source.tensors.items() if own.dtype.name.startswith("float8")]
    if options.quantize and not options.dequantize and (is_quantized or narrow):
        how = found[0].layout.name if found else source.settings.get("quant_method", "float8")
        raise ValidationError(f"src is already quantized ({how}); give dequantize too")
    if options.dequantize and not found and not narrow:
        raise ValidationError("dequantize is given, but src has no quantized weight")
    others = [name for name in pending if is_quantized and is_of_activations(name)]
    for name in [*others, *(name for weight in found for name in weight.names.values())]:
        pending[name] = pending[name]._replace(is_quantized=True)
    if not options.dequantize:
        return pending
    for name in pending:
        # AWQ divides some activations by these, and multiplies the next weight to make up for it.
        if found and name.endswith(".scales") and not pending[name].is_quantized:
            raise ValidationError(f"{name!r} scales activations, which a plain model would not do")
    by_codes = {weight.names["codes"]: weight for weight in found}
    plain = {}
    for name, item in pending.items():
        if weight := by_codes.get(name):
            if weight.name in pending and not pending[weight.name].is_quantized:
                raise ValidationError(f"src has both {weight.name!r} and {name!r}")
            tensor = weight.weight(source.tensors, source.settings, options.dtype)
            size = sum(pending[own].size for own in weight.names.values())
            action = f"dequantize {weight.layout.name} to {options.dtype}"
            plain[weight.name] = Pending(tensor, size, (action,))
        elif not item.is_quantized:
            plain[name] = item
    return plain


def _of_gguf(name: str, tensor: Any, options: Options) -> Pending:
    if isinstance(tensor, Stored):
        return Pending(tensor, tensor.nbytes)
    if not options.dequantize:
        fault = f"is quantized as {tensor.kind.name}, which safetensors cannot hold"
        raise ValidationError(f"{name!r} {fault}; give dequantize")
    action = f"dequantize {tensor.kind.name} to {options.dtype}"
    return Pending(tensor.as_dtype(options.dtype, name), tensor.stored.nbytes, (action,))


def _selected(globs: Iterable[str], pending: dict[str, Pending], argument: str) -> set[str]:
    names = matching(globs, pending, argument)
    for name in sorted(name for name in names if pending[name].is_quantized):
        raise ValidationError(f"{argument} matches {name!r}, which is quantized; give dequantize")
    return names


def _axes(pending: dict[str, Pending], options: Options) -> dict[str, int]:
    axes: dict[str, int] = {}
    for glob, given in options.axes.items():
        for name in sorted(_selected([glob], pending, "axes")):
            axis = resolve_axis(given, len(pending[name].tensor.shape), f"axes, for {name!r},")
            if axes.setdefault(name, axis) != axis:
                raise ValidationError(f"axes gives {name!r} both {axes[name]} and {axis}")
    return axes


def _joined(sources: list[dict[str, Pending]], axes: dict[str, int]) -> dict[str, Pending]:
    for name in sorted(name for other in sources for name in other.keys() ^ sources[0].keys()):
        raise ValidationError(f"{name!r} is in some of the sources, but not in all")
    joined = {}
    for name, item in sources[0].items():
        tensors, axis = [source[name].tensor for source in sources], axes.get(name)
        shapes = {t.shape if axis is None else replaced(t.shape, axis, 0) for t in tensors}
        if len(shapes) > 1 or len({(t.dtype.name, len(t.shape)) for t in tensors}) > 1:
            given = " and ".join(dict.fromkeys(f"{t.shape} {t.dtype}" for t in tensors))
            raise mismatch(repr(name), given, "the same in each source, but for its axis in axes")
        item = item._replace(size=sum(source[name].size for source in sources))
        if axis is None:
            joined[name] = item._replace(tensor=Repeated(tensors))
        else:
            joined[name] = item.after(f"join along axis {axis}", Joined(tensors, axis))
    return joined


def _part(
    pending: dict[str, Pending], axes: dict[str, int], at: int, count: int
) -> dict[str, Pending]:
    part = dict(pending)
    for name, axis in axes.items():
        tensor = pending[name].tensor
        if tensor.shape[axis] % count:
            fault = f"has {tensor.shape[axis]} along axis {axis}, which {count} parts do not divide"
            raise ValidationError(f"{name!r} {fault}")
        part[name] = pending[name].after(f"split along axis {axis}", Part(tensor, axis, at, count))
    return part


def _cast(name: str, item: Pending, options: Options) -> Entry:
    own, dtype = item.tensor.dtype.name, options.dtype
    is_cast = dtype is not None and own in LEAST_NOT_FINITE
    if is_cast and own != dtype.name and not item.is_quantized:
        item = item.after(f"cast {own} to {dtype}", Cast(item.tensor, dtype))
    return Entry(name, item.tensor, ", ".join(item.actions) or "copy")
