"""Compiles CUDA text with NVRTC, of CUDA 12 or 13."""

from collections.abc import Sequence
from typing import Any

from restride._support.errors import DeviceError

from .bindings import INSTALL, module

nvrtc = module("nvrtc")


def _ask(name: str, *arguments: Any) -> Any:
    try:
        status, *answers = getattr(nvrtc, name)(*arguments)
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"CUDA needs NVRTC; {INSTALL} ({error})") from None
    if status:
        raise DeviceError(f"NVRTC reports {status.name} in {name}")
    return answers[0] if len(answers) == 1 else answers


def supported_capabilities() -> Sequence[int]:
    """Compute capabilities, each as one number: 90 is 9.0."""
    return _ask("nvrtcGetSupportedArchs")  # type: ignore[no-any-return]


def architecture_for(capability: int, name: str) -> str:
    """Machine code for a GPU that NVRTC lists. For a newer one, PTX, which the driver compiles."""
    supported = supported_capabilities()
    if capability in supported:
        return f"sm_{capability}"
    if capability > min(supported):
        return f"compute_{max(known for known in supported if known < capability)}"
    raise DeviceError(
        f"{name} has compute capability {capability / 10}, and this NVRTC needs "
        f"{min(supported) / 10} or more; install restride's `cuda12` extra, whose NVRTC is older"
    )


def compile_source(text: str, architecture: str) -> bytes:
    program = _ask("nvrtcCreateProgram", text.encode(), b"restride.cu", 0, [], [])
    try:
        return _compiled(program, architecture)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _compiled(program: Any, architecture: str) -> bytes:
    def fetched(what: str) -> bytes:
        buffer = bytearray(_ask(f"nvrtcGet{what}Size", program))
        _ask(f"nvrtcGet{what}", program, buffer)
        return bytes(buffer)

    options = [f"--gpu-architecture={architecture}".encode(), b"--fmad=false"]
    if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
        raise DeviceError(f"NVRTC has failed: {fetched('ProgramLog').decode(errors='replace')}")
    return fetched("CUBIN" if architecture.startswith("sm_") else "PTX")
