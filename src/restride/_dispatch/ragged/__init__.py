"""The path of a call whose inputs differ in shape, and whose layouts are never planned."""
