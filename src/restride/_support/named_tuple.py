"""A `NamedTuple` whose classes are several times quicker to create, for what a first call imports.

The standard one compiles a constructor for each class, and checks each annotation. This one shares
its methods among all classes, and compiles one constructor for each number of fields.
"""

from collections import _tuplegetter  # type: ignore[attr-defined]
from functools import cache
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Self

__all__ = ["NamedTuple"]


class _Fields(tuple[Any, ...]):
    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]

    @classmethod
    def _make(cls, values: Any) -> Self:
        return cls(*values)

    def _replace(self, /, **changes: Any) -> Self:
        changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(changes)}")
        return changed

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        fields = [f"{name}={value!r}" for name, value in zip(self._fields, self, strict=True)]
        return f"{type(self).__name__}({', '.join(fields)})"


_GLOBALS = {"new": tuple.__new__}


@cache
def _constructor(count: int) -> CodeType:
    names = "".join([f"field{at}, " for at in range(count)])
    code: CodeType = eval(f"lambda cls, {names}: new(cls, ({names}))").__code__
    return code


class _Maker(type):
    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        made: Any = type(name, (_Fields,), {**body, "__slots__": ()})
        made._fields = tuple(made.__annotations__)
        code = _constructor(len(made._fields))
        code = code.replace(co_varnames=("_cls", *made._fields), co_qualname=name)
        defaults = tuple([body[field] for field in made._fields if field in body])
        made.__new__ = staticmethod(FunctionType(code, _GLOBALS, name, defaults))
        for at, field in enumerate(made._fields):
            setattr(made, field, _tuplegetter(at, None))
        return made


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = type.__new__(_Maker, "NamedTuple", (), {})
