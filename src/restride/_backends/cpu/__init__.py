"""The CPU back end, which turns moves into machine code and runs it on a pool of threads.

`schedule` decides which microkernels write each block of a move, and names each by a spec from
`specs`. `code` finds a spec's machine code, and `runtime` runs the result. Only code that is
found nowhere needs `kernels`, which emits IR, and `llvm`, which compiles it.
"""
