"""One adapter for each array library. Only its adapter knows a library's ways."""
