"""The answer of `validate`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    """Truthy if a kernel accepts its tensors; otherwise `reason` says why not.

    >>> status = rs.kernels.Reshape((5,)).validate(rs.TensorInfo((2, 3), "int8"))
    >>> bool(status), status.reason
    (False, 'Reshape: shape is (5,), expected one that holds the 6 elements of (2, 3)')
    """

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason
