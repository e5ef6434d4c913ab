"""The text of the native entry, which `native.py` explains. It is imported only with LLVM.

The entry is a CPython builtin, `enter(kind, arguments, x, out, dtype, parameters)`. It has two
generated functions: `values.py` writes one argument as words, and `entry.py` does the rest, with
`arrays.py` for what differs between NumPy and PyTorch. Every address that they need is a word of
the *context*, so that their code can be cached on disk.

The words and the arrays' addresses are written to buffers that all threads share. That is safe
because the entry holds the GIL, and calls nothing that may release it, while it needs them.
"""
