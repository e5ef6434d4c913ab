"""The microkernels: small compiled loops that take their extents and large strides as data."""
