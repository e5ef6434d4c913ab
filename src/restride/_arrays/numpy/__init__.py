"""The adapter for NumPy, and for everything else on the host that NumPy can view."""
