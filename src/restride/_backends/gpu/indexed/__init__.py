"""Runs an `IndexedMove` on a GPU.

`launches.py` writes two functions: one checks the indices and sets a flag, and one moves the data
unless that flag is set. Both are launched at once, and the host waits for the first alone. So the
device is busy with the move while the host goes on, and a bad index still leaves `out` untouched.
"""
