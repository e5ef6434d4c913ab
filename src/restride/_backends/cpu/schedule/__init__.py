"""Cuts moves into blocks, and chooses the microkernels that write each block."""
