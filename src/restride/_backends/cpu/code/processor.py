"""Describes a processor to the scheduler and the code generator."""

import os
import sys

from restride._support.errors import DeviceError
from restride._support.named_tuple import NamedTuple

from .caches import Caches, caches
from .cpuid import features_and_model
from .loader import Function, architecture


class InstructionSet(NamedTuple):
    """Code is the same for every processor that has the set."""

    name: str
    architecture: str
    features: tuple[str, ...]  # The generated code may rely on these features and no others.
    vector_bytes: int
    registers: int
    rounds: bool = True  # Whether one instruction rounds a float to a whole number.
    converts_halves: bool = True


_AVX2 = ("avx2", "f16c", "fma", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Within an architecture, the best comes first.
INSTRUCTION_SETS = {
    isa.name: isa
    for isa in (
        InstructionSet("avx512", "x86_64", _AVX512, 64, 32),
        InstructionSet("avx2", "x86_64", _AVX2, 32, 16),
        InstructionSet("sse4", "x86_64", ("ssse3", "sse4.1"), 16, 16, converts_halves=False),
        InstructionSet("sse2", "x86_64", (), 16, 16, rounds=False, converts_halves=False),
        InstructionSet("neon", "aarch64", (), 16, 32),
    )
}


class Processor(NamedTuple):
    """An emitter may depend only on the first two fields. The rest are for the scheduler."""

    isa: InstructionSet
    is_windows: bool = False  # On x86, its calling convention differs from other systems'.
    model: str = "generic"
    permutes_bytes: bool = False  # One instruction rearranges all the bytes of a wide vector.
    caches: Caches = Caches()

    @property
    def is_x86(self) -> bool:
        return self.isa.architecture == "x86_64"

    @property
    def is_xeon(self) -> bool:
        """One core of these reads the last-level cache hardly faster than it reads memory."""
        return self.model in ("Xeon", "Ice Lake")

    @property
    def target(self) -> str:
        """Equal for processors that run the same code."""
        return self.isa.name + "-windows" * (self.is_windows and self.is_x86)


_host: Processor | None = None


def host() -> Processor:
    """Returns this machine's processor, or a generic one if `RESTRIDE_ISA` names a lower set."""
    return _host or plan_for_processor(_find_host())


def can_run_code() -> bool:
    try:
        Function(b"\0")
    except DeviceError:
        return False
    return any(isa.architecture == architecture() for isa in INSTRUCTION_SETS.values())


def plan_for_processor(cpu: Processor) -> Processor:
    """Makes `cpu` the host. The package's build uses this to plan for other machines."""
    global _host
    _host = cpu
    return cpu


def _find_host() -> Processor:
    own, is_windows = architecture(), sys.platform == "win32"
    features, model = features_and_model() if own == "x86_64" else (set(), "generic")
    usable = [
        isa
        for isa in INSTRUCTION_SETS.values()
        if isa.architecture == own and features.issuperset(isa.features)
    ]
    if not usable:
        raise DeviceError(f"the processor is {own}, expected x86_64 or aarch64")
    wanted = os.environ.get("RESTRIDE_ISA", "").strip().lower()
    if wanted in ("", usable[0].name):
        permutes_bytes = usable[0].name == "avx512" and "avx512vbmi" in features
        return Processor(usable[0], is_windows, model, permutes_bytes, caches())
    if INSTRUCTION_SETS.get(wanted) in usable:
        return Processor(INSTRUCTION_SETS[wanted], is_windows, caches=caches())
    names = ", ".join(isa.name for isa in usable)
    raise DeviceError(f"RESTRIDE_ISA is {wanted!r}, expected one that this processor has: {names}")
