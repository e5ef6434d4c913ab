"""The CPU back end, which turns moves into machine code and runs it on a pool of threads.

Its packages are layers, and each imports only those listed before it: `llvm` compiles IR, `kernels`
emits microkernels, `schedule` decides which of them write each block of a move, and `runtime` runs
the result. All of them may use `sizes.py` and `tuning.py`.
"""
