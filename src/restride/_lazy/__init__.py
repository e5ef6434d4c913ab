"""`rs.lazy`: records what is done to an array, and gives it to `call` as one `Chain`."""
