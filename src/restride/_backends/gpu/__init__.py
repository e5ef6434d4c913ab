"""The GPU back end, which writes CUDA C++ or OpenCL C for moves and launches it.

`schedule.py` turns moves into launches, whose kinds are in `launches`. Only `device` touches a
device. A *group* is a CUDA thread block or an OpenCL work-group.
"""
