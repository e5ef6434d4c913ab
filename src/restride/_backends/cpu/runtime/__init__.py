"""Runs a schedule on a pool of native threads."""
