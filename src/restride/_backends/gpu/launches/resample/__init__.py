"""The two launches of a `Resample`: one works out the taps, and a direct one sums with them."""
