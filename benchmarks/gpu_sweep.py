"""The sweep on a GPU: 100 random cases of 128 to 512 MiB, beside CuPy, which has reversed views."""

import time
from math import prod
from typing import NamedTuple

import cupy

import restride as rs

from .gpu import Contender, timed
from .harness import OURS, Result
from .random_cases import RandomCase, draw


class SweepCase(NamedTuple):
    name: str
    case: RandomCase

    def measure(self, rounds: int) -> Result:
        case, size = self.case, prod(self.case.shape)
        nbytes = prod(case.whole_shape) * case.dtype.itemsize
        words = cupy.random.randint(0, 1 << 30, nbytes // 4 + 4, "i4").view("u1")
        x = case.view(words[:nbytes].view(case.dtype).reshape(case.whole_shape))
        view = x.transpose(case.axes)
        out = cupy.zeros(size + case.out_offset, case.dtype)[case.out_offset :].reshape(view.shape)
        start = time.perf_counter()
        rs.transpose(x, case.axes, out=out)
        first_call = time.perf_counter() - start
        expected, spare = view.copy(), cupy.empty(view.shape, case.dtype)
        if not cupy.array_equal(out, expected):
            raise SystemExit(f"{OURS} gave a wrong result for {self.name}")
        calls = {
            OURS: lambda: rs.transpose(x, case.axes, out=out),
            "CuPy": lambda: cupy.copyto(spare, view),
            "copy": lambda: spare.data.copy_from_device_async(expected.data, expected.nbytes),
        }
        times = timed({name: Contender(call) for name, call in calls.items()}, rounds)
        cupy.get_default_memory_pool().free_all_blocks()
        return Result(self.name, expected.nbytes, times.pop("copy"), times, {}, first_call)


def cases(seed: int) -> list[SweepCase]:
    return [SweepCase(case.name, case) for case in draw(seed, 100, 128 << 20, 512 << 20)]
