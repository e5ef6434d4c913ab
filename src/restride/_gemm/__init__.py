"""Matrix products and convolution, on panels that the library's own moves pack."""
