"""The errors that callers see. Inner code states the fault; `Naming` adds the operation once."""

from types import TracebackType

from numpy.exceptions import AxisError


class ValidationError(ValueError):
    """A shape, axis, dtype or size does not fit. Nothing has been written.

    >>> try:
    ...     rs.reshape(np.zeros(6), (4, 2))
    ... except rs.ValidationError as error:
    ...     print(error)
    reshape: shape is (4, 2), expected one that holds the 6 elements of (6,)
    """


class DeviceError(RuntimeError):
    """A device is missing or has failed. The message says what to install.

    >>> try:
    ...     rs.empty(rs.TensorInfo((2,), "int8"), device="cuda:99")
    ... except rs.DeviceError:
    ...     print("no such device")
    no such device
    """


class BadAxisError(ValidationError, AxisError):
    """An axis is out of range or repeated."""

    def __str__(self) -> str:
        return str(self.args[0])


class BadIndexError(ValidationError, IndexError):
    """An index is out of range."""


class NotAnArrayError(TypeError):
    """An argument that must be an array is something else."""


OWN_ERRORS = (ValidationError, DeviceError, NotAnArrayError)


class Naming:
    """A context that puts the operation's name in front of our own errors."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None and isinstance(error, OWN_ERRORS):
            fault = error.__dict__.setdefault("_fault", error.args[0])
            error.args = (f"{self._name}: {fault}",)


def mismatch(argument: str, given: object, expected: object) -> ValidationError:
    """The usual error: which argument, what was given, what was expected."""
    return ValidationError(f"{argument} is {given}, expected {expected}")
