"""Builds, compiles, caches and runs machine code. Knows nothing of tensors."""
