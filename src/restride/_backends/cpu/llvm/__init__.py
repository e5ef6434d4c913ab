"""Builds IR and compiles it. It knows nothing of tensors."""
