"""Builds, compiles and caches machine code. It knows nothing of tensors."""
