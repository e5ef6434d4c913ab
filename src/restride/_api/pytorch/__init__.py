"""Gradients and torch.compile. Nothing here is imported until PyTorch needs it."""
