"""Times the GPU suite beside PyTorch, torch.compile, CuPy and JAX, and what a call costs the host.

A time is that of calls made back to back and then waited for, so the device is never idle.
"""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

import restride as rs

from .gpu_cases import RESULT_SHAPES, GpuCase
from .harness import OURS, Result, best_times

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
OURS_OPENCL = f"{OURS} OpenCL"
_CALLS = 25


class Contender(NamedTuple):
    call: Callable[[], Any]
    wait: Callable[[Any], Any] = lambda _: torch.cuda.synchronize()
    as_tensor: Callable[[Any], torch.Tensor] = lambda x: (
        x if torch.is_tensor(x) else torch.from_dlpack(x)
    )


def random_tensor(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, device="cuda")
    return torch.randint(0, 256, shape, dtype=dtype, device="cuda")


def _peers(
    case: GpuCase, inputs: list[torch.Tensor], expected: torch.Tensor
) -> dict[str, Contender]:
    import cupy
    import jax

    eager_out, compiled_out, cupy_out = (torch.empty_like(expected) for _ in range(3))

    def eager() -> torch.Tensor:
        result = case.with_torch(*inputs)
        return result if result.is_contiguous() else eager_out.copy_(result)

    torch.compiler.reset()
    compiled = torch.compile(lambda out, *x: out.copy_(case.with_torch(*x)), dynamic=False)
    peers = {
        "PyTorch": Contender(eager),
        "torch.compile": Contender(lambda: compiled(compiled_out, *inputs)),
    }
    if generic := case.generic:
        for_cupy, target = [cupy.from_dlpack(x) for x in inputs], cupy.from_dlpack(cupy_out)
        for_jax = [jax.numpy.from_dlpack(x) for x in inputs]
        jitted = jax.jit(lambda *x: generic(jax.numpy, *x))

        def with_cupy() -> Any:
            result = generic(cupy, *for_cupy)
            return result if result.flags.c_contiguous else cupy.copyto(target, result) or target

        peers["CuPy"] = Contender(with_cupy)
        peers["JAX"] = Contender(lambda: jitted(*for_jax), jax.block_until_ready)
    return peers


def on_opencl(case: GpuCase, wholes: list[torch.Tensor], like: torch.Tensor) -> Contender:
    out = rs.empty(rs.TensorInfo.of(like), "opencl:0")
    inputs = []
    for whole in wholes:
        array = rs.empty(rs.TensorInfo.of(whole), "opencl:0")
        array.view("u1").set(whole.view(torch.uint8).cpu().numpy())
        inputs.append(case.view(array))
    return Contender(
        lambda: case.ours(*inputs, out=out),
        lambda _: out.queue.finish(),
        lambda result: torch.from_numpy(result.view("u1").get()).cuda().view(like.dtype),
    )


def timed(contenders: dict[str, Contender], rounds: int) -> dict[str, float]:
    def burst(contender: Contender) -> Callable[[], Any]:
        def calls() -> None:
            for _ in range(_CALLS):
                result = contender.call()
            contender.wait(result)

        return calls

    best = best_times({name: burst(contender) for name, contender in contenders.items()}, rounds)
    return {name: seconds / _CALLS for name, seconds in best.items()}


def is_close(got: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    if tolerance:
        return torch.allclose(got.float(), expected.float(), tolerance, tolerance)
    return torch.equal(got.view(torch.uint8), expected.view(torch.uint8))


class NamedCase(NamedTuple):
    name: str
    case: GpuCase

    def measure(self, rounds: int) -> Result:
        return _measure(self.name, self.case, rounds)


def _measure(name: str, case: GpuCase, rounds: int) -> Result:
    wholes = [random_tensor(shape, case.dtype) for shape in case.shapes]
    inputs = [case.view(whole) for whole in wholes]
    expected = (case.exact or case.with_torch)(*inputs).contiguous()
    out = torch.empty_like(expected).view(RESULT_SHAPES.get(name, expected.shape))
    start = time.perf_counter()
    case.ours(*inputs, out=out)
    first_call = time.perf_counter() - start
    contenders = {OURS: Contender(lambda: case.ours(*inputs, out=out))}
    if "opencl:0" in rs.devices():
        contenders[OURS_OPENCL] = on_opencl(case, wholes, out)
    contenders |= _peers(case, inputs, expected)
    for who, contender in contenders.items():
        result = contender.call()
        contender.wait(result)
        got, tolerance = (
            contender.as_tensor(result).view(expected.shape),
            case.tolerance * (OURS not in who),
        )
        if not is_close(got, expected, tolerance):
            raise SystemExit(f"{who} gave a wrong result for {name}")
    nbytes = (expected.nbytes + sum(x.nbytes for x in inputs)) // 2
    original, spare = (random_tensor((nbytes,), torch.uint8) for _ in range(2))
    contenders["copy"] = Contender(lambda: spare.copy_(original))
    contenders["fresh"] = Contender(lambda: case.ours(*inputs, out=None))
    times = timed(contenders, rounds)
    copy, fresh = times.pop("copy"), times.pop("fresh")
    return Result(name, nbytes, copy, times, {OURS: fresh}, first_call)


def host_costs() -> Iterator[str]:
    """Before and after the calls have paid for generated code and for the native entry."""
    before = _host_times()
    rs.set_jit("always")
    for name, after in _host_times().items():
        yield f"Host time of {name}: {before[name] * 1e6:.1f} us before, {after * 1e6:.1f} us after"


def _host_times() -> dict[str, float]:
    x, out = torch.ones(64, 64, device="cuda"), torch.ones(64, 64, device="cuda")
    view = x.T
    plan = rs.kernels.Transpose().configure(rs.TensorInfo.of(x), device="cuda")
    calls = {
        "PyTorch's copy_": lambda: out.copy_(view),
        "rs.transpose(out=)": lambda: rs.transpose(x, (1, 0), out=out),
        "plan.run(out=)": lambda: plan.run(x, out=out),
        "PyTorch's contiguous": lambda: x.T.contiguous(),
        "rs.transpose": lambda: rs.transpose(x),
    }
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(30):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(200):
                call()
            best[name] = min(best[name], (time.perf_counter() - start) / 200)
    return best
