"""Permutes arrays that are larger than memory, from file to file."""
