"""Times restride beside its peers. Run `python -m benchmarks --help`."""
