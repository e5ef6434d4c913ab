"""Plans and runs packing, unpacking and calibrating. `kernels/grouped` explains the functions."""
