"""The `restride` command."""
