"""Compiles and runs launches, with one executable for CUDA and one for OpenCL."""
