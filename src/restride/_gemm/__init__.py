"""Matrix products and convolution, on panels that our own moves pack."""
