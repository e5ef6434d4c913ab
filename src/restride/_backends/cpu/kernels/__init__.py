"""The microkernels, which are the only code that is compiled for a kind of move."""
