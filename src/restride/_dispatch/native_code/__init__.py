"""The text of the native entry, which `native.py` explains.

The entry is a CPython builtin, `enter(kind, arguments, x, out, dtype, parameters)`. It has two
generated functions: `values.py` writes one argument as words, and `entry.py` does the rest, with
`arrays.py` for what differs between NumPy and PyTorch. Every address that they need is a word of
the *context*, so that their code can be cached on disk.

`objects.py` says where the fields of Python's objects lie, and `workspace.py` gives each call its
own memory to write to.
"""
