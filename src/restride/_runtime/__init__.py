"""Joins operations, arrays and back ends, and remembers what it has planned."""
