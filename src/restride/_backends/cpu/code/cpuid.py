"""Asks an x86 processor for its features and its model."""

import ctypes

from .loader import Callee, Function

# Both functions take the address of four 32-bit words. They read it from rdx, which is the second
# argument on Windows and the third elsewhere.
_CPUID = bytes.fromhex(
    "53 4989d0"  # push rbx; mov r8, rdx
    "418b00 31c9 0fa2"  # mov eax, [r8]; xor ecx, ecx; cpuid
    "418900 41895804 41894808 4189500c"  # mov [r8], eax; and ebx, ecx and edx after it
    "5b c3"  # pop rbx; ret
)
_XGETBV = bytes.fromhex("4989d0 31c9 0f01d0 418900 c3")  # mov r8, rdx; xgetbv 0; mov [r8], eax; ret
_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0001

# LLVM's name for each feature, with its leaf, its register and its bit.
_FEATURES = {
    "ssse3": (1, _ECX, 9),
    "fma": (1, _ECX, 12),
    "sse4.1": (1, _ECX, 19),
    "movbe": (1, _ECX, 22),
    "xsave": (1, _ECX, 27),  # The system has enabled it.
    "f16c": (1, _ECX, 29),
    "bmi": (7, _EBX, 3),
    "avx2": (7, _EBX, 5),
    "bmi2": (7, _EBX, 8),
    "avx512f": (7, _EBX, 16),
    "avx512dq": (7, _EBX, 17),
    "avx512cd": (7, _EBX, 28),
    "avx512bw": (7, _EBX, 30),
    "avx512vl": (7, _EBX, 31),
    "avx512vbmi": (7, _ECX, 1),
    "lzcnt": (_EXTENDED, _ECX, 5),
}
# The registers that the system must save for each of these features.
_SAVED_STATE = {"avx2": 0b110, "avx512f": 0b1110_0110}
_INTEL, _AMD = 0x756E_6547, 0x6874_7541  # The first four letters of a vendor's name.
_ZEN_1_AND_2, _ZEN_3_AND_4, _ICE_LAKE_SERVERS = 0x17, 0x19, (0x6A, 0x6C)


def _ask(callee: Callee, leaf: int) -> list[int]:
    registers = (ctypes.c_uint32 * 4)(leaf)
    callee.call(None, registers, registers)
    return list(registers)


def features_and_model() -> tuple[set[str], str]:
    """A model is named only as far as the choice of strategy depends on it."""
    cpuid = Callee(Function(_CPUID), 3)
    last_leaf, vendor, *_ = _ask(cpuid, 0)
    leaves = {leaf: _ask(cpuid, leaf) for leaf in (1, _EXTENDED)}
    leaves[7] = _ask(cpuid, 7) if last_leaf >= 7 else [0] * 4
    features = {name for name, (leaf, at, bit) in _FEATURES.items() if leaves[leaf][at] >> bit & 1}
    saved = _ask(Callee(Function(_XGETBV), 3), 0)[_EAX] if "xsave" in features else 0
    features -= {name for name, needed in _SAVED_STATE.items() if needed & ~saved}

    signature = leaves[1][_EAX]
    family = (signature >> 8 & 0xF) + (signature >> 20 & 0xFF)
    number = signature >> 4 & 0xF | signature >> 12 & 0xF0
    if vendor == _INTEL and "avx512f" in features:
        return features, "Ice Lake" if family == 6 and number in _ICE_LAKE_SERVERS else "Xeon"
    if vendor == _AMD and family in (_ZEN_1_AND_2, _ZEN_3_AND_4) and "avx512f" not in features:
        return features, "Zen 3 or earlier"
    return features, "generic"
