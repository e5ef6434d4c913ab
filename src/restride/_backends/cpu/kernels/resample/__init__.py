"""The microkernel that resizes. `kernel.py` opens with its algorithm."""
