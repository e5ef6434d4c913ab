"""Plans an `IndexedMove` and runs it on the pool. `kernels/indexed` explains its parts."""
