"""Runs a `RaggedMove` on the CPU's pool of threads, with one function for all layouts."""
