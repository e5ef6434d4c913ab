"""Views and moves, which describe all work, and the pure functions that rewrite them."""
