"""Turns moves into executables. Each kind of device has its own package."""
