"""The taps of a `Resample`: the launch that works them out, and the sums that read them."""
