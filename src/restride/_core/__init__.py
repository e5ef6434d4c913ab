"""Frozen values and pure functions: tensors, windows and the moves that describe all work."""
