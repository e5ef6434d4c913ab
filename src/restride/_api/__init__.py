"""The public functions and kernel classes."""
