"""One file an operation. Each checks its arguments, infers a shape and lowers to moves."""
