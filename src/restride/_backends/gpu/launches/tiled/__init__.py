"""The tiled launch, which transposes in shared memory. `layout.py` explains the method."""
