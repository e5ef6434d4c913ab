"""Any list of permutations from a JSON file: `[{"shape": [...], "axes": [...]}, ...]`.

A case may name a `dtype`; the default is float32.
"""

import json
from functools import partial
from pathlib import Path

from .contests import permutation
from .harness import Case


def load(path: Path) -> list[Case]:
    cases = []
    for entry in json.loads(path.read_bytes()):
        shape, axes = entry["shape"], entry["axes"]
        name = f"{'x'.join(map(str, shape))} by {','.join(map(str, axes))}"
        cases.append(Case(name, partial(permutation, shape, entry.get("dtype", "f4"), axes)))
    return cases
