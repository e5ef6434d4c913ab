"""The GPU back end, which writes CUDA C++ or OpenCL C for moves and launches it.

`device_move.py` restates a move in a device's terms, and `schedule.py` turns each result into a
`Launch`, written by `direct.py` or `tiled.py`. None of those touches a device; only `cuda.py` and
`opencl.py` do. A *group* is a CUDA thread block or an OpenCL work-group.
"""
