"""Whole checkpoints. One is a dict of tensors, each of which can compute any box of itself.

Every option wraps tensors in others, and reads nothing. The result's files are then laid out, and
a few threads fill them block by block.
"""
