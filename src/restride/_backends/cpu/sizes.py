"""Sizes in bytes that the CPU back end's code is built around. `tuning.py` has those that vary."""

# An address, and every number that generated code reads.
WORD_BYTES = 8
# A cache line.
LINE = 64
# The span within which a processor prefetches by itself.
PAGE = 4096
# The part of a vector register within which shuffles are cheap on every processor.
LANE = 16
# Each thread's scratch buffer. The pool allocates it, and every schedule must fit in it.
SCRATCH_BYTES = 640 << 10
