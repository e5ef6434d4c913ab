"""Describes the types that NumPy knows only through ml_dtypes, whose import takes seconds."""

from typing import Any

import numpy as np

from .errors import mismatch
from .lazy_import import lazy_import


class NarrowType:
    """Answers for the NumPy dtype of its name: it equals that dtype, and prints as it does.

    Its hash is its own, so a cache never gives a NumPy dtype's entry for it, or the reverse.
    """

    kind, isnative, hasobject = "V", True, False
    names = fields = subdtype = metadata = None

    def __init__(self, name: str) -> None:
        self.name, self.type = name, type(name, (), {"__module__": "ml_dtypes"})
        self.itemsize = self.alignment = 2 if name == "bfloat16" else 1
        self.raw = np.dtype([(f"bits of {name}", f"u{self.itemsize}")])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, np.dtype):
            return other.type.__name__ == self.name and other.isnative
        return other is self

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"dtype({self.name})"

    def __reduce__(self) -> Any:
        return _named, (self.name,)


_FLOAT8 = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e5m3fnu e8m0fnu"
_OTHERS = "bfloat16 float6_e2m3fn float6_e3m2fn float4_e2m1fn int1 int2 int4 uint1 uint2 uint4"
NARROW_TYPES = {
    name: NarrowType(name) for name in [f"float8_{n}" for n in _FLOAT8.split()] + _OTHERS.split()
}
RAW_TYPES: dict[Any, NarrowType] = {narrow.raw: narrow for narrow in NARROW_TYPES.values()}


def _named(name: str) -> NarrowType:
    return NARROW_TYPES[name]


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype of an array that a caller gets. Nothing else imports ml_dtypes."""
    if type(dtype) is not NarrowType:
        return dtype  # type: ignore[no-any-return]
    package = lazy_import("ml_dtypes")
    if not hasattr(package, dtype.name):
        expected = f"one that ml_dtypes {package.__version__} has; upgrade ml_dtypes for this one"
        raise mismatch("dtype", dtype, expected)
    scalar: type[np.generic] = getattr(package, dtype.name)
    return np.dtype(scalar)


def raw_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype of a working array. A narrow type's is its bits, which `convert_into` can read."""
    return dtype.raw if type(dtype) is NarrowType else dtype
