"""Runs a `RaggedMove` on a GPU, with one function for all layouts."""
