"""Makes the stock of common functions. The package's build runs this, and no call imports it."""
