"""The GPU back end: one schedule and emitter, two dialects, two thin runtimes."""
