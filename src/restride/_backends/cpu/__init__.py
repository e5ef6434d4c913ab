"""The CPU back end: schedule, emit, pack, run."""
