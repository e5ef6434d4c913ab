"""The adapter for PyTorch. It is imported only after PyTorch is."""
