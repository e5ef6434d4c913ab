"""Writes the text and the numbers of each kind of launch."""
