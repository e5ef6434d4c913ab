"""Describes a processor to the code generator, with one row of data per instruction set."""

import os
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from restride._support.errors import DeviceError

from .guard import guarded


class InstructionSet(NamedTuple):
    name: str
    architecture: str
    features: tuple[str, ...]  # The generated code may rely on these features and no others.
    vector_bytes: int
    registers: int
    rounds: bool = True  # Whether one instruction rounds a float to a whole number.
    converts_halves: bool = True


_AVX2 = ("avx2", "f16c", "fma", "bmi", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# Within an architecture, the best comes first.
INSTRUCTION_SETS = (
    InstructionSet("avx512", "x86_64", _AVX512, 64, 32),
    InstructionSet("avx2", "x86_64", _AVX2, 32, 16),
    InstructionSet("sse4", "x86_64", ("ssse3", "sse4.1"), 16, 16, converts_halves=False),
    InstructionSet("sse2", "x86_64", (), 16, 16, rounds=False, converts_halves=False),
    InstructionSet("neon", "aarch64", (), 16, 32),
)


class Processor(NamedTuple):
    isa: InstructionSet
    triple: str
    model: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.isa.architecture == "x86_64"

    @property
    def is_xeon(self) -> bool:
        """One core of these reads the last-level cache hardly faster than it reads memory."""
        is_intel = not self.model.startswith(("znver", "x86-64", "generic"))
        return is_intel and self.isa.name == "avx512"

    @staticmethod
    def generic(isa: InstructionSet, triple: str = "") -> "Processor":
        """Returns the most basic processor that has `isa`."""
        model = "x86-64" if isa.architecture == "x86_64" else "generic"
        features = ",".join(f"+{feature}" for feature in isa.features)
        return Processor(isa, triple or f"{isa.architecture}-unknown-linux-gnu", model, features)


@cache
def host() -> Processor:
    """Returns this machine's processor, or a generic one if `RESTRIDE_ISA` names a lower set."""
    return guarded(_find_host)


def _find_host() -> Processor:
    triple = llvm.get_process_triple()
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    try:
        present = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot read the features on every system.
        present = llvm.FeatureMap()
    usable = [
        isa
        for isa in INSTRUCTION_SETS
        if isa.architecture == architecture and all(map(present.get, isa.features))
    ]
    if not usable:
        raise DeviceError(f"the processor is {architecture}, expected x86_64 or aarch64")
    wanted = os.environ.get("RESTRIDE_ISA", "").strip().lower()
    if wanted in ("", usable[0].name):
        return Processor(usable[0], triple, llvm.get_host_cpu_name(), present.flatten())
    for isa in usable:
        if isa.name == wanted:
            return Processor.generic(isa, triple)
    names = ", ".join(isa.name for isa in usable)
    raise DeviceError(f"RESTRIDE_ISA is {wanted!r}, expected one that this processor has: {names}")
