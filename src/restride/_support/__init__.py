"""Helpers that know nothing of tensors: errors, the build lock, the code cache, late imports."""
