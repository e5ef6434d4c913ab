"""The differences between CUDA C++ and OpenCL C 1.2, and the limits of a device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

KERNEL_NAME = "restride_move"
# It lets threads index their arguments without a copy. CUDA has it from compute capability 7.0 on.
GRID_CONSTANT = """\
#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif"""


@dataclass(frozen=True, eq=False)
class Dialect:
    """The text that differs between languages.

    `signature(arrays, threads, residents)` returns the head of the GPU function, and defines
    `ARRAY(i)` as the address of array `i`. Unless `residents` is 0, it asks the compiler to leave
    registers for that many groups in a multiprocessor.
    """

    name: str
    prelude: str
    signature: Callable[[int, int, int], str]
    doubles: str  # The text that must come before any float64 arithmetic.
    # Defines `load_with_line(p)`, which loads a vector and may bring its whole line to the cache.
    load_with_line: str
    # The bodies of functions of `x`, by their names in `Machine.instruction`.
    instructions: Mapping[str, str]
    constant_table: str  # The qualifiers of an array of constants, outside any function.
    words_per_array: int = 1


class Limits(NamedTuple):
    """What a device allows in one launch. It is unrelated to the coordinates in `Move.limits`."""

    dialect: Dialect
    threads: int
    shared_bytes: int
    arrays: int  # The most arrays on each side of a move.
    words: int  # The size of a function's arguments, in 64-bit words.
    # Without "indexed arguments", an index that is not a constant may copy them all to each thread.
    # OpenCL allows "barriers in branches", but its compilers for CPUs can take minutes over them.
    abilities: frozenset[str] = frozenset({"doubles", "exact division"})

    def room(self, arrays: int) -> int:
        """Returns how many values fit beside the arrays, the first group's number and a spare."""
        return self.words - self.dialect.words_per_array * arrays - 2


def _cuda_signature(arrays: int, threads: int, residents: int) -> str:
    bounds = f"{threads}, {residents}" if residents else threads
    return (
        f"{GRID_CONSTANT}\n"
        "#define ARRAY(i) in_global_memory(a.at[i])\n"
        f'extern "C" __global__ void __launch_bounds__({bounds})\n'
        f"{KERNEL_NAME}(const GRID_CONSTANT Arguments a)"
    )


def _opencl_signature(arrays: int, threads: int, residents: int) -> str:
    # OpenCL 1.2 cannot store a buffer's address in memory, so each buffer is a separate argument.
    choices = "".join(f"(i) == {at} ? b{at} + a.at[{at}] : " for at in range(1, arrays))
    buffers = "".join(f", __global u8 *b{at}" for at in range(arrays))
    return (
        f"#define ARRAY(i) ({choices}b0 + a.at[0])\n"
        f"__kernel __attribute__((reqd_work_group_size({threads}, 1, 1)))\n"
        f"void {KERNEL_NAME}(const Arguments a{buffers})"
    )


_SATURATE = (
    'u16 y; asm("cvt.rn.satfinite.{}x2.f32 %0, %1, %2;" : "=h"(y) : "f"(0.0f), "f"(x)); return y;'
)

CUDA = Dialect(
    "CUDA",
    """\
typedef long long i64;
typedef unsigned long long u64;
#define PLACE u8 *
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define BARRIER __syncthreads()
#define THREAD threadIdx.x
#define GROUP blockIdx.x
#define MUL_HIGH __umulhi
#define AS_FLOAT __uint_as_float
#define FLOAT_BITS __float_as_uint
#define RINT rintf
#define UINT2 make_uint2
#define UINT4 make_uint4
FUNCTION u8 *in_global_memory(u8 *p) { __builtin_assume(__isGlobal(p)); return p; }""",
    _cuda_signature,
    "#define AS_DOUBLE __longlong_as_double\n#define DOUBLE_BITS __double_as_longlong",
    """\
FUNCTION uint4 load_with_line(const uint4 *p) {
#if __CUDA_ARCH__ >= 750
  uint4 v;
  asm volatile("ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p));
  return v;
#else
  return *p;
#endif
}""",
    {
        "from float16": 'float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"((u16)x)); return y;',
        "to float16": 'u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;',
        "to bfloat16": 'u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;',
        "saturate to float8_e4m3fn": _SATURATE.format("e4m3"),
        "saturate to float8_e5m2": _SATURATE.format("e5m2"),
    },
    # Threads that read different entries of a `__constant__` array would take turns.
    "static __device__ const",
)

OPENCL = Dialect(
    "OpenCL",
    """\
typedef long i64;
typedef ulong u64;
#define PLACE i64
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define THREAD ((u32)get_local_id(0))
#define GROUP ((u32)get_group_id(0))
#define MUL_HIGH mul_hi
#define AS_FLOAT as_float
#define FLOAT_BITS as_uint
#define RINT rint
#pragma OPENCL FP_CONTRACT OFF
#define UINT2(x, y) ((uint2)(x, y))
#define UINT4(x, y, z, w) ((uint4)(x, y, z, w))""",
    _opencl_signature,
    "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
    "#define AS_DOUBLE as_double\n#define DOUBLE_BITS as_ulong",
    "#define load_with_line(p) (*(p))",
    {
        "from float16": "u16 bits = x; return vload_half(0, (const half *)&bits);",
        "to float16": "u16 bits; vstore_half_rte(x, 0, (half *)&bits); return bits;",
    },
    "__constant",
    words_per_array=2,
)
