"""Layers, as in `einops.layers`."""
