"""The description of a file that has no header."""

import os
from dataclasses import dataclass
from typing import Any, Literal

from restride._support.arguments import Integers

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Raw:
    """A file of bare elements. As a source it needs `shape` and `dtype`; as a result, only `path`.

    The elements start at byte `offset`, in C or Fortran `order`, and end with the file.

    >>> rs.files.Raw("movie.bin", (10000, 512, 512), "uint16").order
    'C'
    """

    path: Path
    shape: Integers | None = None
    dtype: Any = None
    offset: int = 0
    order: Literal["C", "F"] = "C"
