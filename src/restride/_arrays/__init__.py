"""One adapter an array library: describe an array, allocate a result."""
