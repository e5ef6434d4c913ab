"""Writes the launches of the moves that pack, unpack or calibrate, for CUDA and OpenCL."""
