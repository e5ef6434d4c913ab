"""What all kernel classes share: validate and configure."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from restride._arrays.describe import describe, host_values
from restride._dispatch.devices import resolve_device
from restride._dispatch.plan import infer, require_addressable
from restride._ir.indexed import require_in_range
from restride._ir.view import NDArray, View
from restride._ops.indices import require_index_dtype
from restride._ops.operation import INDICES, Operation, Takes
from restride._ops.parts import MAX_PARTS, PartsOperation
from restride._ops.take import Take
from restride._support.arguments import shown
from restride._support.errors import Naming, NotAnArrayError, ValidationError, mismatch

from .intercept import arguments_of
from .plans import Plan, Source, source_views
from .status import Status
from .tensor_info import Quantization, TensorInfo, view_of


class Kernel:
    """Making one never raises for a bad value: `validate` and `configure` report it.

    A subclass names its function, and takes that function's arguments but for the arrays and dtype.
    """

    _function: ClassVar[Callable[..., Any]]
    _signature: ClassVar[inspect.Signature] = inspect.Signature()

    def __init_subclass__(
        cls, function: Callable[..., Any] | None = None, by_position: bool = False
    ) -> None:
        if function is not None:
            _, *parameters = inspect.signature(function).parameters.values()
            kept = [parameter for parameter in parameters if parameter.name not in ("out", "dtype")]
            if by_position:  # The function's keywords may be given by position too.
                kept = [p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in kept]
            cls._function, cls._signature = function, inspect.Signature(kept)
        cls.__signature__ = None if "__init__" in vars(cls) else cls._signature  # type: ignore[attr-defined]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        bound = self._signature.bind(*args, **kwargs)
        given = arguments_of(type(self)._function, None, **bound.arguments)
        self._parse(given.kind, given.arguments, given.parameters)

    def _parse(
        self, kind: type[Operation], arguments: tuple[Any, ...], parameters: tuple[Any, ...] = ()
    ) -> None:
        self._op: Operation | ValidationError
        self._takes, self._arguments = kind.takes, ", ".join(map(shown, parameters + arguments))
        self._indices: NDArray | None = None
        try:
            self._op = op = kind(*arguments)
            if kind.has_indices:
                self._indices = _own_copy(op.bind(parameters).parameters()[INDICES])
                self._op = op.with_parameters(
                    [View.dense(self._indices.shape, self._indices.dtype)]
                )
        except ValidationError as error:
            self._op = error
        except NotAnArrayError as error:
            self._op = ValidationError(*error.args)

    @property
    def name(self) -> str:
        """The kernel's name, as its errors give it."""
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self.name}({self._arguments})"

    def validate(
        self, src: TensorInfo | Sequence[TensorInfo], dst: TensorInfo | None = None
    ) -> Status:
        """Whether `configure` accepts these tensors. It never raises or compiles."""
        try:
            with Naming(self.name):
                self._check(src, dst)
        except ValidationError as error:
            return Status(str(error))
        return Status()

    def configure(
        self,
        src: TensorInfo | Sequence[TensorInfo],
        dst: TensorInfo | None = None,
        device: str = "cpu",
    ) -> Plan:
        """Compiles a plan, or raises what `validate` reports. It infers `dst` if none is given."""
        with Naming(self.name):
            return Plan(self.name, *self._check(src, dst), resolve_device(device), self._indices)

    def _check(self, src: Any, dst: Any) -> tuple[Operation, Source, Source, View]:
        op = self._op
        if isinstance(op, ValidationError):
            raise type(op)(*op.args)
        infos = self._as_infos(src)
        given_list = dst if op.gives_list else None
        dst = None if op.gives_list else dst
        if dst is not None and not isinstance(dst, TensorInfo):
            raise mismatch("dst", f"of type {type(dst).__name__}", "a TensorInfo or None")
        source = src if isinstance(src, TensorInfo) else infos
        result = infer(op, source_views(source), None if dst is None else view_of(dst), "dst")
        require_addressable((*source_views(source), result))
        if result.dtype.hasobject:
            raise mismatch("the dtype of src", result.dtype, "one that holds no references")
        if (
            isinstance(op, Take)
            and self._indices is not None
            and op.mode == "raise"
            and result.nbytes
        ):
            require_in_range(self._indices, op.extent(infos[0].shape))
        quantization = _carried_quantization(
            op, infos, stacked=self._takes is Takes.EITHER and source is infos
        )
        if isinstance(op, PartsOperation):
            if result.shape[0] > MAX_PARTS:
                raise mismatch("the number of results", result.shape[0], f"at most {MAX_PARTS}")
            parts: list[TensorInfo] = []
            for count, shape in op.part_shapes(infos[0].shape):
                parts += [TensorInfo(shape, result.dtype, quantization=quantization)] * count
            if given_list is not None and given_list not in (parts, tuple(parts)):
                raise mismatch("dst", shown(given_list), f"None, or {len(parts)}: {shown(parts)}")
            return op, source, tuple(parts), result
        if dst is None:
            dst = TensorInfo(result.shape, result.dtype, quantization=quantization)
        elif dst.quantization != quantization:
            raise mismatch("the quantization of dst", dst.quantization, quantization)
        return op, source, dst, result

    def _as_infos(self, src: Any) -> tuple[TensorInfo, ...]:
        if self._takes is Takes.ONE or (
            self._takes is Takes.EITHER and isinstance(src, TensorInfo)
        ):
            infos, expected = (src,), "a TensorInfo"
        else:
            infos = tuple(src) if isinstance(src, Sequence) and not isinstance(src, range) else ()
            expected = "a sequence of one or more TensorInfo"
        if not infos or not all(isinstance(info, TensorInfo) for info in infos):
            raise mismatch("src", shown(src), expected)
        return infos


def _own_copy(indices: Any) -> NDArray:
    """Dense 64-bit indices on the host, from where any device can take them."""
    values = host_values(indices, INDICES)
    require_index_dtype(describe(indices, INDICES).views[0].dtype, indices)
    return values.astype("u8" if values.dtype.kind == "u" else "i8", "C")


def _carried_quantization(
    op: Operation, infos: Sequence[TensorInfo], stacked: bool
) -> Quantization | None:
    quantization = infos[0].quantization
    for at, info in enumerate(infos):
        if info.quantization != quantization:
            raise mismatch(f"the quantization of input {at}", info.quantization, quantization)
    if quantization is None or quantization.axis is None:
        return quantization
    shape = (len(infos),) * stacked + infos[0].shape
    return replace(quantization, axis=op.follow_channels(quantization.axis + stacked, shape))
