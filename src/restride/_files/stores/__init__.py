"""The places that blocks are read from and written to."""
